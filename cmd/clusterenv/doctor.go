package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/clusterenv/sdk/clusterenv"
	"github.com/clusterenv/sdk/internal/cli/doctor"
	"github.com/clusterenv/sdk/internal/cli/gpucheck"
	"github.com/clusterenv/sdk/internal/settings"
	"github.com/clusterenv/sdk/nccltune"
)

type doctorFlags struct {
	json, strict, node bool
	minBandwidth       rateFlag
	timeLimit          time.Duration
	root, prometheus   string
	started            int64 // in nanoseconds of Unix time, for the ranks of -n
}

type rateFlag struct {
	text           string
	bytesPerSecond float64
}

func (r *rateFlag) Set(text string) (err error) {
	r.text = text
	r.bytesPerSecond, err = doctor.ParseRate(text)
	return err
}

func (r *rateFlag) String() string { return r.text }
func (r *rateFlag) Type() string   { return "RATE" }

func newDoctorCommand() *cobra.Command {
	var f doctorFlags
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check the whole job, and name the hosts to exclude",
		Long: `doctor checks each node's hardware, tests the network between the hosts in pairs,
compares their settings and versions, and checks an allreduce. Run it on every
rank. Whatever fails, one of them prints a report by the time limit: the bad hosts
first, then each finding with its remedy. No secret appears in it.

The exit status is 1 if a finding is an error, or with --strict a warning.`,
		Example: `  clusterenv doctor -n 4                       # this machine, with 4 ranks
  clusterenv doctor --node                     # this machine's hardware alone
  srun clusterenv doctor --time-limit 1m       # a whole Slurm job
  mpirun clusterenv doctor --json | jq .bad_hosts`,
		Args:    cobra.NoArgs,
		PreRunE: f.prepare,
		RunE:    f.run,
	}
	flags := cmd.Flags()
	flags.BoolVar(&f.json, "json", false, "print the whole report as JSON")
	flags.BoolVar(&f.strict, "strict", false, "fail on warnings too")
	flags.Var(&f.minBandwidth, "min-bandwidth", "a link between hosts below `RATE`, such as 500MB/s or 100Gbit/s, is an error")
	flags.DurationVar(&f.timeLimit, "time-limit", 0, "report within `DURATION`, of which the ranks have half to start (default 10m)")
	flags.BoolVar(&f.node, "node", false, "check only this node's hardware, with no job and no network")
	flags.StringVar(&f.root, "root", "/", "read sys, dev and proc under `DIR`")
	flags.StringVar(&f.prometheus, "prometheus", "", "also write the results to `FILE`, for node_exporter's textfile collector")
	flags.Int64Var(&f.started, "started", 0, "when the time limit began")
	cobra.CheckErr(flags.MarkHidden("started"))
	addRanksFlag(cmd)
	cmd.MarkFlagsMutuallyExclusive("node", "ranks")
	cmd.MarkFlagsMutuallyExclusive("node", "min-bandwidth")
	return cmd
}

func (f *doctorFlags) prepare(cmd *cobra.Command, _ []string) error {
	if cmd.Flags().Changed("time-limit") && f.timeLimit < time.Second {
		return usageErrorf(cmd, "--time-limit is %v; want at least 1s, such as 30s or 2m", f.timeLimit)
	}
	if stat, err := os.Stat(f.root); err != nil || !stat.IsDir() {
		return usageErrorf(cmd, "--root %q is no directory; want the one that has sys, dev and proc", f.root)
	}
	if cmd.Flags().Changed("ranks") {
		cmd.RunE = f.orExamineNodes(cmd.RunE)
	}
	if f.started != 0 {
		return nil
	}
	return cmd.Flags().Set("started", strconv.FormatInt(time.Now().UnixNano(), 10))
}

// orExamineNodes bounds the wait of -n for the other nodes. If they cannot
// start their ranks together, this process examines the job in the ranks' place.
func (f *doctorFlags) orExamineNodes(startRanks func(*cobra.Command, []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		if s, err := settings.Load(os.LookupEnv, settings.Overrides{}); err == nil && 0 < f.timeLimit && f.timeLimit/2 < s.Timeout {
			if err := os.Setenv(settings.TimeoutVar, (f.timeLimit / 2).String()); err != nil {
				return err
			}
		}
		err := startRanks(cmd, args)
		if _, ranksRan := errors.AsType[*statusError](err); ranksRan || !errors.Is(err, context.DeadlineExceeded) {
			return err
		}
		return errors.Join(err, f.run(cmd, args))
	}
}

func (f *doctorFlags) run(cmd *cobra.Command, _ []string) error {
	examine := doctor.Run
	if f.node {
		examine = doctor.RunNode
	}
	err := examine(cmd.Context(), f.config(cmd))
	if errors.Is(err, doctor.ErrReportedElsewhere) {
		return &statusError{status: statusFailure}
	}
	return err
}

func (f *doctorFlags) config(cmd *cobra.Command) doctor.Config {
	logger, _ := newLogger(cmd) // the report has any bad setting
	cfg := doctor.Config{
		Start: time.Unix(0, f.started), TimeLimit: f.timeLimit, Strict: f.strict, MinBandwidth: f.minBandwidth.bytesPerSecond,
		Root: f.root, Environ: os.Environ(), Version: buildVersion(), Log: logger,
		Detect: func(ctx context.Context, offline bool) (clusterenv.ClusterInfo, error) {
			if offline {
				return clusterenv.DetectContext(ctx, clusterenv.WithOffline())
			}
			return clusterenv.DetectContext(ctx, clusterenv.WithLogger(logger))
		},
		Plan: func(info clusterenv.ClusterInfo) (nccltune.Plan, error) {
			plan, err := newPlan(cmd, info)
			if err != nil {
				return plan, err
			}
			if err := plan.Apply(); !errors.Is(err, nccltune.ErrNeedsNewProcess) {
				return plan, err
			}
			return plan, nil
		},
		Checks: func(info clusterenv.ClusterInfo) []doctor.Check {
			return []doctor.Check{gpucheck.Doctor(info.LocalRank)}
		},
		Progress: func(string) {},
		Publish:  func(report *doctor.Report) error { return f.publish(cmd, report) },
	}
	if isTerminal(cmd.ErrOrStderr()) {
		// The cursor goes back, so that whatever is printed next takes the line.
		cfg.Progress = func(step string) { fmt.Fprintf(cmd.ErrOrStderr(), "\r\x1b[K%s\r", step) }
	}
	return cfg
}

func (f *doctorFlags) publish(cmd *cobra.Command, report *doctor.Report) (err error) {
	if out := cmd.OutOrStdout(); f.json {
		err = json.NewEncoder(out).Encode(report)
	} else {
		// mpirun gives a rank a terminal as its stdout even when its own is a file.
		err = report.WriteText(out, isTerminal(out) && isTerminal(cmd.ErrOrStderr()) && os.Getenv("NO_COLOR") == "")
	}
	if f.prometheus != "" {
		err = errors.Join(err, report.WritePrometheus(f.prometheus))
	}
	return err
}

// isTerminal reports whether w is a terminal that takes escape sequences.
func isTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb"
}
