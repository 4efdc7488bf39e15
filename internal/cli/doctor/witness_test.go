package doctor

import (
	"context"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/internal/cli/doctor/agent"
	"github.com/clusterenv/sdk/internal/sys/secret"
)

func (j *job) members() (members []agent.Member) {
	for _, f := range j.facts {
		members = append(members, agent.Member{Rank: f.Rank, Node: f.Node, Host: f.Host})
	}
	return members
}

func TestWhoReportsAFailureOfTheEngine(t *testing.T) {
	const ranksEach, deputy, none, noReport = 8, 8, -1, "no report"
	lost := func(rank int) error { return &collective.RankError{Rank: rank, Err: collective.ErrLost} }
	path := &collective.RankError{Rank: 3, Err: &collective.PathError{Ends: [2]collective.Claim{{Rank: 3}, {Rank: deputy}}}}
	for name, c := range map[string]struct {
		hosts, self int
		cutOff      int // a node
		err         error
		bad         string
	}{
		"rank 0's host dies":            {5, deputy, 0, lost(5), "gpu000"},
		"its ranks are killed":          {5, deputy, none, lost(7), "gpu000"},
		"it dies near the time limit":   {5, deputy, 0, context.DeadlineExceeded, "gpu000"},
		"it is cut off":                 {1000, 0, 0, lost(8), "gpu000"},
		"one of two is cut off":         {2, 0, 0, lost(8), "gpu000 gpu001"},
		"one of two dies":               {2, deputy, 0, lost(7), "gpu000 gpu001"},
		"another dies, for rank 0":      {5, 0, 1, lost(9), "gpu001"},
		"another dies, for the deputy":  {5, deputy, 2, lost(16), noReport},
		"the deputy is cut off":         {5, deputy, 1, lost(0), noReport},
		"a path breaks":                 {5, deputy, none, path, noReport},
		"the job is slow":               {5, deputy, none, &collective.MissingError{Ranks: []int{0}}, noReport},
		"rank 0 dies on the only host":  {1, 1, none, lost(0), "gpu000"},
		"another dies on the only host": {1, 1, none, lost(2), noReport},
	} {
		j := healthyJob(c.hosts, ranksEach)
		members := j.members()
		w := newWitness(members[c.self], members, func(ranks []agent.Member) bool {
			return c.self/ranksEach != c.cutOff && slices.ContainsFunc(ranks, func(m agent.Member) bool { return m.Node != c.cutOff })
		})
		got := noReport
		if v := w.judge(c.err); c.self == 0 || v.deputyReports {
			r := j.unconcluded()
			r.addEngineFailure(c.err, v)
			r.conclude(false, secret.NewRedactor(nil))
			got = strings.Join(r.BadHosts, " ")
		}
		if got != c.bad {
			t.Errorf("%s: got %q, want %q", name, got, c.bad)
		}
	}
}

func TestALateWitnessJudgesByTheTimeOfTheFailure(t *testing.T) {
	members, lost := healthyJob(5, 1).members(), &collective.RankError{Rank: 3, Err: collective.ErrLost}
	for _, self := range members[:2] {
		exited := false
		w := newWitness(self, members, func([]agent.Member) bool { return !exited })
		w.watch(t.Context(), func() error { return lost })
		exited = true
		if v := w.judge(lost); v.cut != "" || v.deputyReports || !slices.Equal(v.ranks, []int{3}) {
			t.Errorf("rank %d finds %+v", self.Rank, v)
		}
	}
}

func TestTheDeputyReportsForRankZerosHost(t *testing.T) {
	var all []*rank
	report := examine(t, 2, 2, func(r *rank) {
		switch all = append(all, r); r.info.Rank {
		case 0:
			r.Publish = func(*Report) error { return os.ErrClosed } // as if it had died
		case 2:
			publish := r.Publish
			r.Publish = func(report *Report) error {
				all[1].stop() // they would wait for seconds
				all[3].stop()
				return publish(report)
			}
		}
		r.checks = []Check{{"GPUs", func(_ context.Context, comm *collective.Comm) (Outcome, error) {
			if comm.Rank() == 1 {
				comm.Close()
			}
			return Outcome{}, nil
		}}}
	})
	if !slices.Equal(report.BadHosts, []string{"n0"}) {
		t.Errorf("the bad hosts are %v, and the findings %+v", report.BadHosts, report.Findings)
	}
}

func TestAHostIsUpAfterItsAgentHasClosed(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	at := netip.MustParseAddrPort(listener.Addr().String())
	members := []agent.Member{{Seen: at.Addr(), Port: int(at.Port())}}
	open := agent.AnyHostIsUp(t.Context(), members)
	listener.Close()
	closed := agent.AnyHostIsUp(t.Context(), members)
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if late := agent.AnyHostIsUp(ended, members); !open || !closed || late {
		t.Errorf("got %v for an open port, %v for a closed one, and %v with no time", open, closed, late)
	}
}
