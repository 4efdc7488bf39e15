// Package doctor examines a whole job, reports on it once, and names the hosts to exclude.
//
// Every rank collects facts about itself and checks in with the leader, which is
// rank 0 unless that is lost. The leader has the hosts test the network in pairs,
// and if it is whole, has all ranks join the engine and check an allreduce. It
// reports whatever it has learnt by the time limit. Secrets are removed before a
// rank's facts leave it.
package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"sync"
	"time"

	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/detectors"
	"github.com/clusterenv/sdk/internal/auth"
	"github.com/clusterenv/sdk/internal/cli/doctor/agent"
	"github.com/clusterenv/sdk/internal/cli/doctor/problem"
	"github.com/clusterenv/sdk/internal/cli/secrets"
	"github.com/clusterenv/sdk/internal/control/socket"
	"github.com/clusterenv/sdk/internal/settings"
	"github.com/clusterenv/sdk/internal/sys"
	"github.com/clusterenv/sdk/nccltune"
)

// A Config says how to examine. Its limits and Checks must be the same on all ranks.
type Config struct {
	// TimeLimit counts from Start. If it is 0, it follows from CLUSTERENV_TIMEOUT.
	Start     time.Time
	TimeLimit time.Duration
	// Strict makes warnings fail too.
	Strict bool
	// MinBandwidth is the speed, in bytes a second, below which a link is an error.
	MinBandwidth float64
	// Root is the directory that has sys, dev and proc.
	Root string
	// Environ is the environment, in the form of os.Environ, before tuning.
	Environ []string
	// Version is that of the command.
	Version string
	Log     *slog.Logger

	// Detect finds the job. If offline is set it must talk to nobody.
	Detect func(ctx context.Context, offline bool) (detectors.ClusterInfo, error)
	// Plan makes and applies the rank's tuning plan.
	Plan func(detectors.ClusterInfo) (nccltune.Plan, error)
	// Checks returns those that run, in order, once the ranks have joined.
	Checks func(detectors.ClusterInfo) []Check
	// Progress is told of each step as the leader starts it.
	Progress func(step string)
	// Publish is given the report, on one rank, before any other rank returns.
	Publish func(*Report) error
}

