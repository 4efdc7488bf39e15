package launchers

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/clusterenv/sdk/clusterenv"
	"github.com/clusterenv/sdk/internal/testenv/lab"
)

// The variables that hold the true rank under each launcher.
const (
	ompi  = "OMPI_COMM_WORLD_RANK"
	hydra = "PMI_RANK"
	slurm = "SLURM_PROCID"
	plain = "RANK"

	threeHosts = "node9:2,node10:2,node11:2"
)

// A launch is a shell command in which PROBE stands for a rank. Jobs that run
// at once are PROBEa and PROBEb, or the elements of an array.
type launch struct {
	name, from string
	ranks      int
	rankVar    string
	command    string

	flags    string   // the probe's
	jobs     []string // the suffixes of concurrent jobs
	launcher string   // if set, the detector that must answer
	port     int      // if set, the port that all must have
	err      string   // if set, part of the error that every rank must get
}

type report struct {
	Info       clusterenv.ClusterInfo
	Err        string
	Elapsed    time.Duration
	Rank, Host string
	MasterAddr string
}

// A cluster is a lab with the probe built for it.
type cluster struct {
	*lab.Lab
	probe string
	env   []string
	count int
}

func newCluster(t testing.TB, buildEnv ...string) *cluster {
	c := &cluster{Lab: lab.Start(t, 3), probe: lab.Build(t, "./testdata/probe", buildEnv...)}
	c.env = []string{"RSH=" + c.Rsh()}
	return c
}

// withCommand puts the clusterenv command in $CLUSTERENV.
func (c *cluster) withCommand(t testing.TB) {
	c.env = append(c.env, "CLUSTERENV="+lab.Build(t, "github.com/clusterenv/sdk/cmd/clusterenv"))
}

func (c *cluster) shell(t testing.TB, host, command string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	cmd := c.Command(ctx, host, "bash", "-c", command)
	cmd.Env = append(cmd.Env, c.env...)
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", command, err, out)
	}
	return string(out)
}

// start runs a launch, and returns each job's reports by rank.
func (c *cluster) start(t testing.TB, l launch) (jobs [][]report) {
	t.Helper()
	c.count++
	prefix := filepath.Join(c.Dir(), fmt.Sprintf("launch%d.", c.count))
	probe := fmt.Sprintf("%s -rank=%s %s %s", c.probe, l.rankVar, l.flags, prefix)
	out := c.shell(t, l.from, strings.ReplaceAll(l.command, "PROBE", probe))
	if l.jobs == nil {
		l.jobs = []string{""}
	}
	for _, job := range l.jobs {
		files, _ := filepath.Glob(prefix + job + "-*.json")
		if len(files) != l.ranks {
			t.Fatalf("%d of %d ranks finished\n%s", len(files), l.ranks, out)
		}
		reports := make([]report, l.ranks)
		for _, file := range files {
			var r report
			text, err := os.ReadFile(file)
			if err = cmp.Or(err, json.Unmarshal(text, &r)); err != nil {
				t.Fatal(err)
			}
			rank, _ := strconv.Atoi(r.Rank)
			reports[rank] = r
		}
		jobs = append(jobs, reports)
	}
	return jobs
}

func (c *cluster) check(t *testing.T, launches ...launch) {
	for _, l := range launches {
		t.Run(l.name, func(t *testing.T) {
			jobs := c.start(t, l)
			for _, reports := range jobs {
				grade(t, l, reports)
			}
			if len(jobs) > 1 && jobs[0][0].Info.JobID == jobs[1][0].Info.JobID {
				t.Errorf("two jobs at once are both %q", jobs[0][0].Info.JobID)
			}
		})
	}
}

