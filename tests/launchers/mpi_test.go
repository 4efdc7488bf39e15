package launchers

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/clusterenv/sdk/internal/testenv/lab"
)

func TestOpenMPI(t *testing.T) {
	for _, name := range []string{"ompi4", "ompi5"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			k, c := findMPI(t, name), newCluster(t)
			c.withCommand(t)
			all, noLocal, rankFile := "-H "+threeHosts, "--nolocal", "-rf ranks"
			// Two daemons of version 4 on one host would write the topology to one file, and may crash.
			twoDaemons := "--mca rtc_hwloc_vmhole none "
			if name == "ompi5" {
				noLocal, rankFile, twoDaemons = "--map-by slot:NOLOCAL", "--map-by rankfile:file=ranks", ""
			}
			c.check(t,
				k.launch("one host", "node9", 4, "-n 4 PROBE"),
				k.launch("one remote host", "login", 3, "-H node10:3 -n 3 PROBE"),
				k.launch("uneven", "node9", 5, "-H node9:1,node10:3,node11:1 -n 5 PROBE"),
				k.launch("by node", "login", 5, "-H node11:2,node10:2,node9:2 --map-by node -n 5 PROBE"),
				k.launch("rank 0 elsewhere", "node9", 5, "-H node11:1 -n 1 PROBE : -H node9:2,node10:2 -n 4 PROBE"),
				k.launch("last host unused", "node9", 3, all+" -n 3 PROBE"),
				k.launch("first and last hosts unused", "login", 3, all+" -n 3 PROBE"),
				k.launch("own host unused", "node9", 4, all+" "+noLocal+" -n 4 PROBE"),
				k.launch("rank file", "login", 3, all+" "+rankFile+" -n 3 PROBE").with(func(l *launch) {
					l.command = `printf 'rank 0=node11 slot=0\nrank 1=node10 slot=0\nrank 2=node11 slot=0\n' >ranks; ` +
						strings.Replace(l.command, "--bind-to none", "", 1)
				}),
				k.launch("two names of one host", "node9", 4, twoDaemons+"-H node10:2,node10-v4:2 -n 4 PROBE"),
				k.onThreeHosts("one name of three hosts", sameHostname),
				k.launch("two jobs", "node9", 3, "-H node9,node10,node11 -n 3 PROBE").twice(),
				k.launch("exports reach one host", "node9", 6, all+" -n 6 PROBE").
					under("MASTER_ADDR=node9-v6 MASTER_PORT=1234 CLUSTERENV_JOB_ID=mine").with(func(l *launch) { l.port = 1234 }),
				k.launch("loopback MASTER_ADDR", "node9", 6, all+" -x MASTER_ADDR -n 6 PROBE").under("MASTER_ADDR=localhost"),
				k.launch("stale variables", "node9", 6, all+" -n 6 PROBE").
					under("PMI_RANK=3 PMI_SIZE=9 PMI_FD=77 MPI_LOCALRANKID=0 TORCHELASTIC_RUN_ID=x RANK=1 WORLD_SIZE=2 MASTER_ADDR=login"),
				k.onThreeHosts("exec", "$CLUSTERENV exec -- PROBE"),
				k.launch("inside run", "node9", 4, "-H node9:2,node10:2 -n 4 PROBE").under("$CLUSTERENV run -n 1 --"),
				k.launch("around run", "login", 4, "-H node10,node9 -n 2 $CLUSTERENV run -n 2 -- PROBE").
					with(func(l *launch) { l.rankVar, l.launcher = plain, "" }),
			)
			if name == "ompi4" {
				const noList = "--mca plm_base_node_regex_threshold 10 " // as past about 40 hosts
				c.check(t,
					k.launch("IPv6", "node9", 2, "--mca oob_tcp_disable_ipv4_family 1 -H node9,node10 -n 2 PROBE"),
					k.launch("no list of nodes", "node9", 3, noList+"-H node9,node10,node11 -n 3 PROBE"),
					k.launch("no list, and the last host unused", "node9", 3, noList+all+" -n 3 PROBE"),
					k.launch("no list from a login node, then MPI", "login", 3, noList+"-H node11:2,node9 -n 3 PROBE").
						with(func(l *launch) { l.flags = "-child=" + k.compile(t) }),
				)
				// A server of PMIx 3 is asked only if the ranks do not meet on mpirun's host.
				for from, asked := range map[string]bool{"node9": false, "login": true} {
					l := k.launch("", from, 3, noList+all+" -n 3 env -u PMIX_SERVER_URI4 PROBE")
					if asked {
						l.flags = "-timeout=8s"
					}
					reports := c.start(t, l)[0]
					if grade(t, l, reports); strings.Contains(fmt.Sprint(reports[0].Info.Notes), "PMIx 3") != asked {
						t.Errorf("from %s: want PMIx asked = %v; got %v", from, asked, reports[0].Info.Notes)
					}
				}
			}
		})
	}
}