// A Check adds a section to the report.
type Check struct {
	// Section is the section's title, of at most 9 letters.
	Section string
	// Run is called on every rank, so it may use collectives. An error is reported
	// as a failure of the job; whatever one rank can report is a Problem.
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

type (
	// A Problem is something wrong, and what to do about it.
	Problem = problem.Problem
	// A Severity says how much a Problem matters.
	Severity = problem.Severity
)

// The severities.
const (
	Note    = problem.Note
	Warning = problem.Warning
	Error   = problem.Error
)

func newProblem(severity Severity, remedy, format string, args ...any) Problem {
	return Problem{Severity: severity, Text: fmt.Sprintf(format, args...), Remedy: remedy}
}

var (
	// ErrFailed is returned by the rank that has published a report that is not OK.
	ErrFailed = errors.New("the job did not pass; see doctor's report")
	// ErrReportedElsewhere is returned by the other ranks then.
	ErrReportedElsewhere = errors.New("the job did not pass; another rank has the report")
)

// An examiner is one rank's part in an examination.
type examiner struct {
	Config
	schedule
	settings  settings.Settings
	info      detectors.ClusterInfo
	detectErr error // why info is only what offline detection could tell
	plan      nccltune.Plan
	proof     *auth.Proof
	agent     *agent.Agent
	facts     func() facts // waits until they are collected
}

func newExaminer(cfg Config) (*examiner, error) {
	s, err := settings.Load(os.LookupEnv, settings.Overrides{Log: cfg.Log})
	return &examiner{Config: cfg, settings: s, schedule: newSchedule(cfg.Start, cfg.TimeLimit, s)}, err
}

// Run examines the job. Every rank must call it, and it returns by the time
// limit, with nil if the job has passed. It may leave a hung check running.
func Run(ctx context.Context, cfg Config) error {
	e, err := newExaminer(cfg)
	if err == nil {
		err = e.start(ctx)
	}
	if err != nil {
		return e.giveUp(ctx, err)
	}
	defer e.agent.Close()
	if e.info.Rank == 0 {
		return e.lead(ctx, e.agent.Lead())
	}
	return e.follow(ctx)
}

// start detects the job, begins to collect this rank's facts, and starts its agent.
func (e *examiner) start(ctx context.Context) error {
	if err := e.detect(ctx); err != nil {
		return err
	}
	var planErr, interfaceErr, err error
	e.plan, planErr = before(ctx, e.factsBy(), func(context.Context) (nccltune.Plan, error) { return e.Plan(e.info) })
	if _, interfaceErr = socket.OfferedAddrs(e.settings.Interfaces); interfaceErr != nil || e.info.NumNodes == 1 {
		e.settings.Interfaces = "" // the rank must be heard, to say so
	}
	e.proof, err = auth.Choose(auth.Job{
		Launcher: e.info.Launcher, Size: e.info.WorldSize, Nodes: e.info.NumNodes,
		Coordinator: []string{e.info.CoordinatorAddr}, NodeAddrs: e.info.NodeAddrs,
		Settings: e.settings, Getenv: os.Getenv,
	})
	if err != nil {
		return err
	}
	e.facts = sync.OnceValue(func() facts { return e.collectInTime(ctx, planErr, interfaceErr) })
	go e.facts()
	e.agent, err = agent.Start(agent.Config{
		Info: e.info, Host: hostName(e.Environ, e.info.Launcher), Nodes: nodesOf(e.info, e.Environ),
		Settings: e.settings, Proof: e.proof, Timeout: e.timeout, CheckInBy: e.checkInBy,
		Facts: func(addr netip.Addr) any { return e.factsAt(addr) },
	})
	return err
}

// giveUp reports why this rank cannot take part. Where the ranks are known only
// rank 0 does, and the others give it time to.
func (e *examiner) giveUp(ctx context.Context, why error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if e.info.Rank > 0 {
		e.awaitReport(ctx)
		return errors.New(secrets.NewRedactor(e.plan, e.Environ).Text(why.Error()))
	}
	r := e.newReport(nil)
	r.add(Finding{Section: sectionJob, Problem: newProblem(Error,
		"mend that; `clusterenv detect` shows where each value comes from", "the job cannot start: %v", why)})
	r.skip(sectionHosts, "everything else")
	return e.publish(r)
}

// awaitReport gives the leader a moment, since a launcher may end the job when one rank fails.
func (e *examiner) awaitReport(ctx context.Context) {
	sys.Sleep(ctx, min(e.timeout, time.Until(e.exitBy)))
}

// follow serves the leader, and takes its place if that falls to this rank.
func (e *examiner) follow(ctx context.Context) error {
	waiting, cancel := context.WithDeadlineCause(ctx, e.exitBy, agent.ErrAbandoned)
	defer cancel()
	for mayLead := true; ; {
		order, err := e.agent.Await(waiting, mayLead)
		switch order {
		case agent.Pass:
			return nil
		case agent.Fail:
			return ErrReportedElsewhere
		case agent.Join:
			return e.followEngine(ctx)
		case agent.Lead:
			if leader := e.agent.Lead(); !leader.RankZeroAnswers(waiting) {
				if err := e.lead(ctx, leader); !errors.Is(err, errMinority) {
					return err
				}
				mayLead = false
			}
			continue
		}
		if first := e.agent.Attempts()[0]; errors.Is(err, agent.ErrAbandoned) && first.Err != nil {
			if e.mustNameItself() {
				return e.publish(e.disconnectedReport())
			}
			err = fmt.Errorf("%w: the coordinator, %s, is out of reach: %w", err, first.Host, first.Err)
		}
		return fmt.Errorf("rank %d on %s: %w", e.info.Rank, e.agent.Host, err)
	}
}

// publish completes the report and hands it over.
func (e *examiner) publish(r *Report) error {
	e.Progress("")
	r.conclude(e.Strict, secrets.NewRedactor(e.plan, e.Environ))
	err := e.Publish(r)
	if !r.OK {
		return cmp.Or(err, ErrFailed)
	}
	return err
}
