package detectors_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/clusterenv/sdk/detectors"
)

type recordedRank struct {
	Name, Hostname string
	Env            map[string]string
	Want           map[string]any
	WantError      string `json:"want_error"`
}

func readRecorded(t testing.TB, path string, into any) {
	text, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(text, into)
	}
	if err != nil {
		t.Fatal(err)
	}
}

func (r recordedRank) vars() (vars []string) {
	for name, value := range r.Env {
		vars = append(vars, name+"="+value)
	}
	slices.Sort(vars)
	return vars
}

// check replays the rank offline. If lenient, its layout may be Unknown.
func (r recordedRank) check(t *testing.T, lenient bool) detectors.ClusterInfo {
	info, err := detectors.Detect(t.Context(), detectors.NewEnv(r.vars()...).WithHostname(r.Hostname).WithOffline())
	if (err != nil) != (r.WantError != "") || err != nil && !strings.Contains(err.Error(), r.WantError) {
		t.Fatalf("got the error %v, want %q", err, r.WantError)
	}
	got := map[string]any{
		"launcher": info.Launcher, "coordinator_host": info.CoordinatorAddr, "rank": info.Rank, "world_size": info.WorldSize,
		"local_rank": info.LocalRank, "local_size": info.LocalSize, "node_rank": info.NodeRank, "num_nodes": info.NumNodes,
	}
	for field, want := range r.Want {
		if number, ok := want.(float64); ok {
			want = int(number)
		} else if want == nil {
			want = ""
		}
		if got[field] != want && (!lenient || got[field] != detectors.Unknown) {
			t.Errorf("rank %d: %s is %v, want %v", info.Rank, field, got[field], want)
		}
	}
	return info
}

func TestCaptures(t *testing.T) {
	paths, _ := filepath.Glob("testdata/captures/*.json")
	if len(paths) == 0 {
		t.Fatal("no captures")
	}
	for _, path := range paths {
		var capture struct {
			Ranks       []recordedRank
			Coordinator string `json:"coordinator_host"`
		}
		readRecorded(t, path, &capture)
		t.Run(filepath.Base(path), func(t *testing.T) {
			first := capture.Ranks[0].check(t, true)
			names := []string{"", capture.Coordinator, "10.77.0." + strings.TrimPrefix(capture.Coordinator, "node"), "fd77::" + strings.TrimPrefix(capture.Coordinator, "node")}
			for _, rank := range capture.Ranks {
				info := rank.check(t, true)
				if info.JobID != first.JobID || info.Port != first.Port {
					t.Errorf("rank %d has job %s and port %d, not %s and %d", info.Rank, info.JobID, info.Port, first.JobID, first.Port)
				}
				if info.NumNodes != 1 && info.Launcher != "torchrun" && !slices.Contains(names, info.CoordinatorAddr) {
					t.Errorf("rank %d: the coordinator is %s, want %s", info.Rank, info.CoordinatorAddr, capture.Coordinator)
				}
			}
		})
	}
}

func TestReportedFaults(t *testing.T) {
	var cases []recordedRank
	readRecorded(t, "testdata/reported.json", &cases)
	for _, c := range cases {
		t.Run(c.Name, func(t *testing.T) { c.check(t, false) })
	}
}

// FuzzDetect changes a recorded environment. Any answer must be a possible one.
func FuzzDetect(f *testing.F) {
	var cases []recordedRank
	readRecorded(f, "testdata/reported.json", &cases)
	for _, c := range cases {
		f.Add(strings.Join(c.vars(), "\x00"))
	}
	f.Add(`CLUSTERENV_RUN={"rank":1,"world_size":2,"local_rank":1,"local_size":2,"num_nodes":1,"port":5}`)
	f.Fuzz(func(t *testing.T, text string) {
		i, err := detectors.Detect(t.Context(), detectors.NewEnv(strings.Split(text, "\x00")...).WithOffline())
		below := func(index, size int) bool {
			return index >= detectors.Unknown && index < i.WorldSize && (size == detectors.Unknown || 0 < size && index < size && size <= i.WorldSize)
		}
		if err == nil && (i.Rank < 0 || !below(i.Rank, i.WorldSize) || !below(i.LocalRank, i.LocalSize) || !below(i.NodeRank, i.NumNodes) ||
			i.Port < 0 || i.Port > 65535 || strings.ContainsAny(i.CoordinatorAddr, "[] ")) {
			t.Fatalf("got %+v", i)
		}
	})
}
