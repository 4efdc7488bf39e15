package supervision_test

import (
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/clusterenv/sdk/internal/testenv/lab"
)

// random matches the part of a log directory's name, and the id of a standalone job, that differ between runs.
var random = regexp.MustCompile(`(/tmp/torchelastic_\w+|logs)/[\w-]+|[0-9a-f]{8}-[0-9a-f-]{27}`)

// observed returns all that a job's workers printed and logged.
func observed(t *testing.T, results []result, dir string) (lines []string) {
	add := func(where, text string) {
		for line := range strings.Lines(text) {
			if strings.Contains(line, "worker ") && strings.Contains(line, ": ") {
				lines = append(lines, random.ReplaceAllString(where+" "+strings.ReplaceAll(line, dir, "DIR"), "*"))
			}
		}
	}
	for node, r := range results {
		if r.status != 0 {
			t.Errorf("%+v", r)
		}
		add(fmt.Sprint(node, " stdout"), r.stdout)
		add(fmt.Sprint(node, " stderr"), r.stderr)
	}
	_ = fs.WalkDir(os.DirFS(dir), "logs", func(name string, _ fs.DirEntry, err error) error {
		if err == nil {
			text, _ := os.ReadFile(dir + "/" + name)
			lines = append(lines, random.ReplaceAllString(name+"\n", "*"))
			add(name, string(text))
		}
		return err
	})
	slices.Sort(lines)
	return lines
}

func (s suite) testTorchrun(t *testing.T) {
	peer, l := lab.Peer(t, "py"), lab.Start(t, 2)
	setup := "export PATH=" + peer + "/bin:$PATH PYTHONPATH=$DATA PYTHONDONTWRITEBYTECODE=1 NODE=$(($(hostname | tr -dc 0-9) - 9)); "
	one, two := []string{"node9"}, []string{"node9", "node10"}
	for name, tt := range map[string]struct {
		line  string
		hosts []string
	}{
		"standalone": {`PET_NPROC_PER_NODE=3 CUDA_VISIBLE_DEVICES=5,6,7 TORCHRUN --standalone --role trainer --virtual-local-rank --log-dir logs
			-r 0:1,2:3 -t 0:2,1:3,2:1 --local_ranks_filter 0,1 --duplicate-stdout-filters ROLE_,argv -m report -- -x '${local_rank}' '$$ $other'`, one},
		"static": {`TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE='${rank}/$local_rank/${role_name}|' TORCHRUN --nnodes 2 --node_rank $NODE --nproc_per $((NODE + 1))
			--master-addr node9 --master-port 2345 --tee 3 --max-restarts 2 $DATA/report.py static --tee`, two},
		// torchrun numbers nodes by name, and node10 comes first.
		"c10d": {`TORCHRUN --nnodes 2:2 --rdzv-backend c10d --rdzv-endpoint node10 --rdzv-id job7 --log-dir logs --no-python python $DATA/report.py`, two},
	} {
		t.Run(name, func(t *testing.T) {
			with := func(command string) []string {
				results, dir := s.onHosts(t, l, setup+strings.NewReplacer("TORCHRUN", command, "\n", " ").Replace(tt.line), tt.hosts...)
				return observed(t, results, dir)
			}
			got, want := with("clusterenv torchrun"), with("torchrun")
			if !slices.Equal(got, want) || len(want) < 30 {
				only := func(a, b []string) []string {
					return slices.DeleteFunc(slices.Clone(a), func(line string) bool { return slices.Contains(b, line) })
				}
				t.Errorf("got %d lines, want %d. Only ours:\n%s\nOnly torchrun's:\n%s", len(got), len(want), only(got, want), only(want, got))
			}
		})
	}
	t.Run("the error file, after a restart", func(t *testing.T) {
		results, dir := s.onHosts(t, l, setup+`TORCHELASTIC_ERROR_FILE=agent.json clusterenv torchrun --standalone --max-restarts 1 --no-python sh -c '
			echo "{\"message\": {\"message\": \"ValueError: attempt $TORCHELASTIC_RESTART_COUNT\"}}" >$TORCHELASTIC_ERROR_FILE; exit 4'`, "node9")
		got, _ := os.ReadFile(dir + "/agent.json")
		if results[0].status != 4 || string(got) != `{"message":{"errorCode":4,"message":"ValueError: attempt 1"}}` {
			t.Errorf("got %s, %+v", got, results[0])
		}
	})
	t.Run("Go ranks detect and join", func(t *testing.T) {
		results, _ := s.onHosts(t, l, `clusterenv torchrun --nnodes 2 --nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint node9 --rdzv-id go --max-restarts 1 \
			--no-python clusterenv bench allreduce --json 4096`, two...)
		if !regexp.MustCompile(`"ranks": *4`).MatchString(results[0].stdout) {
			t.Errorf("got %+v", results)
		}
	})
}
