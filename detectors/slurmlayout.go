package detectors

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/clusterenv/sdk/internal/launcher/address"
	"github.com/clusterenv/sdk/internal/launcher/hostlist"
	"github.com/clusterenv/sdk/internal/launcher/process"
)

const (
	// slurmLookupTimeout bounds a name lookup, and then a question to the controller.
	slurmLookupTimeout = 3 * time.Second

	slurmOrderRemedy = "the ranks are not in the order of " + slurmNodesVar + ", which some of them may not see; set " +
		process.CoordinatorVar + " to rank 0's host"
)

// A slurmStep is what a task sees of its step's layout.
type slurmStep struct {
	nodes  hostlist.List   // in the order of Slurm's table, which need not be that of the ranks
	counts hostlist.Counts // of each node's tasks; may be empty
	locals []int           // the ranks on this node, in order; may be empty
	here   string          // this node's name, or ""
	daemon process.Ancestor
}

// placeInSlurm fills the node's rank and the coordinator, or plans the exchange that will.
func placeInSlurm(ctx context.Context, d *detection, s slurmStep) {
	arbitrary := strings.HasPrefix(d.env.Get(slurmDistributionVar), "arbitrary")
	components := d.env.firstSet("SLURM_HET_SIZE", "SLURM_PACK_SIZE") != "" || strings.Contains(s.daemon.Title, "+")
	// All ranks see these signs alike.
	mayBeReordered := arbitrary || components || inTopologyOrder(d.env)
	byID, byRanks := d.NodeRank, s.nodeRank(d, arbitrary)
	holdsRankZero := byRanks == 0
	// Only some ranks may see these.
	misnumbered := byID != Unknown && (byRanks != Unknown && byRanks != byID || byID == 0 && s.locals != nil && !holdsRankZero)
	misplaced := byID != Unknown && s.nodes.At(byID) != s.here && s.lists(s.here)

	if d.NumNodes == 1 || !mayBeReordered && !misnumbered && !misplaced {
		d.CoordinatorAddr = s.firstAddress(ctx, d)
		return
	}
	if byRanks != Unknown || misnumbered || mayBeReordered && !components {
		d.NodeRank = byRanks
		d.source(slurmLocalsVar, fieldNodeRank)
	}
	if master := d.env.Get(masterAddrVar); d.Rank == 0 && master != s.here && s.here != "" && s.lists(master) && !d.env.has(process.CoordinatorVar) {
		d.warnf(fieldCoordinator, "%s is %s, but Slurm has put rank 0 on %s; unset it", masterAddrVar, master, s.here)
	}
	switch {
	case d.env.Offline():
		s.guessCoordinator(d, holdsRankZero, components)
		if !mayBeReordered && d.CoordinatorAddr == "" && !userNamesCoordinator(d.env) {
			d.warnf(fieldCoordinator, "%s", slurmOrderRemedy)
		}
	case mayBeReordered || !userNamesCoordinator(d.env):
		s.planExchange(ctx, d, mayBeReordered)
	}
}

// inTopologyOrder reports whether Slurm may have numbered the tasks by switch or
// block. It does so from 26.05, the first to set SLURM_JOB_SLUID, in block layouts.
func inTopologyOrder(env Env) bool {
	distribution := env.Get(slurmDistributionVar)
	return env.has("SLURM_JOB_SLUID") && strings.Contains(env.Get("SLURM_TOPOLOGY_ADDR_PATTERN"), ".") &&
		!strings.HasPrefix(distribution, "cyclic") && !strings.HasPrefix(distribution, "plane")
}

// nodeRank returns the node's rank where its own ranks show it, or Unknown.
func (s slurmStep) nodeRank(d *detection, arbitrary bool) int {
	switch n := len(s.locals); {
	case d.Rank == 0 || slices.Contains(s.locals, 0):
		return 0
	case d.NumNodes == d.WorldSize:
		return d.Rank
	case !arbitrary && n > 0 && s.counts.AllEqual() && s.locals[0]%n == 0 && s.locals[n-1] == s.locals[0]+n-1:
		return s.locals[0] / n // equal blocks, in whatever order
	}
	return Unknown
}

func (s slurmStep) lists(name string) bool {
	for node := range s.nodes.All() {
		if node == name {
			return true
		}
	}
	return false
}