func TestHydra(t *testing.T) {
	for _, name := range []string{"mpich4", "mpich5", "impi"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			k, c := findMPI(t, name), newCluster(t)
			c.withCommand(t)
			const closed = `bash -c 'eval "PROBE $PMI_FD>&-"; true'`
			c.check(t,
				k.launch("one host", "node9", 4, "-hosts node9 -ppn 4 -n 4 PROBE").twice(),
				k.launch("reordered", "login", 5, "-hosts node11,node9,node10 -ppn 2 -n 5 PROBE"),
				k.launch("by node", "node9", 5, "-hosts node9,node10,node11 -ppn 1 -n 5 PROBE").twice(),
				k.launch("repeated host", "node9", 3, "-hosts node9,node10,node9 -ppn 1 -n 3 PROBE"),
				k.launch("two names of one host", "node9", 4, "-hosts node10,node10-v4 -ppn 2 -n 4 PROBE"),
				k.onThreeHosts("one name of three hosts", sameHostname),
				k.onThreeHosts("second process", `sh -c "$CLUSTERENV detect >/dev/null && PROBE"`),
				k.onThreeHosts("exec", "$CLUSTERENV exec -- PROBE"),
				k.onThreeHosts("stale variables", "PROBE").under("OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=1 RANK=0 WORLD_SIZE=1 MASTER_ADDR=login"),
				k.onThreeHosts("closed descriptor", closed).with(func(l *launch) { l.err = "CLUSTERENV_COORDINATOR" }),
				k.onThreeHosts("closed descriptor and a coordinator", closed).under("CLUSTERENV_COORDINATOR=node9"),
				k.onThreeHosts("no shell for the keeper", `unshare --mount bash -c 'mount --bind /dev/null /bin/sh; exec PROBE'`),
			)
			if name != "impi" {
				byPort := func(l *launch) { l.rankVar = "PMI_ID" }
				c.check(t,
					k.onThreeHosts("PMI_PORT", "-pmi-port PROBE").with(byPort),
					k.launch("PMI_PORT on one host", "login", 2, "-pmi-port -hosts node10 -n 2 PROBE").with(byPort),
				)
			}
		})
	}
}

// TestLongFailureUnderIntelMPI checks that the keeper does not hide a rank's failure.
func TestLongFailureUnderIntelMPI(t *testing.T) {
	lab.Long(t)
	t.Parallel()
	k, c := findMPI(t, "impi"), newCluster(t)
	c.withCommand(t)
	l := k.onThreeHosts("", `sh -c "$CLUSTERENV detect >/dev/null || exit 0; [ \$PMI_RANK = 1 ] && exit 3; sleep 30; echo survived"`)
	if out := c.shell(t, l.from, "! "+l.command); strings.Contains(out, "survived") {
		t.Errorf("the job went on without rank 1:\n%s", out)
	}
}

func TestLongMPIInsideMPI(t *testing.T) {
	lab.Long(t)
	t.Parallel()
	c := newCluster(t)
	for _, pair := range [][2]string{{"mpich4", "ompi4"}, {"mpich4", "ompi5"}, {"ompi4", "mpich5"}, {"ompi5", "impi"}, {"impi", "mpich4"}} {
		outer, inner := findMPI(t, pair[0]), findMPI(t, pair[1])
		c.check(t, inner.onThreeHosts(pair[1]+" inside "+pair[0], "PROBE").under(outer.run+" -n 1").
			with(func(l *launch) { l.from = "node9" }))
	}
}

func TestLongWithoutCgo(t *testing.T) {
	lab.Long(t)
	t.Parallel()
	c, four, five := newCluster(t, "CGO_ENABLED=0"), findMPI(t, "ompi4"), findMPI(t, "ompi5")
	c.check(t,
		four.onThreeHosts("ompi4 from a login node", "PROBE"),
		findMPI(t, "mpich4").onThreeHosts("mpich4", "PROBE"),
		five.launch("ompi5 with rank 0 elsewhere", "node9", 6, "-H node11:2,node9:2,node10:2 -n 6 PROBE"),
		five.launch("ompi5 with a coordinator on one host", "node9", 6, "-H node11:2,node9:2,node10:2 -n 6 PROBE").under("CLUSTERENV_COORDINATOR=node11"),
		five.onThreeHosts("ompi5 from a login node", "PROBE").with(func(l *launch) { l.flags, l.err = "-timeout=1s", "CLUSTERENV_COORDINATOR" }),
		five.onThreeHosts("ompi5 with the remedy", "-x CLUSTERENV_COORDINATOR=node9 PROBE"),
		four.onThreeHosts("the mpi detector", "env CLUSTERENV_LAUNCHER=mpi PROBE").with(func(l *launch) { l.err = "CGO_ENABLED=1" }),
	)
}

