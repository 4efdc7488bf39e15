package clusterenv_test

import (
	"fmt"
	"log"
	"reflect"
	"strings"
	"testing"

	"github.com/clusterenv/sdk/clusterenv"
	"github.com/clusterenv/sdk/internal/sys"
)

func ExampleAssign() {
	ranks, err := clusterenv.Assign("run-7", []clusterenv.Host{{Addr: "gpu1:29500", Slots: 2}, {Addr: "gpu2", Slots: 1}})
	if err != nil {
		log.Fatal(err)
	}
	for _, info := range ranks {
		fmt.Println(info.Rank, info.NodeAddrs[info.NodeRank][0], info.LocalRank, info.Coordinator())
	}
	// Output:
	// 0 gpu1 0 gpu1:29500
	// 1 gpu1 1 gpu1:29500
	// 2 gpu2 0 gpu1:29500
}

func TestAssignedRanksDetectTheirPlace(t *testing.T) {
	ranks, err := clusterenv.Assign(" job\n", []clusterenv.Host{{"[fd00::1]", 3}, {" b\r\n", 1}, {"10.0.0.3", 2}})
	if err != nil || len(ranks) != 6 {
		t.Fatalf("got %d ranks, %v", len(ranks), err)
	}
	if got := ranks[5]; got.JobID != "job" || got.CoordinatorAddr != "fd00::1" || got.LocalRank != 1 || got.LocalSize != 2 || got.NodeRank != 2 || got.NumNodes != 3 {
		t.Errorf("the last rank is %+v", got)
	}
	for _, want := range ranks {
		env := clusterenv.Environ(want, nil)
		for _, name := range []string{"OMP_NUM_THREADS", "GLOO_SOCKET_IFNAME", "JAX_LOCAL_DEVICE_IDS"} {
			if value, set := sys.LookupEnv(env, name); set {
				t.Errorf("a rank on another host got this host's %s=%s", name, value)
			}
		}
		got, err := clusterenv.Detect(clusterenv.WithEnviron(env), clusterenv.WithOffline())
		if got.Notes, got.NodeAddrs = nil, want.NodeAddrs; err != nil || want.Validate() != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, %v; want %+v", got, err, want)
		}
	}
}

func TestAssignRefuses(t *testing.T) {
	type hosts = []clusterenv.Host
	for _, c := range []struct {
		id    string
		hosts hosts
		want  []string
	}{
		{"", nil, []string{"id is empty", "no host"}},
		{"j", hosts{{"a", 0}, {"", 1}, {"tcp://c", -1}}, []string{"host 0", "0 slots", "host 1", "remove the scheme", "-1 slots"}},
		{"j", hosts{{"a", 1}, {"b", 1}, {"A", 1}}, []string{"repeats host 0"}},
		{"j", hosts{{"a", 1}, {"b:1", 1}}, []string{"only the first"}},
		{"j", hosts{{"localhost", 1}, {"b", 1}}, []string{"cannot reach"}},
		{"j", hosts{{"a", 1 << 20}, {"b", 1}}, []string{"at most"}},
	} {
		ranks, err := clusterenv.Assign(c.id, c.hosts)
		for _, want := range c.want {
			if ranks != nil || err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%v: got %v, want %q", c.hosts, err, want)
			}
		}
	}
}
