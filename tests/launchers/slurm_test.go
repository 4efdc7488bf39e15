package launchers

import (
	"fmt"
	"strings"
	"testing"

	"github.com/clusterenv/sdk/internal/launcher/hostlist"
	"github.com/clusterenv/sdk/internal/testenv/lab"
)

const allocation = "-N3 --ntasks-per-node=2"

func srun(name string, ranks int, command string) launch {
	return launch{name: name, from: "login", ranks: ranks, rankVar: slurm, command: command, launcher: "slurm"}
}

func alone(name, command string) launch {
	return launch{name: name, from: "login", ranks: 1, command: command, launcher: "local"}
}

func (l launch) inBatch() launch {
	l.from, l.command = "login", fmt.Sprintf("sbatch -W %s --wrap '%s'", allocation, l.command)
	return l
}

func TestSlurm(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.StartSlurm(t)
	const ownPIDs = `sh -c 'exec unshare --pid --fork --mount-proc PROBE'`
	const reversed = "srun -N1 -n2 -w node11 PROBE : -N2 -n2 -w node9,node10 PROBE"
	c.check(t,
		srun("one host", 4, "srun -N1 -n4 PROBE"),
		srun("block", 6, "srun -N3 -n6 -m block PROBE"),
		srun("cyclic", 6, "srun -N3 -n6 -m cyclic PROBE"),
		srun("plane", 7, "srun -N3 -n7 -m plane=2 PROBE"),
		srun("arbitrary", 4, "srun -n4 -m arbitrary -w node11,node9,node11,node10 PROBE"),
		srun("arbitrary, one on each", 3, "srun -n3 -m arbitrary -w node11,node9,node10 PROBE"),
		srun("pmi2", 6, "srun -N3 -n6 --mpi=pmi2 PROBE"),
		srun("pmix", 6, "srun -N3 -n6 --mpi=pmix PROBE"),
		srun("the mpi detector", 6, "CLUSTERENV_LAUNCHER=mpi srun -N3 -n6 --mpi=pmix PROBE").with(func(l *launch) { l.launcher = "mpi" }),
		srun("heterogeneous job", 4, reversed),
		srun("heterogeneous step", 4, "salloc "+allocation+" "+reversed),
		srun("heterogeneous step in containers", 4, "salloc "+allocation+" "+strings.ReplaceAll(reversed, "PROBE", ownPIDs)),
		srun("a program under --pty", 2, `script -qec "srun -N1 -n2 --pty PROBE" /dev/null`),
		alone("the shell of --pty", `echo "PROBE; exit" | script -qec "srun -N1 -n2 --pty bash" /dev/null`),
		srun("a cleared environment", 1, "srun -N1 -n1 env -i PROBE").with(func(l *launch) { l.err = "pass them on" }),
		srun("part of an allocation", 4, "salloc "+allocation+" srun -N2 -n4 -w node10,node11 PROBE"),
		srun("two steps", 3, "srun --overlap -n3 --ntasks-per-node=1 PROBE").twice().inBatch(),
		srun("array", 3, "sbatch -W --array=0-1 -N3 --wrap 'srun PROBE'").with(func(l *launch) { l.jobs = []string{"0", "1"} }),
		srun("stale RANK", 6, "RANK=0 WORLD_SIZE=1 LOCAL_RANK=0 MASTER_ADDR=login srun -N3 -n6 PROBE"),
		srun("a wrapper copies the rank", 6, `srun -N3 -n6 bash -c 'export RANK=$SLURM_PROCID WORLD_SIZE=$SLURM_NTASKS; PROBE; true'`),
		alone("batch script", "PROBE").inBatch(),
		alone("salloc", "salloc "+allocation+" PROBE"),
		alone("batch script submitted by a task", `srun -N1 -n2 bash -c '[ $SLURM_PROCID = 0 ] || sbatch -W -n1 --wrap "PROBE"'`),
	)

	t.Run("host lists expand as scontrol has them", func(t *testing.T) {
		for _, text := range []string{"n[08-11],m7", "r[1-2]n[01-02,9]", "a[1-2]b[3-4]c[5-6]", "a[1-2]b[3-5]c[6-7]d[8-9]", "n[1-003],n[9,010-011]"} {
			list, err := hostlist.Parse(text)
			var got strings.Builder
			for host := range list.All() {
				fmt.Fprintln(&got, host)
			}
			if want := c.shell(t, "login", "scontrol show hostnames '"+text+"'"); err != nil || got.String() != want {
				t.Errorf("%s: got %q, %v; want %q", text, &got, err, want)
			}
		}
	})
}

