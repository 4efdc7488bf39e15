// Package doctor examines a whole job and reports on it once.
//
// Every rank collects facts about itself and takes part in the measurements.
// Rank 0 gathers the facts, compares them and draws the findings, each with
// its remedy. Secrets are removed before a rank's facts leave it.
package doctor

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/detectors"
	"github.com/clusterenv/sdk/internal/cli/bench"
	"github.com/clusterenv/sdk/nccltune"
)

// A Config holds what one rank knows before the examination.
type Config struct {
	Info detectors.ClusterInfo
	// Plan is this rank's tuning plan, unless PlanErr says why it has none.
	Plan    nccltune.Plan
	PlanErr error
	// Environ is the environment, in the form of os.Environ, before tuning.
	Environ []string
	// Version is that of the command.
	Version string
	// Checks run in order. All ranks must have the same ones.
	Checks []Check
	// Progress, if set, is told of each step as it starts.
	Progress func(step string)
}

// A Check adds a section to the report.
type Check struct {
	// Section is the section's title, of at most 9 letters.
	Section string
	// Run is called on every rank, so it may use collectives. An error ends the
	// examination with no report; whatever can be reported is a Problem.
	Run func(context.Context, *collective.Comm) (Outcome, error)
}

// An Outcome is one rank's result of a Check. Equal summaries, and equal
// problems, are reported once for all their ranks.
type Outcome struct {
	// Summary is a line for the section, which is left out if no rank has one.
	Summary string
	// Versions holds, by name, what should be the same on all hosts.
	Versions map[string]string
	Problems []Problem
}

// Run examines the job. Every rank of comm must call it. Rank 0 gets the
// report, and the others nil.
func Run(ctx context.Context, comm *collective.Comm, cfg Config) (*Report, error) {
	progress := func(format string, args ...any) {
		if cfg.Progress != nil {
			cfg.Progress(fmt.Sprintf(format, args...))
		}
	}
	mine := collect(cfg, comm.Peer(comm.Rank()))

	progress("checking allreduce")
	reductions, err := checkAllReduce(ctx, comm)
	if err != nil {
		return nil, err
	}
	for _, check := range cfg.Checks {
		progress("checking %s", check.Section)
		outcome, err := check.Run(ctx, comm)
		if err != nil {
			return nil, fmt.Errorf("checking %s: %w", check.Section, err)
		}
		mine.add(check.Section, outcome)
	}

	progress("comparing hosts")
	mine.hideSecrets(cfg.Environ)
	all, err := gather(ctx, comm, mine)
	if err != nil {
		return nil, fmt.Errorf("gathering what the ranks found: %w", err)
	}
	links, err := measureRing(ctx, comm, all, progress)
	if err != nil {
		return nil, fmt.Errorf("measuring links: %w", err)
	}
	if comm.Rank() != 0 {
		return nil, nil
	}
	return newReport(cfg.Info, all, reductions, links), nil
}

// checkAllReduce takes the engine's paths for small and for large messages.
func checkAllReduce(ctx context.Context, comm *collective.Comm) (results []Reduction, err error) {
	cfg := bench.Config{Op: bench.AllReduce, Sizes: []int{8, 1 << 20}, Round: 2 * time.Millisecond, Rounds: 3}
	err = bench.Run(ctx, comm, bench.Host{Comm: comm}, cfg, func(r bench.Row) error {
		results = append(results, Reduction{Bytes: r.Bytes, Microseconds: r.OutOfPlace.Seconds * 1e6, Wrong: r.Wrong()})
		return nil
	})
	if errors.Is(err, bench.ErrWrong) {
		err = nil // it is in the results
	}
	return results, err
}

// gather returns every rank's facts on rank 0.
func gather(ctx context.Context, comm *collective.Comm, mine facts) ([]facts, error) {
	text, err := json.Marshal(mine)
	if err != nil {
		return nil, err
	}
	longest := []int64{int64(len(text))}
	if err := collective.AllReduce(ctx, comm, longest, longest, collective.Max); err != nil {
		return nil, err
	}
	text = append(text, bytes.Repeat([]byte(" "), max(int(longest[0])-len(text), 0))...)
	if comm.Rank() != 0 {
		return nil, collective.Gather(ctx, comm, nil, text, 0)
	}
	texts := make([]byte, comm.Size()*len(text))
	if err := collective.Gather(ctx, comm, texts, text, 0); err != nil {
		return nil, err
	}
	all := make([]facts, comm.Size())
	for rank := range all {
		if err := json.Unmarshal(texts[rank*len(text):][:len(text)], &all[rank]); err != nil {
			return nil, fmt.Errorf("from rank %d: %w", rank, err)
		}
	}
	return all, nil
}
