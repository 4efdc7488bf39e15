package main

import (
	"errors"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/clusterenv/sdk/clusterenv"
	"github.com/clusterenv/sdk/internal/cli/doctor"
	"github.com/clusterenv/sdk/internal/launcher/process"
	"github.com/clusterenv/sdk/launch"
)

// runFlags holds the flags of run that are not fields of the job as they are.
type runFlags struct {
	job      launch.Job
	ranks    rankCount
	nodeRank int
	report   string
}

func newRunCommand() *cobra.Command {
	var f runFlags
	cmd := &cobra.Command{
		Use:   "run -n N [flags] -- COMMAND [ARG...]",
		Short: "Start N ranks of a command on this node, and supervise them",
		Long: `Start N ranks of COMMAND on this node, each with the variables that env prints.
Under a launcher that starts one process on each node, the nodes form one world,
and N may differ between them. With no launcher, give every node the same
--num-nodes and --coordinator.

A failure stops the job on every node. Each prints the first cause, and exits with
its status. A signal to any node reaches all ranks once; a second Ctrl-C kills
them. Nothing that they started outlives this command, even if it is killed.`,
		Example: `  clusterenv run -n 4 -- python train.py
  clusterenv run -n 4 --tag --hang-timeout 10m -- python train.py
  clusterenv run -n gpu --num-nodes 2 --coordinator node0 -- python train.py
  srun --nodes 9 --ntasks-per-node 1 --no-kill --kill-on-bad-exit=0 --wait=0 \
      clusterenv run -n gpu --spares 1 --max-restarts 3 --check -- python train.py`,
	}
	takeCommandLine(cmd)
	addTuneFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := f.complete(cmd, args); err != nil {
			return err
		}
		report := newReport(f.report)
		f.job.Observe = report.observe
		return report.finish(cmd.Context(), f.run(cmd, report))
	}

	flags, job := cmd.Flags(), &f.job
	flags.VarP(&f.ranks, "ranks", "n", `how many ranks to start here, or "gpu" for one for each GPU`)
	flags.IntVar(&f.nodeRank, "node-rank", 0, "with no launcher, this node's `INDEX` (default: the coordinator's node is 0, the others follow)")
	flags.IntVar(&job.MaxRestarts, "max-restarts", 0, "after a failure start all ranks again, up to `N` times (default: one for each spare)")
	flags.IntVar(&job.Spares, "spares", 0, "the last `N` nodes wait to replace one that is lost or fails its check")
	flags.Bool("check", false, "run doctor --node on each node before each attempt")
	flags.DurationVar(&job.HangTimeout, "hang-timeout", 0, "the job has hung when no rank has written output for this long")
	flags.BoolVar(&job.KeepGoing, "keep-going", false, "a rank's failure does not stop the others, for programs that shrink")
	flags.DurationVar(&job.Grace, "grace", 10*time.Second, "the time between SIGTERM and SIGKILL when the job is stopped")
	flags.DurationVar(&job.Linger, "linger", 0,
		"how long to wait for processes that the ranks leave behind; 0s stops them and succeeds (default: while they work, up to 10m)")
	flags.BoolVar(&job.TagOutput, "tag", false, "put the rank in front of each line of output")
	flags.StringVar(&job.LogDir, "log-dir", "", "also keep each rank's output, in `DIR`/attempt_A/rank_R.stdout and .stderr")
	flags.StringVar(&f.report, "report", "", "write the job's outcome to `FILE`, as JSON")
	flags.BoolVar(&job.MPISingletons, "mpi-singletons", false, "let each rank of an MPI program be an MPI world of one")
	flags.Func("bind", "with `numa`, keep each rank on the cores next to its GPU (default none)", func(text string) error {
		if job.BindNUMA = text == "numa"; !job.BindNUMA && text != "none" {
			return errors.New("want numa or none")
		}
		return nil
	})
	flags.Func("stdin", "the `RANK` that reads the standard input, or all (default: each node's first)", f.setStdin)
	cobra.CheckErr(cmd.MarkFlagRequired("ranks"))
	return cmd
}

