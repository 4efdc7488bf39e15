package proc

import (
	"bufio"
	"crypto/rand"
	"fmt"
	"io"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/clusterenv/sdk/internal/sys"
)

// jobVars name a scheduler's job. They are in sorted order.
var jobVars = []string{"FLUX_JOB_ID", "LSB_JOBID", "PBS_JOBID", "SLURM_JOB_ID"}

// guardScript prints the signals that it gets, and reads changes to the list of
// the ranks' process groups. If its input ends before it is told to exit, the
// launcher was killed. It then kills those groups, and the processes that left
// them by the rule of Guard.Descendants: $1 is the tag, $2 the launcher and its
// ancestors, $3 a pattern for jobVars, and $4 their entries. It looks again in
// case a process had just forked.
const guardScript = `trap '' ALRM TSTP XCPU PIPE
for name in HUP INT QUIT TERM USR1 USR2; do trap "echo $name; signalled=1" $name; done
echo ready
groups=' '
while signalled= verb=; read -r verb group || [ "$signalled" ]; do
	case $verb in
	watch) groups="$groups-$group " ;;
	forget) groups="${groups%% -$group *} ${groups#* -$group }" ;;
	exit) exit ;;
	esac
done
trap '' HUP INT QUIT TERM USR1 USR2
tag=$1 above=$2 names=$3 job=$4
kill -s KILL -- $groups
for attempt in 1 2 3 4 5 6 7 8; do
	found=
	files=$(grep -lsF -e "$tag" /proc/[0-9]*/environ)
	for file in $files; do
		pid=${file#/proc/} && pid=${pid%/environ} && origin=$pid
		while case $files in */$origin/*) read -r stat <"/proc/$origin/stat" ;; *) false ;; esac; do
			set -- ${stat##*) } && origin=$2
		done
		case " $above $groups" in *[\ -]$origin\ *) ;; *) continue ;; esac
		[ "$(tr '\0' '\n' <"$file" | grep -E "^($names)=" | sort)" = "$job" ] && kill -s KILL "$pid" && found=1
	done
	[ "$found" ] || break
done
`

// A Guard keeps track of what a launcher's ranks start, and has a process that
// outlives a killed launcher just long enough to kill all that. The process is
// a shell because the launcher may be any program, which cannot be run a second
// time in another role.
type Guard struct {
	// Tag is the variable that ranks must have, for their descendants to be found.
	// Its name is unique, so that those of a nested launch carry both.
	Tag string
	// Signals carries the signals that the guard's process gets. It has a session
	// of its own, so one that the launcher gets too was sent to every process of
	// the job, as Slurm does.
	Signals <-chan syscall.Signal

	job   []string  // the entries of jobVars
	cmd   *exec.Cmd // nil if there is no shell
	input io.WriteCloser
	done  chan struct{}
}

// StartGuard starts the guard of ranks whose environment is env.
func StartGuard(env []string) *Guard {
	signals := make(chan syscall.Signal, 16)
	g := &Guard{Tag: "CLUSTERENV_GUARD_" + rand.Text() + "=1", Signals: signals, job: jobOf(env), done: make(chan struct{})}
	above := strings.Trim(fmt.Sprint(adopters(new(table).ancestry())), "[]")
	// The command line has nothing that pkill -f would share with the launcher's, since
	// a signal to both is taken for one to every process.
	cmd := exec.Command("/bin/sh", "-c", `eval "$GUARD"`, "guard", g.Tag, above, strings.Join(jobVars, "|"), strings.Join(g.job, "\n"))
	cmd.Dir = "/"
	// Without an outer guard's tag, it survives that guard to do its own work.
	cmd.Env = []string{"PATH=/usr/bin:/bin:/run/current-system/sw/bin", "LC_ALL=C", "GUARD=" + guardScript}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	input, err := cmd.StdinPipe()
	if err != nil {
		return g
	}
	output, err := cmd.StdoutPipe()
	if err != nil || cmd.Start() != nil {
		input.Close()
		return g
	}
	lines := bufio.NewScanner(output)
	lines.Scan() // its traps are set
	go func() {
		defer close(g.done)
		for lines.Scan() {
			select {
			case signals <- unix.SignalNum("SIG" + lines.Text()):
			default:
			}
		}
	}()
	g.cmd, g.input = cmd, input
	return g
}

func jobOf(env []string) (entries []string) {
	for _, name := range jobVars {
		if value, set := sys.LookupEnv(env, name); set {
			entries = append(entries, name+"="+value)
		}
	}
	return entries
}

// Watch adds a rank's process group to those that die with the launcher.
func (g *Guard) Watch(group int) { g.send("watch " + strconv.Itoa(group)) }

// Forget undoes Watch. Call it before the group's number can be reused.
func (g *Guard) Forget(group int) { g.send("forget " + strconv.Itoa(group)) }

func (g *Guard) send(line string) {
	if g.cmd != nil {
		fmt.Fprintln(g.input, line)
	}
}

// Close ends the guard's process, which kills nothing.
func (g *Guard) Close() {
	if g.cmd != nil {
		g.send("exit")
		g.input.Close()
		_ = g.cmd.Process.Signal(syscall.SIGCONT)
		<-g.done
		_ = g.cmd.Wait()
	}
}

// Leaders is Descendants without the orphans, which take most of its time.
func Leaders(sessions []int) (roots map[int][]*Process, ok bool) {
	var t table
	if t.ancestry() == nil {
		return nil, false
	}
	return t.leaders(sessions), true
}

func (t *table) leaders(sessions []int) map[int][]*Process {
	roots := map[int][]*Process{}
	for _, session := range sessions {
		if leader := t.process(session); leader != nil && leader.session == session {
			roots[session] = []*Process{t.grow(leader)}
		}
	}
	return roots
}

// Descendants returns the roots of the trees of live processes that come from
// the given ranks, each of which leads or led a session. They are listed by
// session, and under 0 if they are orphans that left it. ok is false where
// there is no /proc.
//
// Such an orphan has the tag. So has a job that a rank submitted to a scheduler,
// but that has a daemon for its parent, or else another job's id.
func (g *Guard) Descendants(sessions []int) (roots map[int][]*Process, ok bool) {
	var t table
	ancestry := t.ancestry()
	if ancestry == nil {
		return nil, false
	}
	roots = t.leaders(sessions)
	for _, adopter := range adopters(ancestry) {
		for _, p := range t.childrenOf(adopter) {
			switch inSession := slices.Contains(sessions, p.session); {
			case inSession && p.PID != p.session:
				roots[p.session] = append(roots[p.session], t.grow(p))
			case !inSession && p.started >= ancestry[0].started && g.tagged(p):
				roots[0] = append(roots[0], t.grow(p))
			}
		}
	}
	return roots, true
}

func (g *Guard) tagged(p *Process) bool {
	env := strings.Split(p.Read("environ"), "\x00")
	return slices.Contains(env, g.Tag) && slices.Equal(jobOf(env), g.job)
}
