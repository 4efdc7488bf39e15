package launchers

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/clusterenv/sdk/internal/testenv/lab"
)

// A script is a shell command on the login host, with the words that it must print, in any order.
type script struct{ name, command, want string }

func (c *cluster) run(t *testing.T, scripts ...script) {
	for _, s := range scripts {
		t.Run(s.name, func(t *testing.T) {
			out := c.shell(t, "login", "{ "+s.command+"\n} 2>errors")
			if got := strings.Join(slices.Sorted(strings.FieldsSeq(out)), " "); got != s.want {
				t.Errorf("got %q, want %q\n%s", got, s.want, c.shell(t, "login", "cat errors"))
			}
		})
	}
}

func (c *cluster) write(t *testing.T, name, text string) {
	lab.WriteScript(t, filepath.Join(c.Dir(), name), "#!/bin/bash\n"+text+"\n")
}

// TestLongSites covers what exec and env hand on. Its parts change the hosts, and so run in order.
func TestLongSites(t *testing.T) {
	lab.Long(t)
	t.Parallel()
	c, ompi4, ompi5, mpich := newCluster(t), findMPI(t, "ompi4"), findMPI(t, "ompi5"), findMPI(t, "mpich4")
	c.withCommand(t)
	c.StartSlurm(t)

	t.Run("the next job", func(t *testing.T) {
		c.write(t, "show", `echo $RANK/$WORLD_SIZE@$MASTER_ADDR,gpu=$JAX_LOCAL_DEVICE_IDS,id=$CLUSTERENV_JOB_ID,nodes=$PET_NNODES`)
		c.write(t, "submit", `[ $RANK != 0 ] || { sbatch -Q -W -o next.out "$@"; cat next.out; }`)
		c.run(t,
			script{"on other nodes", `srun -w node9,node10 -n2 -N2 $CLUSTERENV exec --coordinator node9 --job-id first --num-nodes 2 -- ` +
				`./submit -w node10,node11 -N2 -n2 --wrap 'srun $CLUSTERENV exec ./show'`, "0/2@node10,gpu=,id=,nodes=2 1/2@node10,gpu=,id=,nodes=2"},
			script{"with other devices", `srun -w node9 -n2 $CLUSTERENV exec -- ./submit -w node10 -n2 --wrap 'CUDA_VISIBLE_DEVICES=0,1 srun $CLUSTERENV exec ./show'`,
				"0/2@node10,gpu=0,id=,nodes= 1/2@node10,gpu=1,id=,nodes="},
			script{"with the same flag again", `srun -w node10 -n1 $CLUSTERENV exec --coordinator node9-v4 -- ./submit -w node9 -n1 --wrap 'srun $CLUSTERENV exec --coordinator node9-v4 ./show'`,
				"0/1@node9-v4,gpu=,id=,nodes="},
			script{"with no srun", `srun -w node9,node10 -n2 -N2 $CLUSTERENV exec -- ./submit -w node11 -n1 --wrap '$CLUSTERENV exec ./show'`, "0/1@127.0.0.1,gpu=,id=,nodes=1"},
		)
	})

	t.Run("no world of one for each rank", func(t *testing.T) {
		c.write(t, "rank", `echo ${RANK:-none}`)
		c.run(t,
			script{"env before srun", `salloc -Q -N2 bash -c 'eval "$($CLUSTERENV env 2>said)"; srun ./rank'; grep -c 'exec -- COMMAND' said`, "1 none none"},
			script{"exec before srun", `$CLUSTERENV exec -- srun -N2 ./rank`, "none none"},
			script{"a cleared environment under run", `$CLUSTERENV run -n 2 env -i $CLUSTERENV exec ./rank || echo failed`, "failed"},
		)
	})

	t.Run("threads", func(t *testing.T) {
		if status, _ := os.ReadFile("/proc/self/status"); !strings.Contains(string(status), "Cpus_allowed_list:\t0-") {
			t.Skip("needs CPUs 0 and 1")
		}
		two := "taskset -c 0,1 " + mpich.run + " -hosts login -n 2 "
		c.run(t,
			script{"ranks share the CPUs", two + "$CLUSTERENV exec printenv OMP_NUM_THREADS", "1 1"},
			script{"the user's number stands", "OMP_NUM_THREADS=5 " + two + "$CLUSTERENV exec printenv OMP_NUM_THREADS", "5 5"},
		)
	})

	// Each host's name means loopback on that host, and only ib0 joins node9 and node10.
	t.Run("a second network", func(t *testing.T) {
		c.write(t, "show", `echo $MASTER_ADDR,$GLOO_SOCKET_IFNAME`)
		c.shell(t, "login", `set -e
			$RSH node9 "ip link add ib0 type veth peer name ib0 netns $($RSH node10 'sleep 5 >&- 2>&- & echo $!')"
			for n in 9 10; do
				{ echo 127.0.1.1 node$n; grep -v " node$n " /etc/hosts; } >hosts$n
				$RSH node$n "ip addr add 10.88.0.$n/24 dev ib0; ip link set ib0 up; mount -n --bind $PWD/hosts$n /etc/hosts"
			done`)
		c.run(t, script{"the way to the coordinator", `srun -w node9,node10 -N2 $CLUSTERENV exec ./show`, "node9,eth0 node9,eth0"})

		c.shell(t, "login", `for n in 9 10; do $RSH node$n "ip route add unreachable 10.77.0.$((19 - n)); ip -6 route add unreachable fd77::$((19 - n))"; done`)
		const both, show = "10.88.0.9,ib0 10.88.0.9,ib0", " $CLUSTERENV exec --timeout 30s --ifname ib0 --coordinator 10.88.0.9 ./show"
		c.run(t,
			script{"Open MPI 4", ompi4.run + " --mca routed direct --mca plm_rsh_no_tree_spawn 1 -H node9,node10 -n 2" + show, both},
			script{"Open MPI 5", ompi5.run + " -H node9,node10 -n 2" + show, both},
			script{"MPICH, by the interface alone", mpich.run + " -hosts node9,node10 -n 2 $CLUSTERENV exec --ifname ib0 ./show", both},
			script{"Slurm's arbitrary layout", "srun -n2 -m arbitrary -w node9,node10" + show, both},
		)
	})

	t.Run("node names that do not resolve", func(t *testing.T) {
		c.write(t, "alias", `grep -v node /etc/hosts >hosts.$SLURM_PROCID
			exec unshare --mount sh -c 'mount -n --bind hosts.$SLURM_PROCID /etc/hosts; exec $CLUSTERENV exec printenv MASTER_ADDR'`)
		c.shell(t, "login", "scontrol update NodeName=node10 NodeAddr=10.77.0.10")
		c.run(t,
			script{"one node", "srun -w node10 -n2 ./alias", "127.0.0.1 127.0.0.1"},
			script{"two nodes", "srun -w node10,node11 -N2 ./alias", "10.77.0.10 10.77.0.10"},
		)
	})
}
