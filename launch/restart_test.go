package launch_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/clusterenv/sdk/launch"
)

// record makes a job keep the events that every node has.
func (j *testJob) record() *[]string {
	events := new([]string)
	j.Observe = func(e launch.Event) {
		switch {
		case e.Type == launch.NodeReplaced:
			*events = append(*events, fmt.Sprint(e.Attempt, " replaced ", e.Cause.Kind))
		case e.Type == launch.AttemptEnded && e.Cause != nil:
			*events = append(*events, fmt.Sprint(e.Attempt, " ", e.Cause.Kind, " ", e.Cause.Rank, " ", e.Restart))
		case e.Type == launch.AttemptEnded:
			*events = append(*events, fmt.Sprint(e.Attempt, " succeeded"))
		}
	}
	return events
}

func TestOneBudgetForTheJob(t *testing.T) {
	t.Parallel()
	// A different node fails in each attempt.
	const script = `echo $CLUSTERENV_ATTEMPT $TORCHELASTIC_RESTART_COUNT $MASTER_PORT; touch up$RANK.$CLUSTERENV_ATTEMPT
		await up{0,1}.$CLUSTERENV_ATTEMPT; [ $RANK = $((CLUSTERENV_ATTEMPT % 2)) ] && exit 5; idle`
	dir := t.TempDir()
	a, b := newJob(dir, 1, script), newJob(dir, 1, script)
	a.MaxRestarts, b.MaxRestarts = 2, 2
	events := b.record()
	for _, err := range runNodes(t, a, b) {
		wantExit(t, err, 0, 5, "status 5")
	}
	if want := []string{"0 exit 0 true", "1 exit 1 true", "2 exit 0 false"}; !slices.Equal(*events, want) {
		t.Errorf("got the events %q, want %q", *events, want)
	}
	ports := map[string]bool{}
	for attempt, line := range slices.Collect(strings.Lines(a.out.String())) {
		port, ok := strings.CutPrefix(line, fmt.Sprint(attempt, attempt, " "))
		ports[port] = ok
	}
	if a.out.String() != b.out.String() || len(ports) != 3 || !ports["29517\n"] {
		t.Errorf("want a new port and number in each attempt, alike on both nodes; got %q and %q", &a.out, &b.out)
	}
}

var nodeCount = flag.Int("nodes", 8, "how many launchers TestManyNodes runs")

func TestManyNodes(t *testing.T) {
	t.Parallel()
	culprit, jobs := *nodeCount-3, make([]*testJob, *nodeCount)
	for i := range jobs {
		jobs[i] = newJob("", 1, fmt.Sprintf(`[ $CLUSTERENV_ATTEMPT = 1 ] && echo $RANK && exit; [ $RANK = %d ] && exit 3; exec sleep 600`, culprit))
		jobs[i].MaxRestarts = 1
	}
	events := jobs[0].record()
	if err := errors.Join(runNodes(t, jobs...)...); err != nil || !slices.Equal(*events, []string{fmt.Sprint("0 exit ", culprit, " true"), "1 succeeded"}) {
		t.Errorf("got %v, and the events %q", err, *events)
	}
	for i, j := range jobs {
		j.wantLines(t, fmt.Sprint(i))
	}
}

func TestNodesMustAgreeOnThePolicy(t *testing.T) {
	a, b := newJob("", 1, "true"), newJob("", 1, "true")
	b.MaxRestarts = 3
	for _, err := range runNodes(t, a, b) {
		if err == nil || !strings.Contains(err.Error(), "max restarts 3") {
			t.Errorf("got %v", err)
		}
	}
}

