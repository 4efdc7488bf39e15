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

	"github.com/clusterenv/sdk/internal/launcher/address"
	"github.com/clusterenv/sdk/internal/launcher/process"
	"github.com/clusterenv/sdk/internal/settings"
)

const maxRecord = 4 << 10

// An exchangePlan is what a launcher has to say about the exchange between ranks.
type exchangePlan struct {
	// gather, if set, is the launcher's way to exchange records. Without it
	// the ranks check in at the coordinator.
	gather func(ctx context.Context, x exchange) ([]member, error)
	// required asks for an exchange even if this rank knows everything,
	// because other ranks may not.
	required bool
	// keepsLayout says that the local and node ranks stand, whatever an exchange finds.
	keepsLayout bool
	// key, if set, identifies the job in the exchange in place of JobID.
	key string
	// agreed is set once there has been an exchange, perhaps the launcher's own.
	agreed *agreement
}

// A record is what each rank tells the others.
type record struct {
	Host      string    `json:"h"` // see hostIdentity
	JobID     string    `json:"j,omitempty"`
	Overrides overrides `json:"w,omitzero"`
}

// A member is one rank as an exchange shows it.
type member struct {
	record []byte
	addrs  []netip.Addr // the best first; may be empty for all but a node's first rank
	jobID  string       // set where the launcher names the job only in the exchange
}

// An exchange is one rank's part in an all-gather of records.
type exchange struct {
	ClusterInfo // as the launcher gave it
	env         Env
	key         string // the same on all ranks, even one that has the size wrong
	host        string // the best name so far for rank 0's host, or ""
	named       string // the host in CLUSTERENV_COORDINATOR, or ""
	port        int    // the framework's, to be left free
	record      []byte
	settings    settings.Settings
}

// exchanged remembers each exchange, since a second one would need all ranks again.
var exchanged sync.Map // of exchangeKey to *exchangeResult

type exchangeKey struct {
	launcher, job, host string
	rank, size          int
}

type exchangeResult struct {
	lock    chan struct{} // whose waiters can give up
	members []member
}

// keyedByUser gives a key to the exchange of a job that its launcher does not
// name. The host is no part of it: ranks may spell it differently, and they
// check in there anyway.
func (x exchange) keyedByUser() exchange {
	x.key = cmp.Or(x.key, fmt.Sprintf("%s/%s/%d", x.Launcher, x.env.Get(process.JobIDVar), x.port))
	return x
}

// exchangeLayout learns the layout and rank 0's overrides from the other ranks.
func exchangeLayout(ctx context.Context, d *detection, set settings.Settings, mine overrides) error {
	own, err := json.Marshal(record{Host: hostIdentity(d.env), JobID: d.JobID, Overrides: mine})
	if err != nil {
		return err
	}
	if len(own) > maxRecord {
		return fmt.Errorf("the job's id is too long to exchange; keep %s under %d bytes", process.JobIDVar, maxRecord/4)
	}
	x := exchange{
		ClusterInfo: d.ClusterInfo, env: d.env, key: cmp.Or(d.plan.key, d.JobID),
		host: mine.coordinator(d), port: cmp.Or(mine.Port.Value, d.Port),
		record: own, settings: set,
	}
	if mine.Host.From != masterAddrVar {
		x.named = mine.Host.Value
	}
	members, err := x.gatherOnce(ctx, d.plan)
	if err != nil {
		return fmt.Errorf("learning the layout from the other ranks, all of which must call Detect: %w", err)
	}
	records := make([]record, len(members))
	for rank, member := range members {
		if err := json.Unmarshal(member.record, &records[rank]); err != nil {
			return fmt.Errorf("rank %d sent a record that this version cannot read; run one version on all ranks: %w", rank, err)
		}
	}
	if !d.plan.keepsLayout {
		adoptLayout(d, members, records)
	}
	adoptJobID(d, members[0].jobID, records)
	d.plan.agreed = &agreement{own: records[d.Rank].Overrides, root: records[0].Overrides}
	return nil
}

func (x exchange) gatherOnce(ctx context.Context, plan exchangePlan) (members []member, err error) {
	gather, host := plan.gather, ""
	if gather == nil {
		x, host = x.keyedByUser(), x.host
		gather = func(ctx context.Context, x exchange) ([]member, error) { return x.atCoordinator(ctx) }
	}
	if !x.env.source().Live() {
		return gather(ctx, x) // variables that were handed in may describe a new job each time
	}
	key := exchangeKey{launcher: x.Launcher, job: x.key, host: host, rank: x.Rank, size: x.WorldSize}
	entry, _ := exchanged.LoadOrStore(key, &exchangeResult{lock: make(chan struct{}, 1)})
	result := entry.(*exchangeResult)
	select {
	case result.lock <- struct{}{}:
		defer func() { <-result.lock }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if result.members == nil {
		result.members, err = gather(ctx, x)
	}
	return result.members, err
}

func adoptLayout(d *detection, members []member, records []record) {
	given, from := d.LocalRank, d.sourceOf(fieldLocalRank)
	hosts := make([]string, len(records))
	for rank, r := range records {
		hosts[rank] = r.Host
	}
	d.NodeAddrs = nil
	for _, rank := range d.layOut(hosts, "the exchange between ranks") {
		d.NodeAddrs = append(d.NodeAddrs, addrTexts(members[rank].addrs))
	}
	if given != Unknown && given != d.LocalRank {
		warnOfLocalRank(d, from, given, d.LocalRank)
	}
	if d.CoordinatorAddr == "" && d.NumNodes > 1 && len(d.NodeAddrs[0]) > 0 {
		d.CoordinatorAddr = d.NodeAddrs[0][0]
		d.source("rank 0's address in the exchange", fieldCoordinator)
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
func adoptJobID(d *detection, fromLauncher string, records []record) {
	if fromLauncher != "" {
		d.JobID = fromLauncher
		d.source("the launcher, in the exchange", fieldJobID)
		return
	}
	ids := make([]string, len(records))
	for rank, r := range records {
		ids[rank] = r.JobID
	}
	if d.JobID = ids[0]; len(slices.Compact(slices.Clone(ids))) > 1 {
		d.JobID += "-" + strconv.FormatUint(address.Hash(strings.Join(ids, " ")), 16)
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
