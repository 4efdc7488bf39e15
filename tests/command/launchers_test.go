package command_test

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/clusterenv/sdk/internal/testenv/lab"
)

// testLaunchers runs env, exec and run under real launchers on three hosts.
func (s shell) testLaunchers(t *testing.T) {
	l := lab.Start(t, 3)
	l.StartSlurm(t)
	launch := func(t *testing.T, script string) *exec.Cmd {
		return l.Command(bounded(t), "node9", "bash", "-c", script)
	}
	script := func(name, text string) {
		lab.WriteScript(t, filepath.Join(l.Dir(), name), "#!/bin/bash\nPATH="+filepath.Dir(s.binary)+":$PATH\n"+text+"\n")
	}
	script("place", `echo $(hostname) $RANK/$WORLD_SIZE $LOCAL_RANK/$LOCAL_WORLD_SIZE $NODE_RANK`)
	script("uneven", `exec clusterenv run -n $([ $(hostname) = node10 ] && echo 2 || echo 1) "$@"`)
	script("joins", `clusterenv bench --json allreduce 4096 | grep -o '"ranks": *[0-9]*' | tr -dc '0-9\n'`)
	script("evals", `vars=$(clusterenv env) && eval "$vars" && "$@"`)
	// Rank 2 fails once all are up. The others take a while to stop, and must be let.
	script("crash", `trap 'sleep 0.5; touch stopped$RANK; exit 1' TERM; touch up$RANK
		until [ $RANK = 2 -a -e up0 -a -e up1 -a -e up3 ]; do sleep 0.05; done; exit 7`)
	ompi5, impi := lab.Peer(t, "ompi5"), lab.Peer(t, "impi")
	for name, compiler := range map[string][]string{
		"sum.openmpi": {lab.Tool(t, "mpicc.openmpi")},
		"sum.mpich":   {lab.Tool(t, "mpicc.mpich")},
		"sum.ompi5":   {lab.Tool(t, "cc"), "-I" + ompi5 + "/include", "-L" + ompi5 + "/lib", "-Wl,-rpath," + ompi5 + "/lib", "-lmpi"},
	} {
		compile := exec.Command(compiler[0], append([]string{"-o", filepath.Join(l.Dir(), name), "testdata/mpisum.c"}, compiler[1:]...)...)
		if out, err := compile.CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, out)
		}
	}

	sum := prints("mpi 0/3 env 0/3", "mpi 1/3 env 1/3", "mpi 2/3 env 2/3")
	const hosts = " node9,node10,node11 -n 3"
	for _, launcher := range []struct{ name, command, mpiProgram string }{
		{"ompi4", "mpirun.openmpi --allow-run-as-root --bind-to none --mca plm_rsh_agent " + l.Rsh() + " -H" + hosts, "./sum.openmpi"},
		{"ompi5", ompi5 + "/bin/mpirun --allow-run-as-root --bind-to none --prtemca plm_ssh_agent " + l.Rsh() + " -H" + hosts, "./sum.ompi5"},
		{"mpich4", "mpiexec.mpich -launcher ssh -launcher-exec " + l.Rsh() + " -hosts" + hosts, ""},
		{"impi", impi + "/bin/mpiexec -bootstrap ssh -bootstrap-exec " + l.Rsh() + " -ppn 1 -hosts" + hosts, ""},
		{"srun", "srun -N3", ""},
	} {
		three := prints("node10 1/3 0/1 1", "node11 2/3 0/1 2", "node9 0/3 0/1 0")
		for _, tt := range []struct {
			name, command string
			want          outcome
		}{
			{"exec", "CLUSTERENV exec ./place", three},
			{"exec a Go rank", "CLUSTERENV exec ./joins", prints("3")},
			{"exec an MPI rank", "CLUSTERENV exec MPI_PROGRAM", sum},
			{"env, then a Go rank", "./evals ./joins", prints("3")},
			{"run", "./uneven ./place", prints("node10 1/4 0/2 1", "node10 2/4 1/2 1", "node11 3/4 0/1 2", "node9 0/4 0/1 0")},
			{"run Go ranks", "./uneven ./joins", prints("4")},
			{"run one MPI rank", "CLUSTERENV run -n 1 MPI_PROGRAM", sum},
			// The status is the launcher's, and Intel's varies by itself.
			{"run a rank that fails", "./uneven ./crash >&2 || echo failed; ls stopped?; rm up? stopped?", outcome{
				stdout: []string{"failed", "stopped0", "stopped1", "stopped3"}, stderr: "rank 2 on node10 exited with status 7",
			}},
		} {
			if launcher.mpiProgram == "" && strings.Contains(tt.command, "MPI_PROGRAM") {
				continue
			}
			t.Run(launcher.name+"/"+tt.name, func(t *testing.T) {
				words := strings.NewReplacer("CLUSTERENV", s.binary, "MPI_PROGRAM", launcher.mpiProgram)
				tt.want.check(t, launch(t, launcher.command+" "+words.Replace(tt.command)))
			})
		}
	}

	// On one host, because across several MPICH 4's MPI_Finalize sometimes hangs by itself.
	for _, launcher := range []string{"mpiexec.mpich -n 3", "srun --mpi=pmi2 -N1 -n3"} {
		t.Run("an MPICH rank/"+launcher, func(t *testing.T) {
			sum.check(t, launch(t, launcher+" "+s.binary+" run -n 1 ./sum.mpich"))
			for range 5 { // exec races with whatever finalizes PMI for the rank
				sum.check(t, launch(t, launcher+" "+s.binary+" exec ./sum.mpich"))
			}
		})
	}

	// These platforms do not install here, so their variables are as documented. NODE is 0 or 1.
	for name, variables := range map[string]string{
		"SkyPilot":        `SKYPILOT_NODE_RANK=$NODE SKYPILOT_NUM_NODES=2 SKYPILOT_NODE_IPS=$'10.77.0.9\n10.77.0.10'`,
		"SageMaker":       `SM_HOSTS='["node9","node10"]' SM_CURRENT_HOST=$(hostname)`,
		"LeaderWorkerSet": `LWS_WORKER_INDEX=$NODE LWS_GROUP_SIZE=2 LWS_LEADER_ADDRESS=node9`,
		"Kubeflow":        `PET_NNODES=2 PET_NODE_RANK=$NODE PET_NPROC_PER_NODE=8 RANK=$NODE WORLD_SIZE=16 MASTER_ADDR=node9 MASTER_PORT=23456`,
	} {
		t.Run(name, func(t *testing.T) {
			script("pod", "NODE=$1; export "+variables+"; exec ./uneven sh -c './place; ./joins'")
			prints("3", "node10 1/3 0/2 1", "node10 2/3 1/2 1", "node9 0/3 0/1 0").check(t,
				launch(t, l.Rsh()+` node10 "cd $PWD; ./pod 1" & ./pod 0 && wait $!`))
		})
	}

	// Nothing above the launchers stops this job: they have only each other.
	t.Run("a launcher is killed", func(t *testing.T) {
		script("node", `export RANK=$1 WORLD_SIZE=2 MASTER_ADDR=node9
			exec clusterenv run -n 1 sh -c 'touch live$RANK; if [ $RANK = 1 ]; then until [ -e live0 ]; do sleep 0.05; done; kill -KILL $PPID; fi; sleep 600'`)
		fails(1, "(lost): node10 (node 1, with rank 1) was lost").check(t, launch(t, l.Rsh()+` node10 "$PWD/node 1" & ./node 0`))
	})
}