func (k mpiKit) compile(t testing.TB) string {
	program := filepath.Join(t.TempDir(), "mpisum")
	args := slices.Concat(k.cc[1:], []string{"-o", program, "testdata/mpisum.c"})
	if out, err := exec.Command(k.cc[0], args...).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return program
}

// TestLongLivingWithMPI covers the trace that detection must not leave, and the
// one detector that may leave it.
func TestLongLivingWithMPI(t *testing.T) {
	lab.Long(t)
	for _, name := range []string{"ompi4", "ompi5", "mpich4", "mpich5", "impi"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			k, c := findMPI(t, name), newCluster(t)
			program := k.compile(t)
			flags := func(text string) func(*launch) { return func(l *launch) { l.flags = text } }
			asked := func(l *launch) { l.launcher = "mpi" }
			c.check(t,
				k.onThreeHosts("a rank exits early", "PROBE").with(flags("-linger=700ms")),
				k.onThreeHosts("MPI in a child", "PROBE").with(flags("-child="+program)),
				k.onThreeHosts("MPI next in a script", `sh -c 'PROBE && sleep 0.3 && `+program+` | grep -q "size=6 sum=15"'`),
				k.onThreeHosts("MPI afterwards", "PROBE").with(flags("-after="+k.library)),
				k.onThreeHosts("MPI beforehand", "PROBE").with(flags("-before="+k.library)),
				k.onThreeHosts("the mpi detector", "env CLUSTERENV_LAUNCHER=mpi PROBE").with(asked),
				k.onThreeHosts("the mpi detector within MPI", "env CLUSTERENV_LAUNCHER=mpi PROBE").with(asked).with(flags("-before="+k.library)),
			)
			if name == "mpich5" {
				c.check(t, k.launch("the mpi detector within the standard ABI", "node9", 2, "-n 2 env CLUSTERENV_LAUNCHER=mpi PROBE").
					with(asked).with(flags("-before="+filepath.Dir(k.library)+"/libmpi_abi.so.1")))
			}
			if strings.HasPrefix(name, "mpich") {
				byPort := func(l *launch) { l.rankVar = "PMI_ID" }
				c.check(t,
					k.onThreeHosts("MPI after PMI_PORT", "-pmi-port PROBE").with(flags("-child="+program)).with(byPort),
					k.onThreeHosts("an early exit with PMI_PORT", "-pmi-port PROBE").with(flags("-linger=700ms")).with(byPort),
				)
			}
		})
	}
}

// TestLongMPIAfterPreemptedDaemon forces the race in the PMIx server by which a rank
// that has finalized is taken for dead, and MPI_Init then hangs.
func TestLongMPIAfterPreemptedDaemon(t *testing.T) {
	lab.Long(t)
	t.Parallel()
	k, c := findMPI(t, "ompi5"), newCluster(t)
	shim, rsh, evidence := filepath.Join(c.Dir(), "preempt.so"), filepath.Join(c.Dir(), "rsh"), filepath.Join(c.Dir(), "preempted")
	cc := exec.Command(lab.Tool(t, "gcc"), "-shared", "-fPIC", fmt.Sprintf("-DEVIDENCE=%q", evidence), "-o", shim, "testdata/preempt.c", "-ldl")
	if out, err := cc.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	script := fmt.Sprintf("#!/bin/bash\nexec %s \"$1\" 'export LD_PRELOAD=%s;' \"${@:2}\"\n", c.Rsh(), shim)
	lab.WriteScript(t, rsh, script)
	c.check(t, k.onThreeHosts("MPI afterwards", "PROBE").under("RSH="+rsh+";").with(func(l *launch) { l.flags = "-after=" + k.library }))
	if _, err := os.Stat(evidence); err != nil {
		t.Errorf("no daemon was held up: %v", err)
	}
}

func TestMPIDetector(t *testing.T) {
	t.Parallel()
	c, k, other := newCluster(t), findMPI(t, "ompi4"), findMPI(t, "mpich4")
	c.check(t,
		k.launch("another launcher's library", "node9", 2, "-n 2 env CLUSTERENV_LAUNCHER=mpi PROBE").with(func(l *launch) {
			l.flags, l.err = "-before="+other.library, "says rank 0 of 1, but OMPI_COMM_WORLD_SIZE is 2"
		}),
		k.onThreeHosts("last resort", "env -u OMPI_COMM_WORLD_RANK -u OMPI_COMM_WORLD_SIZE -u OMPI_COMM_WORLD_LOCAL_RANK -u OMPI_COMM_WORLD_LOCAL_SIZE PROBE").
			with(func(l *launch) { l.rankVar, l.launcher = "PMIX_RANK", "mpi" }),
		other.onThreeHosts("PMI without Hydra's variables", "env -u MPI_LOCALRANKID -u MPI_LOCALNRANKS PROBE"),
	)
}
