// Package membership tests, under real launchers, that a job's ranks prove
// membership with no setting and that another user cannot.
package membership

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/clusterenv/sdk/internal/testenv/lab"
)

// The scripts' prelude. A rank behind $NOHOME has no home, and so no key file.
const prelude = `
NOHOME='env HOME=/proc/nohome'
OMPI='--allow-run-as-root --bind-to none --oversubscribe -H node9:2,node10:2 -n 4'
HYDRA='-hosts node9,node10 -ppn 2 -n 4'
ompi4="mpirun.openmpi --mca plm_rsh_agent $RSH $OMPI"
ompi5="$OMPI5/bin/mpirun --prtemca plm_ssh_agent $RSH $OMPI"
mpich4="mpiexec.mpich -launcher ssh -launcher-exec $RSH $HYDRA"
mpich5="$MPICH5/bin/mpiexec -launcher ssh -launcher-exec $RSH $HYDRA"
impi="$IMPI/bin/mpiexec -bootstrap ssh -bootstrap-exec $RSH $HYDRA"
srun='srun -N2 -n4 --overlap'
# on_both COMMAND runs it on node9 with I=0 and on node10 with I=1.
on_both() {
	$RSH node9 "cd $PWD; I=0; $1" & local first=$!
	$RSH node10 "cd $PWD; I=1; $1"; local status=$?
	wait $first && return $status
}
BY_HAND='RANK=$I WORLD_SIZE=2 MASTER_ADDR=node9 CLUSTERENV_JOB_ID=$PWD'
`

type cluster struct {
	*lab.Lab
	env []string
}

func newCluster(t *testing.T) *cluster {
	c := &cluster{Lab: lab.Start(t, 2)}
	c.StartSlurm(t)
	lab.Tool(t, "mpirun.openmpi")
	lab.Tool(t, "mpiexec.mpich")
	// The stranger must be able to reach the program and the working directory.
	program, err := os.ReadFile(lab.Build(t, "./testdata/rank"))
	if err != nil {
		t.Fatal(err)
	}
	lab.WriteScript(t, filepath.Join(c.Dir(), "rank"), string(program))
	if err := os.Chmod(filepath.Dir(c.Dir()), 0o755); err != nil {
		t.Fatal(err)
	}
	c.env = []string{
		"RSH=" + c.Rsh(), "PROGRAM=" + filepath.Join(c.Dir(), "rank"), "CLUSTERENV=" + lab.Build(t, "github.com/clusterenv/sdk/cmd/clusterenv"),
		"OMPI5=" + lab.Peer(t, "ompi5"), "MPICH5=" + lab.Peer(t, "mpich5"), "IMPI=" + lab.Peer(t, "impi"),
	}
	return c
}

