package detectors

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os"
	"sync"

	"github.com/clusterenv/sdk/internal/auth"
	"github.com/clusterenv/sdk/internal/launcher/pmi"
)

const keeperShell = "/bin/sh"

// A pmiRecord is a rank's record with its addresses, which an exchange through the
// launcher does not discover by itself.
type pmiRecord struct {
	Record json.RawMessage `json:"r"`
	Nets   networks        `json:"n"`
	Key    string          `json:"k,omitempty"` // rank 0's, by which the ranks prove membership
}

// gatherByPMI runs the exchange, or reads the one that an earlier process of
// this rank ran. It calls first, if not nil, before a new one.
func gatherByPMI(ctx context.Context, d *detection, x exchange, client *pmi.Client, first func()) ([]member, error) {
	nets, err := localNetworks(ctx, d, x.settings.Interfaces)
	if err != nil {
		return nil, err
	}
	mine := pmiRecord{Record: x.record, Nets: nets}
	if d.Rank == 0 && client.Private() {
		mine.Key = rand.Text()
	}
	own, err := json.Marshal(mine)
	if err != nil {
		return nil, err
	}
	store, err := client.Init(ctx)
	if err != nil {
		return nil, fmt.Errorf("%w; if MPI was finalized here before, detect before that", err)
	}
	var values [][]byte
	gathered, err := client.Gathered(ctx, d.Rank)
	if gathered {
		values, err = client.Values(ctx, d.WorldSize)
	} else if err == nil {
		if first != nil {
			first()
		}
		values, err = client.AllGather(ctx, d.Rank, d.WorldSize, own)
	}
	if err != nil {
		return nil, err
	}
	members, all := make([]member, len(values)), make([]networks, len(values))
	for rank, value := range values {
		var theirs pmiRecord
		if err := json.Unmarshal(value, &theirs); err != nil {
			return nil, fmt.Errorf("the record of rank %d: %w", rank, err)
		}
		if rank == 0 {
			auth.SetHandedKey(theirs.Key)
		}
		members[rank], all[rank] = member{record: theirs.Record, addrs: theirs.Nets.addrs()}, theirs.Nets
	}
	members[0].addrs = reachableFirst(all).addrs()
	if d.JobID == "" {
		members[0].jobID = "pmi-" + store
	}
	return members, nil
}

// fdSession makes the failure of an exchange on PMI_FD final: its reply may
// yet come, and would be taken for that of the next request.
var fdSession struct {
	sync.Mutex
	err  error
	kept bool
}

func gatherByFD(ctx context.Context, d *detection, x exchange, client *pmi.Client) ([]member, error) {
	fdSession.Lock()
	defer fdSession.Unlock()
	if fdSession.err != nil {
		return nil, fdSession.err
	}
	var noKeeper error
	members, err := gatherByPMI(ctx, d, x, client, func() {
		// Flux needs no finalize, and fails the job for a request that follows a task's end.
		if d.Launcher != fluxName {
			noKeeper = keepFD(d.env)
		}
	})
	if err == nil && noKeeper != nil {
		err = finalizeUnkept(ctx, d, client, noKeeper)
	}
	fdSession.err = err
	return members, err
}

// keepFD leaves a keeper for PMI_FD, unless this process has left one. The
// caller holds fdSession.
func keepFD(env Env) error {
	if fdSession.kept {
		return nil
	}
	// Intel's mpiexec ends a job when any rank fails, but learns of it only once
	// the connection closes unfinalized. MPICH's lets the other ranks go on.
	strict := env.has(intelJobVar) && !launchedByMPICH(env)
	err := pmi.Keep(keeperShell, descriptorIn(env), rankProcess(env), strict)
	fdSession.kept = err == nil
	return err
}

func finalizeUnkept(ctx context.Context, d *detection, client *pmi.Client, why error) error {
	d.warnf(pmiName, "PMI is finalized, so MPI_Init cannot follow in this rank, because no keeper could be left (%v); "+
		"to use MPI, run under a shell, with %s present", why, keeperShell)
	return client.Finalize(ctx)
}

// rankProcess returns the process that the launcher started: this one, or the
// wrapper around it, which may go on to run an MPI program.
func rankProcess(env Env) int {
	pid, session := os.Getpid(), launcher{signature: []string{pmiFDVar, pmiRankVar, pmiSizeVar}}
	server := pmi.ServerPID(descriptorIn(env))
	for ancestor := range env.source().Lineage() {
		if ancestor.PID == server || !session.inheritedFrom(ancestor, env) {
			break
		}
		pid = ancestor.PID
	}
	return pid
}