// grade holds every rank's answer against the hosts that the ranks really ran on.
func grade(t testing.TB, l launch, reports []report) {
	t.Helper()
	var nodes []string
	onHost := map[string][]int{}
	for rank, r := range reports {
		if onHost[r.Host] == nil {
			nodes = append(nodes, r.Host)
		}
		onHost[r.Host] = append(onHost[r.Host], rank)
	}
	root := reports[0]
	for rank, r := range reports {
		if l.err != "" || r.Err != "" {
			if l.err == "" || !strings.Contains(r.Err, l.err) {
				t.Errorf("rank %d: got the error %q, want %q", rank, r.Err, l.err)
			}
			continue
		}
		got, peers := r.Info, onHost[r.Host]
		have := [...]int{got.Rank, got.WorldSize, got.LocalRank, got.LocalSize, got.NodeRank, got.NumNodes}
		want := [...]int{rank, len(reports), slices.Index(peers, rank), len(peers), slices.Index(nodes, r.Host), len(nodes)}
		if have != want || got.Launcher != cmp.Or(l.launcher, got.Launcher) || got.Port != cmp.Or(l.port, got.Port) {
			t.Errorf("rank %d: got %s %v, port %d; want %s %v, port %d\n%v", rank, got.Launcher, have, got.Port, l.launcher, want, l.port, got.Notes)
		}
		if got.JobID == "" || got.Port == 0 || got.JobID != root.Info.JobID || got.Coordinator() != root.Info.Coordinator() {
			t.Errorf("rank %d has %s at %s, and rank 0 has %s at %s", rank, got.JobID, got.Coordinator(), root.Info.JobID, root.Info.Coordinator())
		}
	}
	if t.Failed() || l.err != "" {
		return
	}
	name := "node" + root.Host
	names := []string{name, name + "-v4", name + "-v6", "10.77.0." + root.Host, "fd77::" + root.Host, name + "-late"}
	if len(nodes) == 1 {
		names = append(names, "127.0.0.1", "localhost")
	}
	if root.Info.Launcher == "torchrun" { // whose store need not be with rank 0
		names = []string{root.MasterAddr}
	}
	if !slices.Contains(names, root.Info.CoordinatorAddr) {
		t.Errorf("the coordinator is %s, want one of %v", root.Info.CoordinatorAddr, names)
	}
}

// An mpiKit is one installation of MPI.
type mpiKit struct {
	name    string
	rankVar string
	run     string // starts ranks through the lab's ssh
	library string
	cc      []string // compiles a program, given its source
}

func findMPI(t testing.TB, name string) mpiKit {
	const ompiFlags = " --allow-run-as-root --bind-to none --oversubscribe"
	conda := func(k mpiKit, program, soname string) mpiKit {
		prefix := lab.Peer(t, name)
		headers := prefix
		if name == "impi" { // its runtime comes without headers, and has MPICH's ABI
			headers = lab.Peer(t, "mpich5")
		}
		k.name, k.run, k.library = name, prefix+"/bin/"+program+k.run, prefix+"/lib/"+soname
		k.cc = []string{lab.Tool(t, "gcc"), "-I" + headers + "/include", "-Wl,--no-as-needed,-rpath," + prefix + "/lib", k.library}
		return k
	}
	switch name {
	case "ompi4":
		// Jobs that share a session directory may remove it from under each other.
		const flags = ompiFlags + " --mca plm_rsh_agent $RSH --mca orte_tmpdir_base $(mktemp -d -p $LAB_DIR)"
		return mpiKit{name, ompi, lab.Tool(t, "mpirun.openmpi") + flags, "libmpi.so.40", []string{lab.Tool(t, "mpicc.openmpi")}}
	case "mpich4":
		return mpiKit{name, hydra, lab.Tool(t, "mpiexec.mpich") + " -launcher ssh -launcher-exec $RSH", "libmpich.so.12", []string{lab.Tool(t, "mpicc.mpich")}}
	case "ompi5":
		return conda(mpiKit{rankVar: ompi, run: ompiFlags + " --prtemca plm_ssh_agent $RSH"}, "mpirun", "libmpi.so.40")
	case "mpich5":
		return conda(mpiKit{rankVar: hydra, run: " -launcher ssh -launcher-exec $RSH"}, "mpiexec", "libmpi.so.12")
	}
	return conda(mpiKit{rankVar: hydra, run: " -bootstrap ssh -bootstrap-exec $RSH"}, "mpiexec", "libmpi.so.12")
}

// launch describes a job of this MPI, whose command is the launcher and then args.
func (k mpiKit) launch(name, from string, ranks int, args string) launch {
	launcher := map[string]string{ompi: "openmpi", hydra: "pmi"}[k.rankVar]
	return launch{name: name, from: from, ranks: ranks, rankVar: k.rankVar, command: k.run + " " + args, launcher: launcher}
}

// onThreeHosts is a job of six ranks, started from a fourth host.
func (k mpiKit) onThreeHosts(name, program string) launch {
	if k.rankVar == ompi {
		return k.launch(name, "login", 6, "-H "+threeHosts+" -n 6 "+program)
	}
	return k.launch(name, "login", 6, "-hosts node9,node10,node11 -ppn 2 -n 6 "+program)
}

// under returns l with text before its command.
func (l launch) under(text string) launch {
	l.command = text + " " + l.command
	return l
}

func (l launch) with(change func(*launch)) launch {
	change(&l)
	return l
}

// twice returns two copies of l that run at once.
func (l launch) twice() launch {
	l.jobs = []string{"a", "b"}
	l.command = strings.ReplaceAll(l.command, "PROBE", "PROBEa") + " & " + strings.ReplaceAll(l.command, "PROBE", "PROBEb") + "; wait"
	return l
}

// sameHostname is a rank in a container whose name is that of all the others.
const sameHostname = `unshare --uts sh -c 'hostname box; exec PROBE'`