// run runs a script on host, in a directory of the test's own.
func (c *cluster) run(t *testing.T, host, script string) (string, error) {
	ctx, cancel := context.WithTimeout(t.Context(), 90*time.Second)
	defer cancel()
	dir := strings.Map(func(r rune) rune {
		if r < 'a' && (r < '0' || r > '9') {
			return '_'
		}
		return r
	}, t.Name())
	cmd := c.Command(ctx, host, "bash", "-c", fmt.Sprintf("%s\nmkdir -p %s && cd %[2]s\n%s", prelude, dir, script))
	cmd.Env = append(cmd.Env, c.env...)
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func wantJoined(t *testing.T, ranks int, out string, err error) {
	t.Helper()
	if got := strings.Count(out, "has the weights"); got != ranks || err != nil {
		t.Errorf("%d of %d ranks joined: %v\n%s", got, ranks, err, out)
	}
}

func TestLongMembership(t *testing.T) {
	lab.Long(t)
	c := newCluster(t)
	t.Run("no setting", func(t *testing.T) { testNoSetting(t, c) })
	t.Run("stranger", func(t *testing.T) { testStranger(t, c) })
	t.Run("no proof", func(t *testing.T) { testNoProof(t, c) })
}

// hideMUNGE runs a rank as a container would that lacks munged's socket.
const hideMUNGE = `unshare --mount sh -c 'mount -t tmpfs tmpfs $LAB_DIR/local && exec $PROGRAM'`

func testNoSetting(t *testing.T, c *cluster) {
	jobs := map[string]string{
		"one host":             `$NOHOME $CLUSTERENV run -n 4 -- $PROGRAM`,
		"slurm":                `$srun $NOHOME $PROGRAM`,
		"slurm without munge":  `$srun ` + hideMUNGE,
		"by hand in slurm":     `$srun $NOHOME sh -c 'RANK=$SLURM_PROCID WORLD_SIZE=4 MASTER_ADDR=node9 CLUSTERENV_LAUNCHER=env $PROGRAM'`,
		"run in mpich":         `${mpich4/-ppn 2 -n 4/-ppn 1 -n 2} $NOHOME $CLUSTERENV run -n 2 -- $PROGRAM`,
		"pmi port":             `$mpich4 -pmi-port $PROGRAM`,
		"mpi detector":         `$mpich4 $NOHOME CLUSTERENV_LAUNCHER=mpi $PROGRAM`,
		"ompi5 second process": `$ompi5 $NOHOME sh -c "$CLUSTERENV detect >/dev/null && $PROGRAM"`,
		"mpich second process": `$mpich4 $NOHOME sh -c "$CLUSTERENV detect >/dev/null && $PROGRAM"`,
	}
	for _, mpi := range []string{"ompi4", "ompi5", "mpich4", "mpich5", "impi"} {
		jobs[mpi] = "$" + mpi + " $NOHOME $PROGRAM"
	}
	for _, mpi := range []string{"ompi5", "mpich4"} {
		jobs[mpi+" with exec"] = "$" + mpi + " $NOHOME $CLUSTERENV exec -- $PROGRAM"
	}
	for name, script := range jobs {
		t.Run(name, func(t *testing.T) {
			out, err := c.run(t, "login", script)
			wantJoined(t, 4, out, err)
		})
	}
	const sageMaker = `on_both "SM_HOSTS='[\"node9\",\"node10\"]' SM_CURRENT_HOST=\$(hostname) TRAINING_JOB_NAME=\$PWD $NOHOME `
	for name, script := range map[string]string{
		"by hand on skypilot": `on_both "$BY_HAND SKYPILOT_NODE_IPS=node9,node10 CLUSTERENV_LAUNCHER=env $NOHOME $PROGRAM"`,
		"one rank in a slurm step": `rank="$BY_HAND CLUSTERENV_LAUNCHER=env $PROGRAM"
			srun -N1 -n1 -w node10 --overlap sh -c "I=1; $rank" & $RSH node9 "cd $PWD; I=0; $rank" && wait $!`,
		"sagemaker":           sageMaker + `$PROGRAM"`,
		"sagemaker with exec": sageMaker + `$CLUSTERENV exec -- env -u SM_HOSTS -u SM_CURRENT_HOST $PROGRAM"`,
	} {
		t.Run(name, func(t *testing.T) {
			out, err := c.run(t, "login", script)
			wantJoined(t, 2, out, err)
		})
	}
}

// testStranger has another user, who knows all that is public, try to take the place of a late rank.
func testStranger(t *testing.T, c *cluster) {
	for name, job := range map[string]struct {
		script, host string
		ranks        int
		refusal      string
	}{
		"one host":  {`$RSH node9 "cd $PWD; $CLUSTERENV run -n 2 -- $PROGRAM late"`, "node9", 2, "another user"},
		"slurm":     {`$srun $PROGRAM late`, "node10", 4, "another user"},
		"ompi4":     {`$ompi4 $PROGRAM late`, "node10", 4, "the launcher's key"},
		"ompi5":     {`$ompi5 $PROGRAM late`, "node10", 4, "the launcher's key"},
		"mpich":     {`$mpich4 $PROGRAM late`, "node10", 4, "the launcher's key"},
		"by hand":   {`on_both "$BY_HAND $PROGRAM late"`, "node10", 2, "different ~/.clusterenv/key"},
		"sagemaker": {`on_both "SM_HOSTS='[\"node9\",\"node10\"]' SM_CURRENT_HOST=\$(hostname) $PROGRAM late"`, "login", 2, "among the platform's peers"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			out, err := c.run(t, "login", `(`+job.script+`) & job=$!
				until [ -e public ]; do kill -0 $job || exit; sleep 0.05; done
				install -d -o 65534 other
				$RSH `+job.host+` "cd $PWD; setpriv --reuid 65534 --regid 65534 --clear-groups env HOME=$PWD/other CLUSTERENV_TIMEOUT=2s $PROGRAM stranger"
				echo "the stranger ended with $?"
				touch loaded; wait $job`)
			wantJoined(t, job.ranks, out, err)
			if !strings.Contains(out, "the stranger ended with 1") || !strings.Contains(out, job.refusal) {
				t.Errorf("want the stranger refused with %q:\n%s", job.refusal, out)
			}
		})
	}
}

func testNoProof(t *testing.T, c *cluster) {
	for name, job := range map[string]struct{ script, cause string }{
		"no home":             {`on_both "$BY_HAND $NOHOME $PROGRAM"`, "/proc/nohome"},
		"no munge or home":    {`$srun $NOHOME ` + hideMUNGE, "/proc/nohome"},
		"unnamed pods":        {`on_both "$BY_HAND HOME=$PWD KUBERNETES_SERVICE_HOST=api $PROGRAM"`, "share no key"},
		"separate homes":      {`mkdir 0 1; on_both "$BY_HAND HOME=$PWD/\$I CLUSTERENV_TIMEOUT=5s $PROGRAM"`, "copy one such file to every host"},
		"secret on some host": {`$RSH node9 "CLUSTERENV_SECRET=exported-only $ompi4 $PROGRAM"`, "only with -x"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			out, err := c.run(t, "login", job.script)
			if err == nil || strings.Contains(out, "has the weights") || !strings.Contains(out, "CLUSTERENV_SECRET") || !strings.Contains(out, job.cause) {
				t.Errorf("want an error that names CLUSTERENV_SECRET and %q; got %v\n%s", job.cause, err, out)
			}
		})
	}
}
