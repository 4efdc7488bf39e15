package launch

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/clusterenv/sdk/launch/internal/proc"
	"github.com/clusterenv/sdk/launch/internal/stacks"
)

// diagnoseHang collects the stacks of all ranks, and makes the odd one out a finding.
// Quiet says that the hang timeout has passed. Otherwise a collective timed out.
func (s *supervisor) diagnoseHang(quiet bool) error {
	began := time.Now()
	own, err := s.ranks.stacks(s.world.self(), func() error { return s.world.max(s.ctx, make([]int64, 1)) })
	if err != nil {
		return err
	}
	all, err := allGather(s.ctx, s.world, own)
	if err != nil {
		return err
	}
	groups := stacks.Merge(slices.Concat(all...))
	for _, i := range stacks.Shown(groups) {
		g := &groups[i]
		if j := slices.IndexFunc(own, func(mine stacks.Group) bool { return mine.Digest == g.Digest }); j >= 0 {
			g.Text = own[j].Text
		}
		if g.Text, err = broadcast(s.ctx, s.world, g.Text, g.Holder); err != nil {
			return err
		}
	}

	why := "a collective timed out"
	if quiet {
		why = fmt.Sprintf("no rank has written output for %v", s.policy.HangTimeout)
	}
	hang := ExitError{Kind: KindHang, Rank: noRank, Status: 1, Stacks: stacks.Report(groups), Reason: "hung: " + why + ", and no rank's stack stands out"}
	hang.Detail = hang.Stacks
	if suspect, ok := stacks.Suspect(groups); ok {
		hang.Host, hang.Detail = suspect.Host, suspect.Text
		hang.Reason = fmt.Sprintf("hung: %s, and the odd stack out is that of %s", why, suspect.Name())
		if len(suspect.Ranks) == 1 {
			hang.Rank, hang.Reason = suspect.Ranks[0], "hung: "+why+", and its stack is the odd one out"
		}
	}
	s.ranks.add(finding{ExitError: hang, at: began.Add(-time.Second)}, true)
	return nil
}

// stacks returns the stacks of the ranks that still run or that failed while
// waiting. It calls barrier once, on every node, before any rank is harmed.
func (s *rankSet) stacks(holder int, barrier func() error) ([]stacks.Group, error) {
	var groups []stacks.Group
	var live []*rank
	var roots []*proc.Process
	s.mu.Lock()
	trees, _ := proc.Leaders(s.sessions())
	for _, r := range s.ranks {
		add := func(stack stacks.Stack) {
			groups = append(groups, stacks.NewGroup(stack, r.info.Rank, s.node.host, holder))
		}
		switch {
		case trees[r.pid] != nil:
			live, roots = append(live, r), append(roots, trees[r.pid][0])
		case r.exit == nil:
			add(stacks.Stack{Text: "no stack, since /proc does not show it"})
		case r.exit.status == 0:
			add(stacks.Stack{Text: "has exited with status 0"})
		default:
			add(stacks.Stack{Text: "has failed, and blames a peer", Waiting: true})
		}
	}
	s.mu.Unlock()

	found := make([]stacks.Stack, len(live))
	each := func(ask func(i int, probe *stacks.Probe) stacks.Stack) {
		var asking sync.WaitGroup
		for i, r := range live {
			asking.Go(func() { found[i] = ask(i, r.probe) })
		}
		asking.Wait()
	}
	each(func(i int, probe *stacks.Probe) stacks.Stack { return probe.Begin(roots[i]) })
	err := barrier()
	s.mu.Lock()
	s.stopped = cmp.Or(s.stopped, time.Now())
	s.mu.Unlock()
	each(func(i int, probe *stacks.Probe) stacks.Stack { return probe.Finish(found[i]) })
	for i, r := range live {
		if hookErr := s.node.environ.hookErr; hookErr != nil && found[i].FromKernel {
			found[i].Text += "\nPython cannot be asked: " + hookErr.Error()
		}
		groups = append(groups, stacks.NewGroup(found[i], r.info.Rank, s.node.host, holder))
	}
	return stacks.Merge(groups), err
}
