package launch

import (
	"strings"
	"testing"

	"github.com/clusterenv/sdk/clusterenv"
	"github.com/clusterenv/sdk/detectors"
)

func TestWhoChoseThePort(t *testing.T) {
	const step = "SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1 SLURM_STEP_NODELIST=a SLURM_NODEID=0 "
	for vars, derived := range map[string]bool{"": true, step: true, "MASTER_PORT=62000": false, step + "MASTER_PORT=62000": false, "MASTER_PORT=29500": false} {
		env := strings.Fields(vars)
		for _, process := range []string{"the first process", "its child"} {
			info, err := clusterenv.Detect(clusterenv.WithEnviron(env), clusterenv.WithOffline())
			if err != nil || portIsDerived(info) != derived {
				t.Errorf("%q, in %s: want derived to be %t; got %+v, %v", vars, process, derived, info, err)
			}
			env = clusterenv.Environ(info, env)
		}
	}
}

func TestAUsersHighPortStands(t *testing.T) {
	info := detectors.ClusterInfo{Port: 65535, Notes: []detectors.Note{{Kind: detectors.NoteSource, Subject: "port", Text: "MASTER_PORT"}}}
	var other, c portChooser
	defer other.release()
	defer c.release()
	other.take(info.Port)
	if first, second := c.choose(info, 0), c.choose(info, info.Port); first != info.Port || second >= first || second < first-256 {
		t.Errorf("got the ports %d and %d", first, second)
	}
}
