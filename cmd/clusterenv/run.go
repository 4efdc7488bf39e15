package main

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/clusterenv/sdk/clusterenv"
	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/launch"
)

func newRunCommand() *cobra.Command {
	var job launch.Job
	var ranks rankCount
	cmd := &cobra.Command{
		Use:   "run -n N [flags] -- COMMAND [ARG...]",
		Short: "Start N ranks of a command on this node",
		Long: `Start N ranks of COMMAND on this node, each with the variables that env prints.
Under a launcher that starts one process on each node, the nodes form one world,
and N may differ between them.

The first rank to fail stops the job on every node, and its status is the exit
status. Signals go on to the ranks; a second Ctrl-C kills them. Nothing that they
started outlives this command, even if it is killed. The first rank of each node
gets the standard input.`,
		Example: `  clusterenv run -n 4 -- python train.py
  clusterenv run -n 4 --tag -- printenv RANK
  srun --nodes 8 --ntasks-per-node 1 clusterenv run -n gpu -- python train.py`,
	}
	takeCommandLine(cmd)
	addTuneFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if job.Grace <= 0 {
			return usageErrorf(cmd, "--grace is %v; want a positive duration, such as 30s", job.Grace)
		}
		info, err := detectJob(cmd)
		if err != nil {
			return err
		}
		job.Command = args
		if job.Env, err = tunedEnviron(cmd, info); err != nil {
			return withdraw(cmd, info, job, err)
		}
		if program, err := findProgram(args[0], job.Env); err == nil { // else all nodes must learn that it is missing
			job.Command[0] = program
		}
		return launchRanks(cmd, info, ranks, job)
	}
	cmd.Flags().VarP(&ranks, "ranks", "n", `how many ranks to start here, or "gpu" for one for each GPU`)
	cmd.Flags().BoolVar(&job.TagOutput, "tag", false, "put the rank in front of each line of output")
	cmd.Flags().DurationVar(&job.Grace, "grace", 10*time.Second, "the time between SIGTERM and SIGKILL when the job is stopped")
	cobra.CheckErr(cmd.MarkFlagRequired("ranks"))
	return cmd
}

// addRanksFlag gives a command -n N, with which it starts N copies of itself in
// place of running.
func addRanksFlag(cmd *cobra.Command) {
	var ranks rankCount
	const usage = "start `N` ranks on this node, or one for each GPU if N is \"gpu\""
	cmd.Flags().FuncP("ranks", "n", usage, func(text string) error {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			self, err := os.Executable()
			if err != nil { // there is no /proc
				self, err = exec.LookPath(os.Args[0])
			}
			if err != nil {
				return err
			}
			info, err := detectJob(cmd)
			if err != nil {
				return err
			}
			return launchRanks(cmd, info, ranks, launch.Job{Command: append([]string{self}, rankArgs(cmd, args)...)})
		}
		return ranks.Set(text)
	})
}

// rankArgs returns the arguments that repeat cmd's invocation without -n.
// Settings are left out too: they travel in the environment.
func rankArgs(cmd *cobra.Command, args []string) []string {
	var words []string
	for c := cmd; c.HasParent(); c = c.Parent() {
		words = append([]string{c.Name()}, words...)
	}
	cmd.Flags().Visit(func(f *pflag.Flag) {
		if f.Name == "ranks" || f == cmd.Root().PersistentFlags().Lookup(f.Name) {
			return
		}
		values := []string{f.Value.String()}
		if list, ok := f.Value.(pflag.SliceValue); ok {
			values = list.GetSlice()
		}
		for _, value := range values {
			words = append(words, "--"+f.Name+"="+value)
		}
	})
	return append(append(words, "--"), args...)
}

// launchRanks runs job with as many ranks as -n asks for.
func launchRanks(cmd *cobra.Command, info clusterenv.ClusterInfo, ranks rankCount, job launch.Job) (err error) {
	if job.Ranks, err = ranks.resolve(info); err != nil {
		return withdraw(cmd, info, job, err)
	}
	return launchJob(cmd, info, job)
}

// withdraw meets the other nodes with no ranks, so that they fail now and not
// at their timeout, and returns the reason.
func withdraw(cmd *cobra.Command, info clusterenv.ClusterInfo, job launch.Job, reason error) error {
	job.Ranks = 0
	_ = launchJob(cmd, info, job)
	return reason
}

// launchJob runs job with this process's streams and signals.
func launchJob(cmd *cobra.Command, info clusterenv.ClusterInfo, job launch.Job) error {
	logger, err := newLogger(cmd)
	if err != nil {
		return err
	}
	job.JoinOptions = []collective.Option{collective.WithLogger(logger)}
	job.Stdin, job.Stdout, job.Stderr = os.Stdin, cmd.OutOrStdout(), cmd.ErrOrStderr()

	signals, stop := relaySignals()
	defer stop()
	job.Signals = signals
	if err := context.Cause(cmd.Context()); err != nil {
		return err
	}
	err = launch.Run(context.WithoutCancel(cmd.Context()), info, job)
	if exit, ok := errors.AsType[*launch.ExitError](err); ok {
		return &statusError{exit.Status, err}
	}
	return err
}

// relaySignals returns the signals that the ranks should get in place of this process.
func relaySignals() (_ <-chan os.Signal, stop func()) {
	caught, relayed := make(chan os.Signal, 16), make(chan os.Signal)
	notify(caught, syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM,
		syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGTSTP, syscall.SIGCONT, syscall.SIGWINCH)
	go func() {
		interrupted := false
		for sig := range caught {
			switch {
			case sig == syscall.SIGINT && interrupted:
				relayed <- syscall.SIGKILL
			case sig == syscall.SIGTSTP:
				// Ranks with no terminal ignore SIGTSTP. Signals are passed on in
				// order, so the first has gone out once the second has been taken.
				relayed <- syscall.SIGSTOP
				relayed <- syscall.Signal(0)
				_ = syscall.Kill(os.Getpid(), syscall.SIGSTOP)
			default:
				interrupted = interrupted || sig == syscall.SIGINT
				relayed <- sig
			}
		}
	}()
	return relayed, func() { signal.Stop(caught); close(caught) }
}