// guessCoordinator names rank 0's host where one node can tell it alone.
func (s slurmStep) guessCoordinator(d *detection, holdsRankZero, components bool) {
	switch first := firstComponentNode(d); {
	case holdsRankZero && s.here != "":
		d.CoordinatorAddr = s.here
		d.source(slurmNodeNameVar+", since rank 0 is on this node", fieldCoordinator)
	case components && first != "":
		d.CoordinatorAddr = first
		d.source("the first node of the first component", fieldCoordinator)
	}
}

// firstComponentNode returns the first node of a heterogeneous job's first
// component, if the step spans all the nodes of all components.
func firstComponentNode(d *detection) string {
	var first string
	total := 0
	for i := 0; ; i++ {
		name := d.env.firstSet(fmt.Sprint("SLURM_JOB_NODELIST_HET_GROUP_", i), fmt.Sprint("SLURM_JOB_NODELIST_PACK_GROUP_", i))
		list, err := hostlist.Parse(d.env.Get(name))
		if name == "" || err != nil {
			break
		}
		first, total = cmp.Or(first, list.At(0)), total+list.Len()
	}
	if total != d.NumNodes || !address.IsHost(first) {
		return ""
	}
	return first
}

// planExchange has the ranks check in at the step's first node, which runs one
// of them in any layout. Unless all see the need, some may stay away.
func (s slurmStep) planExchange(ctx context.Context, d *detection, allSeeTheNeed bool) {
	first := rendezvous{
		hosts: []string{s.firstAddress(ctx, d)},
		root:  s.here == s.nodes.At(0) && d.LocalRank == 0, standby: s.here == "" && d.LocalRank <= 0,
	}
	d.plan.required = true
	d.plan.gather = func(ctx context.Context, x exchange) ([]member, error) {
		if allSeeTheNeed {
			return x.atCoordinatorOr(ctx, first)
		}
		return x.withRemedy(slurmOrderRemedy, func(x exchange) ([]member, error) { return x.at(ctx, first) })
	}
}

// firstAddress returns what to dial for the first node of the list. The list
// holds NodeNames, which need not resolve if slurm.conf gives a NodeAddr.
func (s slurmStep) firstAddress(ctx context.Context, d *detection) string {
	name := s.nodes.At(0)
	d.source("the first of "+slurmNodesVar, fieldCoordinator)
	isTask := d.env.source().Live() && d.env.has("SLURM_TASK_PID")
	if d.env.Offline() || !isTask || d.env.has(process.CoordinatorVar) {
		return name
	}
	// A host's own name may resolve only there, so it asks after another's too.
	if resolves(ctx, name) && (s.here != name || d.NumNodes == 1 || resolves(ctx, s.nodes.At(1))) {
		return name
	}
	if d.NumNodes == 1 {
		d.source("all ranks are on one node, whose name does not resolve", fieldCoordinator)
		return loopback
	}
	addr, err := slurmNodeAddr(ctx, d.env, name)
	if err != nil {
		if !userNamesCoordinator(d.env) {
			d.warnf(fieldCoordinator, "the names in %s do not resolve, and Slurm does not give the address of %s (%v); set %s to it",
				slurmNodesVar, name, err, process.CoordinatorVar)
		}
		return name
	}
	d.source("the NodeAddr of the first of "+slurmNodesVar, fieldCoordinator)
	return addr
}

func resolves(ctx context.Context, name string) bool {
	ctx, cancel := context.WithTimeout(ctx, slurmLookupTimeout)
	defer cancel()
	_, err := net.DefaultResolver.LookupHost(ctx, name)
	return err == nil
}

func slurmNodeAddr(ctx context.Context, env Env, name string) (string, error) {
	// Before 23.11, a job on cloud nodes lists each as NAME:ADDRESS:HOSTNAME.
	for alias := range strings.SplitSeq(env.Get("SLURM_NODE_ALIASES"), ",") {
		if rest, ok := strings.CutPrefix(alias, name+":"); ok {
			if addr, _, err := address.Split(rest[:max(strings.LastIndex(rest, ":"), 0)]); err == nil {
				return addr, nil
			}
		}
	}
	ctx, cancel := context.WithTimeout(ctx, slurmLookupTimeout)
	defer cancel()
	out, err := exec.CommandContext(ctx, "scontrol", "show", "node", name).Output()
	for word := range strings.FieldsSeq(string(out)) {
		if addr, ok := strings.CutPrefix(word, "NodeAddr="); ok && address.IsHost(addr) {
			return addr, nil
		}
	}
	return "", cmp.Or(err, errors.New("scontrol shows no NodeAddr"))
}