func (f *runFlags) setStdin(text string) error {
	reader, err := strconv.Atoi(text)
	if text != "all" && (err != nil || reader < 0) {
		return errors.New("want a rank, or all")
	}
	f.job.Prepare = func(rank clusterenv.ClusterInfo, cmd *exec.Cmd) error {
		if reader >= rank.WorldSize {
			return errors.New("--stdin " + text + " names no rank; the last is " + strconv.Itoa(rank.WorldSize-1))
		}
		if cmd.Stdin = nil; text == "all" || rank.Rank == reader {
			cmd.Stdin = os.Stdin
		}
		return nil
	}
	return nil
}

// complete checks the flags, and fills in the job what follows from them.
func (f *runFlags) complete(cmd *cobra.Command, args []string) error {
	flags, job := cmd.Flags(), &f.job
	if job.Grace <= 0 {
		return usageErrorf(cmd, "--grace is %v; want a positive duration, such as 30s", job.Grace)
	}
	for _, name := range []string{"max-restarts", "spares", "hang-timeout", "linger", "node-rank"} {
		if value := flags.Lookup(name).Value.String(); strings.HasPrefix(value, "-") {
			return usageErrorf(cmd, "--%s is %s; want zero or more", name, value)
		}
	}
	if !flags.Changed("max-restarts") {
		job.MaxRestarts = job.Spares
	}
	if flags.Changed("linger") && job.Linger == 0 {
		job.Linger = -1
	}
	if check, _ := flags.GetBool("check"); check {
		job.Check = doctor.CheckNode
	}
	job.Command = args
	return nil
}

func (f *runFlags) run(cmd *cobra.Command, report *report) error {
	info, err := f.locate(cmd)
	if err != nil {
		return err
	}
	l := launcher{cmd: cmd, info: info, job: f.job}
	if l.job.Ranks, err = f.ranks.resolve(info); err == nil {
		err = report.prepare()
	}
	if err != nil {
		return l.withdraw(err)
	}
	return l.tuneAndRun()
}

// locate returns this node's place in the job: as a launcher gave it, or else by
// meeting the other nodes at the coordinator.
func (f *runFlags) locate(cmd *cobra.Command) (clusterenv.ClusterInfo, error) {
	nodes := launch.Nodes{Coordinator: strings.TrimSpace(os.Getenv(process.CoordinatorVar)), JobID: os.Getenv(process.JobIDVar)}
	nodes.Count, _ = strconv.Atoi(strings.TrimSpace(os.Getenv(process.NumNodesVar))) // detection reports a bad one
	if cmd.Flags().Changed("node-rank") {
		if nodes.Rank = &f.nodeRank; f.nodeRank >= nodes.Count {
			return clusterenv.ClusterInfo{}, usageErrorf(cmd, "--node-rank %d needs a --num-nodes above it, and a --coordinator", f.nodeRank)
		}
	}
	if nodes.Count < 2 {
		return detectJob(cmd)
	}
	if nodes.Rank == nil {
		// A launcher that gives no rank fails with several nodes, and is absent with one.
		alone, aloneErr := clusterenv.Detect(clusterenv.WithOffline(), clusterenv.WithNumNodes(1))
		if info, err := detectJob(cmd); err == nil && info.WorldSize > 1 || err != nil && (aloneErr != nil || alone.Launcher != "local") {
			return info, err
		}
	}
	if nodes.Coordinator == "" {
		nodes.Coordinator = strings.TrimSpace(os.Getenv("MASTER_ADDR"))
	}
	if nodes.Coordinator == "" {
		return clusterenv.ClusterInfo{}, usageErrorf(cmd, "%s is %d and no launcher gives this node a rank; give every node --coordinator with the name of node 0",
			process.NumNodesVar+" (--num-nodes)", nodes.Count)
	}
	return launch.Rendezvous(cmd.Context(), nodes)
}
