package hostfile

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/collective/collectivetest"
	"github.com/clusterenv/sdk/internal/testenv/lab"
)

func TestOrder(t *testing.T) {
	for positions, want := range map[string]string{
		"/z/b/1 /a/a/1 /z/a/1 /a/b/1 /z/b/2 /a/a/2": "0 4 2 1 5 3",
		"s1.l1 s2.l1 s1.l2 S1.L1":                   "0 3 2 1",
		"a/1 a/10 a/1/x a":                          "0 2 1 3",
		"- a - a":                                   "0 2 1 3",
		"- - -":                                     "0 1 2",
	} {
		var hosts []Host
		for i, position := range strings.Fields(positions) {
			hosts = append(hosts, Host{Name: fmt.Sprint(i), Position: strings.Trim(position, "-")})
		}
		if got := strings.Join(Names(order(hosts, 0)), " "); got != want {
			t.Errorf("%s: got %s, want %s", positions, got, want)
		}
	}
}

func TestWrite(t *testing.T) {
	hosts := []Host{{Name: "a.example", SlurmName: "a", Slots: 2}, {Name: "b", Slots: 1}, {Name: "b", Addr: "192.0.2.7", Slots: 1}}
	for format, want := range map[string]string{"slurm": "a\na\nb\n192.0.2.7\n", "openmpi": "a.example slots=2\nb slots=1\n192.0.2.7 slots=1\n", "pbs": ""} {
		var got strings.Builder
		if err := Write(&got, format, hosts); got.String() != want || (err == nil) != (want != "") {
			t.Errorf("%s: got %q, %v; want %q", format, &got, err, want)
		}
	}
}

func TestGather(t *testing.T) {
	onGCE := Options{Root: "testdata/gce"}
	for _, c := range []struct {
		name     string
		opts     Options
		statuses []int // of the server's answers, all of which must be asked for
		want     string
	}{
		{"topology", onGCE, []int{200}, "/c/b/s/h 3"},
		{"older attribute", onGCE, []int{404, 200}, "/c/r/h 3"},
		{"after a failure", onGCE, []int{503, 200}, "/c/b/s/h 3"},
		{"no attribute", onGCE, []int{404, 404}, " 3"},
		{"refused", onGCE, []int{403}, "allow the request, or give each host a label"},
		{"redirected", onGCE, []int{302}, "allow the request, or give each host a label"},
		{"label", Options{Root: onGCE.Root, Label: "\ufeff s1/l2\r\n"}, nil, "s1/l2 3"},
		{"bad label", Options{Label: "a\nb"}, nil, "spine1/leaf3"},
		{"another cloud", Options{Root: "../testdata/p5"}, nil, " 3"},
	} {
		t.Run(c.name, func(t *testing.T) {
			var requests atomic.Int64
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				n := int(requests.Add(1))
				answer, known := map[string]string{
					"physical_host_topology": `{"block": "b", "cluster": "c", "host": "h", "subBlock": "s"}`,
					"physical_host":          "/c/r/h",
				}[strings.TrimPrefix(r.URL.Path, "/computeMetadata/v1/instance/attributes/")]
				if n > len(c.statuses) || r.Header.Get("Metadata-Flavor") != "Google" || !known {
					t.Errorf("unexpected request %d: %s %v", n, r.URL, r.Header)
					return
				}
				w.Header().Set("Location", "/elsewhere")
				w.WriteHeader(c.statuses[n-1])
				fmt.Fprintln(w, answer)
			}))
			defer server.Close()
			t.Setenv("GCE_METADATA_HOST", server.Listener.Addr().String())

			err := collectivetest.Run(t.Context(), 3, func(ctx context.Context, comm *collective.Comm) error {
				hosts, err := Gather(ctx, comm, c.opts)
				got := fmt.Sprint(err)
				if len(hosts) == 1 {
					got = fmt.Sprint(hosts[0].Position, " ", hosts[0].Slots)
				}
				if got != c.want && (err == nil || !strings.HasSuffix(got, c.want)) {
					t.Errorf("rank %d got %q, want %q", comm.Rank(), got, c.want)
				}
				return nil
			})
			if err != nil || int(requests.Load()) != len(c.statuses) {
				t.Errorf("%d requests, want %d; %v", requests.Load(), len(c.statuses), err)
			}
		})
	}
}

// TestLaunchers makes hostfiles under real launchers, and starts jobs with them.
func TestLaunchers(t *testing.T) {
	l := lab.Start(t, 4)
	l.StartSlurm(t)
	gce, err := filepath.Abs("testdata/gce")
	if err != nil {
		t.Fatal(err)
	}
	words := strings.NewReplacer(
		"HOSTFILE_COMMAND", lab.Build(t, "./testdata/metadata")+" "+lab.Build(t, "github.com/clusterenv/sdk/cmd/clusterenv")+" hostfile --root "+gce,
		"MPIRUN", lab.Tool(t, "mpirun.openmpi")+" --allow-run-as-root --bind-to none --mca plm_rsh_agent "+l.Rsh(),
	)
	for name, c := range map[string]struct{ script, want string }{
		"slurm": {
			`srun -N3 --ntasks-per-node=1 HOSTFILE_COMMAND --slots 2 >hosts
			SLURM_HOSTFILE=hosts srun -O -n6 --distribution=arbitrary sh -c 'echo $SLURM_PROCID $(hostname)' | sort`,
			"0 node9 1 node9 2 node11 3 node11 4 node10 5 node10",
		},
		"openmpi": {
			`MPIRUN -H node9:1,node10:2,node11:1 sh -c 'POSITION_node9=a POSITION_node10=b POSITION_node11=a HOSTFILE_COMMAND --format openmpi' >hosts
			MPIRUN --hostfile hosts sh -c 'echo $OMPI_COMM_WORLD_RANK $(hostname)' | sort`,
			"0 node9 1 node11 2 node10 3 node10",
		},
		"hosts with one name, and a name that only its host knows": {
			`srun -N3 unshare --uts sh -c 'case $SLURM_NODEID in 2) hostname node10;; 0) hostname trainer-0;; esac
				unset SLURMD_NODENAME; exec HOSTFILE_COMMAND --format openmpi --label a' >by-address
			while read -r addr slots; do echo $(getent hosts $addr | awk '{print $2}') $slots; done <by-address; grep -c ^[0-9] by-address`,
			"node9 slots=1 node10 slots=1 node11 slots=1 3",
		},
		"labels": {
			`srun -N3 sh -c 'POSITION_node11=/d RACK=r$((SLURM_NODEID % 2)) HOSTFILE_COMMAND --label-env RACK'`,
			"node9 node11 node10",
		},
	} {
		t.Run(name, func(t *testing.T) {
			cmd := l.Command(t.Context(), "login", "sh", "-ec", words.Replace(c.script))
			cmd.Env = append(cmd.Env, "CLUSTERENV_TIMEOUT=1m", "POSITION_node9=/c/b/1", "POSITION_node10=/c/a/2", "POSITION_node11=/c/b/3")
			var stderr strings.Builder
			cmd.Stderr = &stderr
			out, err := cmd.Output()
			if got := strings.Join(strings.Fields(string(out)), " "); err != nil || got != c.want {
				t.Errorf("got %q, %v; want %q\n%s", got, err, c.want, &stderr)
			}
		})
	}
}
