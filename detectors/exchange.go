package detectors

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/clusterenv/sdk/internal/launcher/process"
	"github.com/clusterenv/sdk/internal/settings"
)

const maxRecord = 4 << 10

// A record is what each rank tells the others.
type record struct {
	Host   string `json:"h"` // see hostIdentity
	JobID  string `json:"j,omitempty"`
	Wishes wishes `json:"w,omitzero"`
}

// A member is one rank as an exchange shows it.
type member struct {
	record []byte
	addrs  []netip.Addr // the best first; may be empty for all but a node's first rank
	jobID  string       // set where the launcher names the job only in the exchange
}

// A meeting is one rank's part in an exchange.
type meeting struct {
	key      string // the same on all ranks, even one that has the size wrong
	host     string // the best name so far for rank 0's host, or ""
	port     int    // the framework's, to be left free
	record   []byte
	settings settings.Settings
}

// exchanged remembers each exchange, since a second one would need all ranks again.
var exchanged sync.Map // of exchangeKey to *exchangeResult

type exchangeKey struct {
	launcher, job, host string
	rank, size          int
}

type exchangeResult struct {
	turn    chan struct{} // a lock whose waiters can give up
	members []member
}

// keyedByUser gives a key to the meeting of a job that its launcher does not
// name. The host is no part of it: ranks may spell it differently, and they
// meet there anyway.
func (m meeting) keyedByUser(c *claim) meeting {
	m.key = cmp.Or(m.key, fmt.Sprintf("%s/%s/%d", c.Launcher, c.env.Get(process.JobIDVar), m.port))
	return m
}

// exchange learns the layout and rank 0's wishes from the other ranks.
func (c *claim) exchange(ctx context.Context, set settings.Settings, mine wishes) error {
	own, err := json.Marshal(record{Host: hostIdentity(c.env), JobID: c.JobID, Wishes: mine})
	if err != nil {
		return err
	}
	if len(own) > maxRecord {
		return fmt.Errorf("the job's id is too long to exchange; keep %s under %d bytes", process.JobIDVar, maxRecord/4)
	}
	m := meeting{
		key:  cmp.Or(c.meetingKey, c.JobID),
		host: c.coordinatorFor(mine), port: cmp.Or(mine.Port.Value, c.Port),
		record: own, settings: set,
	}
	if c.gather == nil {
		m = m.keyedByUser(c)
	}
	members, err := c.gatherOnce(ctx, m)
	if err != nil {
		return fmt.Errorf("learning the layout from the other ranks, all of which must call Detect: %w", err)
	}
	records := make([]record, len(members))
	for rank, member := range members {
		if err := json.Unmarshal(member.record, &records[rank]); err != nil {
			return fmt.Errorf("rank %d sent a record that this version cannot read; run one version on all ranks: %w", rank, err)
		}
	}
	if !c.ownsLayout {
		c.adoptLayout(members, records)
	}
	c.adoptJobID(members[0].jobID, records)
	c.agreed = &agreement{own: records[c.Rank].Wishes, root: records[0].Wishes}
	return nil
}

func (c *claim) gatherOnce(ctx context.Context, m meeting) (members []member, err error) {
	gather, key := c.gather, exchangeKey{launcher: c.Launcher, job: m.key, rank: c.Rank, size: c.WorldSize}
	if gather == nil {
		gather, key.host = c.meetAtCoordinator, m.host
	}
	if !c.env.source().Live() {
		return gather(ctx, m) // variables that were handed in may describe a new job each time
	}
	entry, _ := exchanged.LoadOrStore(key, &exchangeResult{turn: make(chan struct{}, 1)})
	result := entry.(*exchangeResult)
	select {
	case result.turn <- struct{}{}:
		defer func() { <-result.turn }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if result.members == nil {
		result.members, err = gather(ctx, m)
	}
	return result.members, err
}

// adoptLayout numbers the nodes by their lowest rank, and each node's ranks in order.
func (c *claim) adoptLayout(members []member, records []record) {
	given := c.LocalRank
	nodes := map[string]bool{}
	c.LocalSize, c.NodeAddrs = 0, nil
	for rank, r := range records {
		here := r.Host == records[c.Rank].Host
		if !nodes[r.Host] {
			if here {
				c.NodeRank = len(nodes)
			}
			nodes[r.Host] = true
			c.NodeAddrs = append(c.NodeAddrs, addrTexts(members[rank].addrs))
		}
		if rank == c.Rank {
			c.LocalRank = c.LocalSize
		}
		if here {
			c.LocalSize++
		}
	}
	c.NumNodes = len(nodes)
	if given != Unknown && given != c.LocalRank {
		c.warnLocalRank(given, c.LocalRank)
	}
	c.source("the exchange between ranks", fieldLocalRank, fieldLocalSize, fieldNodeRank, fieldNumNodes)
	if c.CoordinatorAddr == "" && c.NumNodes > 1 && len(c.NodeAddrs[0]) > 0 {
		c.CoordinatorAddr = c.NodeAddrs[0][0]
		c.source("rank 0's address in the exchange", fieldCoordinator)
	}
}

func addrTexts(addrs []netip.Addr) []string {
	texts := make([]string, len(addrs))
	for i, addr := range addrs {
		texts[i] = addr.String()
	}
	return texts
}

// adoptJobID gives all ranks one id, which changes when any rank's does.
func (c *claim) adoptJobID(fromLauncher string, records []record) {
	if fromLauncher != "" {
		c.JobID = fromLauncher
		c.source("the launcher, in the exchange", fieldJobID)
		return
	}
	ids := make([]string, len(records))
	for rank, r := range records {
		ids[rank] = r.JobID
	}
	if c.JobID = ids[0]; len(slices.Compact(slices.Clone(ids))) > 1 {
		c.JobID += "-" + strconv.FormatUint(hashText(strings.Join(ids, " ")), 16)
	}
}

// hostIdentity is equal for two processes that are on one host. No part is
// enough alone: containers share names and boot ids, every machine's first
// network namespace has the same number, and clones differ only in address.
func hostIdentity(env Env) string {
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	network, _ := os.Readlink("/proc/self/ns/net")
	parts := []string{env.Hostname(), string(boot), network}
	addrs, _ := net.InterfaceAddrs()
	for _, addr := range addrs {
		if ip, ok := addr.(*net.IPNet); ok && ip.IP.IsGlobalUnicast() {
			parts = append(parts, ip.String())
			break
		}
	}
	sum := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	return hex.EncodeToString(sum[:12])
}