func TestASpareReplacesAnUnfitNode(t *testing.T) {
	t.Parallel()
	const script = `echo $RANK/$WORLD_SIZE on $NODE_RANK/$GROUP_WORLD_SIZE`
	run := func(spareRanks int) ([]*testJob, []string, []error) {
		jobs := []*testJob{newJob("", 2, script), newJob("", 1, script), newJob("", spareRanks, script)}
		for _, j := range jobs {
			j.Spares = 1
		}
		jobs[0].Check = func(context.Context) error { return errors.New("GPU 3 has fallen off the bus") }
		events := jobs[1].record()
		errs := runNodes(t, jobs...)
		return jobs, *events, errs
	}
	jobs, events, errs := run(4)
	if err := errors.Join(errs...); err != nil || !slices.Equal(events, []string{"0 replaced unhealthy", "0 succeeded"}) {
		t.Errorf("got %v, and the events %q", err, events)
	}
	jobs[0].wantLines(t, "")
	jobs[1].wantLines(t, "2/3 on 1/2")
	jobs[2].wantLines(t, "0/3 on 0/2", "1/3 on 0/2")

	_, _, errs = run(1) // too small
	for _, err := range errs {
		wantCause(t, err, launch.KindUnhealthy, -1, "node 0, with ranks 0-1", "off the bus")
	}
}

func TestKeepGoing(t *testing.T) {
	t.Parallel()
	const script = `if [ $RANK = 1 ]; then touch gone; exit 4; fi; await gone; sleep 0.3; echo finished`
	dir := t.TempDir()
	a, b := newJob(dir, 2, script), newJob(dir, 1, script)
	a.KeepGoing, b.KeepGoing, a.MaxRestarts, b.MaxRestarts = true, true, 1, 1
	for _, err := range runNodes(t, a, b) {
		wantExit(t, err, 1, 4, "status 4")
	}
	a.wantLines(t, "finished")
	b.wantLines(t, "finished")
}

func TestJobsGetDifferentPorts(t *testing.T) {
	needsProc(t)
	dir := t.TempDir()
	var jobs [2]*testJob
	var wg sync.WaitGroup
	for i := range jobs {
		jobs[i] = newJob(dir, 1, fmt.Sprintf(`echo $MASTER_PORT $CLUSTERENV_RUN; touch up%d; await up0 up1`, i))
		info := nodeOf("local-host-", 0, 1)
		info.Port = 63999
		wg.Go(func() {
			if err := launch.Run(bounded(t), info, jobs[i].Job); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	if a, b := jobs[0].out.String(), jobs[1].out.String(); a[:5] == b[:5] {
		t.Errorf("both jobs got one port: %s%s", a, b)
	}
}

func TestRendezvous(t *testing.T) {
	meet := func(nodes ...launch.Nodes) (ranks []int, ids map[string]bool, errs []error) {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		listener.Close()
		ranks, ids, errs = make([]int, len(nodes)), map[string]bool{}, make([]error, len(nodes))
		var wg sync.WaitGroup
		var mu sync.Mutex
		for i, n := range nodes {
			n.Coordinator, n.JobID = listener.Addr().String(), fmt.Sprint(os.Getpid())
			wg.Go(func() {
				info, err := launch.Rendezvous(bounded(t), n)
				mu.Lock()
				defer mu.Unlock()
				ranks[i], ids[info.JobID], errs[i] = info.Rank, true, err
			})
		}
		wg.Wait()
		return ranks, ids, errs
	}
	ranks, ids, errs := meet(launch.Nodes{Count: 4}, launch.Nodes{Count: 4}, launch.Nodes{Count: 4, Rank: new(1)}, launch.Nodes{Count: 4})
	if errors.Join(errs...) != nil || ranks[2] != 1 || len(ids) != 1 || !slices.Equal(slices.Sorted(slices.Values(ranks)), []int{0, 1, 2, 3}) {
		t.Errorf("got the ranks %v of the jobs %v, %v", ranks, ids, errs)
	}
	for want, nodes := range map[string][]launch.Nodes{
		"the same number":           {{Count: 2}, {Count: 3}},
		"both have the node rank 0": {{Count: 2, Rank: new(0)}, {Count: 2, Rank: new(0)}},
		"want 0 to 1":               {{Count: 2, Rank: new(2)}},
	} {
		_, _, errs := meet(nodes...)
		for _, err := range errs {
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want an error with %q", err, want)
			}
		}
	}
}
