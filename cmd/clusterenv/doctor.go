package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/clusterenv/sdk/internal/cli/doctor"
	"github.com/clusterenv/sdk/internal/cli/gpucheck"
	"github.com/clusterenv/sdk/nccltune"
)

// doctorChecks returns the checks that need more than internal/cli/doctor imports.
// They run once the tuning plan is applied.
func doctorChecks(cfg doctor.Config) []doctor.Check {
	return []doctor.Check{gpucheck.Doctor(cfg.Info.LocalRank)}
}

func newDoctorCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check the whole job, and print one report with remedies",
		Long: `doctor detects the job, plans its tuning, joins the ranks, checks an allreduce
and measures each link of the ring. It compares settings and versions between
hosts. Run it on every rank; rank 0 prints the report, in which each finding has
its remedy and no secret appears.

A link is slow if it stays well below others of its kind when measured again.
Rank 0 exits with 1 if a finding is an error, but not for a warning.`,
		Example: `  clusterenv doctor -n 4                       # this machine, with 4 ranks
  srun clusterenv doctor                       # a whole Slurm job
  mpirun clusterenv doctor --json | jq .findings`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return runDoctor(cmd, asJSON) },
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the whole report as JSON")
	addRanksFlag(cmd)
	return cmd
}

func runDoctor(cmd *cobra.Command, asJSON bool) error {
	info, err := detectJob(cmd)
	if err != nil {
		return err
	}
	cfg := doctor.Config{Info: info, Environ: os.Environ(), Version: buildVersion()}
	// A rank with no plan joins all the same, or the others would wait for it.
	if cfg.Plan, cfg.PlanErr = newPlan(cmd, info); cfg.PlanErr == nil {
		if err := cfg.Plan.Apply(); !errors.Is(err, nccltune.ErrNeedsNewProcess) {
			cfg.PlanErr = err
		}
	}
	cfg.Checks = doctorChecks(cfg)
	cfg.Progress = func(string) {}
	if info.Rank == 0 && isTerminal(cmd.ErrOrStderr()) {
		// The cursor goes back, so that whatever is printed next takes the line.
		cfg.Progress = func(step string) { fmt.Fprintf(cmd.ErrOrStderr(), "\r\x1b[K%s\r", step) }
	}
	defer cfg.Progress("")

	cfg.Progress(fmt.Sprintf("joining %d ranks", info.WorldSize))
	comm, err := joinJob(cmd, info)
	if err != nil {
		return err
	}
	defer comm.Close()
	report, err := doctor.Run(cmd.Context(), comm, cfg)
	if report == nil {
		return err
	}
	cfg.Progress("")

	// mpirun gives a rank a terminal as its stdout even when its own is a file.
	out := cmd.OutOrStdout()
	colour := isTerminal(out) && isTerminal(cmd.ErrOrStderr()) && os.Getenv("NO_COLOR") == ""
	if asJSON {
		err = json.NewEncoder(out).Encode(report)
	} else {
		err = report.WriteText(out, colour)
	}
	if err == nil && !report.OK {
		err = errors.New("doctor found an error; see its report")
	}
	return err
}

// isTerminal reports whether w is a terminal that takes escape sequences.
func isTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb"
}
