package supervision_test

import (
	"flag"
	"fmt"
	"strings"
	"testing"

	"github.com/clusterenv/sdk/internal/testenv/lab"
)

var trials = flag.Int("trials", 0, "how often to check that the rank that raised is named, with PyTorch on two hosts")

// One job fails in a new way in each attempt, and resumes from its checkpoint.
func (s suite) testPyTorch(t *testing.T) {
	python, l := lab.Peer(t, "py")+"/bin/python", lab.Start(t, 3)
	results, dir := s.onHosts(t, l, `mount -t tmpfs tmpfs /sys/fs/cgroup && echo oom_kill 0 >/sys/fs/cgroup/memory.events &&
		clusterenv run -n 1 --num-nodes 3 --coordinator node9 --spares 1 --max-restarts 9 --peer-timeout 30s --report $(hostname).json -- `+
		python+` $DATA/train.py exception:1 exit:0 signal:1 oom:1 hang:0 lost:0; exit`, "node9", "node10", "node11")

	const want = "exception 1 node10, exit 0 node9, signal 1 node10, oom 1 node10, hang 0 node9, lost null node9, none"
	for _, host := range []string{"node10", "node11"} {
		r := readReport(t, dir, host+".json")
		if r.causes() != want || r.Status != 0 {
			t.Fatalf("%s reports %s, want %s\n%+v", host, r.causes(), want, results)
		}
		for attempt, detail := range map[int]string{0: "ValueError: corrupt shard", 3: "oom_kill", 4: "in load_batch"} {
			if got := r.Attempts[attempt].Cause.Detail; !strings.Contains(got, detail) {
				t.Errorf("%s: the detail of attempt %d lacks %q: %s", host, attempt, detail, got)
			}
		}
	}
	if spare := results[2]; spare.status != 0 || !strings.HasSuffix(spare.stdout, "step 7 of 2 ranks on node11\n") {
		t.Errorf("want the spare to resume as rank 0; got %+v", spare)
	}
}

func (s suite) testTrials(t *testing.T) {
	if *trials == 0 {
		t.Skip("needs -trials")
	}
	python, l := lab.Peer(t, "py")+"/bin/python", lab.Start(t, 2)
	for trial := range *trials {
		rank := trial % 3
		results, _ := s.onHosts(t, l, `clusterenv run -n $([ $(hostname) = node9 ] && echo 1 || echo 2) --num-nodes 2 --coordinator node9 -- `+
			python+fmt.Sprint(" $DATA/train.py exception:", rank), "node9", "node10")
		for _, r := range results {
			if want := fmt.Sprintf("(exception): rank %d on node%d ", rank, 9+min(rank, 1)); r.status != 1 || !strings.Contains(r.lastLine(), want) {
				t.Errorf("trial %d: want %q last, got %+v", trial, want, r)
			}
		}
		t.Log(results[0].lastLine())
	}
}