func TestLongSlurmWithMPI(t *testing.T) {
	lab.Long(t)
	t.Parallel()
	c := newCluster(t)
	c.StartSlurm(t)
	for _, name := range []string{"ompi4", "ompi5", "mpich4", "impi"} {
		k := findMPI(t, name)
		one := k.run + " -hosts login -n 1"
		switch name {
		case "ompi4":
			one = k.run + " --mca plm rsh --mca ras ^slurm -n 1"
		case "ompi5":
			one = k.run + " --prtemca plm ssh --prtemca ras ^slurm -n 1"
		}
		c.check(t, srun("srun inside "+name, 6, "salloc "+allocation+" "+one+" srun --mpi=pmi2 PROBE"))
		if k.rankVar == hydra { // let it start its proxies by srun
			k.run, _, _ = strings.Cut(k.run, " ")
		}
		c.check(t, k.launch(name+" inside sbatch", "", 6, "-n 6 PROBE").inBatch())
	}
}

func TestLongTorchrun(t *testing.T) {
	lab.Long(t)
	t.Parallel()
	torchrun := lab.Peer(t, "py") + "/bin/torchrun --no-python "
	c := newCluster(t)
	c.StartSlurm(t)
	elastic := torchrun + "--nnodes 2 --nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint node9:29400 --rdzv-id job "
	worker := func(name, from string, ranks int, command string) launch {
		return launch{name: name, from: from, ranks: ranks, rankVar: plain, command: command, launcher: "torchrun"}
	}
	c.check(t,
		worker("one host", "node9", 3, torchrun+"--standalone --nproc-per-node 3 PROBE"),
		worker("virtual local ranks", "login", 4, "srun -N2 "+elastic+"--virtual-local-rank PROBE"),
		worker("inside srun, with restarts allowed", "login", 4, "srun -N2 "+elastic+"--max-restarts 2 PROBE"),
		worker("inside mpirun", "node9", 4, findMPI(t, "ompi4").run+" -H node9,node10 -n 2 "+elastic+"PROBE"),
		srun("around srun", 6, torchrun+"srun -N3 -n6 PROBE"),
	)
}

func TestLongPlainVariables(t *testing.T) {
	lab.Long(t)
	t.Parallel()
	byHand := func(name, vars, program string) launch {
		return launch{name: name, from: "login", ranks: 4, rankVar: plain, launcher: "env", command: `i=0
			for host in node11 node9 node11 node10; do $RSH $host "RANK=$i WORLD_SIZE=4 ` + vars + " " + program + `" & i=$((i+1)); done; wait`}
	}
	newCluster(t).check(t,
		byHand("by name", "MASTER_ADDR=node11 MASTER_PORT=29500", "PROBE"),
		byHand("IPv6 with a port", "MASTER_ADDR=[fd77::11]:2222", "PROBE").with(func(l *launch) { l.port = 2222 }),
		byHand("NCCL_COMM_ID", "NCCL_COMM_ID=node11:2222", "PROBE"),
		byHand("one name of three hosts", "MASTER_ADDR=node11", sameHostname),
		byHand("localhost in the master pod", "KUBERNETES_SERVICE_HOST=k PYTHONUNBUFFERED=0 MASTER_PORT=23456 "+
			"MASTER_ADDR=$([ $i = 0 ] && echo localhost || echo node11)", "PROBE"),
		byHand("a wrong size", "MASTER_ADDR=node11 WORLD_SIZE=$((i == 3 ? 5 : 4))", "PROBE").with(func(l *launch) { l.err = "5" }),
		byHand("a name that resolves late", "MASTER_ADDR=node11-late", "PROBE").under("(sleep 0.5; echo 10.77.0.11 node11-late >>/etc/hosts) &"),
		alone("no launcher", "PROBE"),
	)
}
