package doctor

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/internal/cli/bench"
	"github.com/clusterenv/sdk/internal/cli/doctor/node"
	"github.com/clusterenv/sdk/internal/cli/secrets"
)

// The transfers that time a link within a host.
const localBytes, localTransfers = 1 << 20, 8

// An outcome is what one rank found once it had joined the engine.
type outcome struct {
	Link      *Link             `json:",omitempty"` // to the next rank of its host
	Versions  map[string]string `json:",omitempty"`
	Summaries []Summary         `json:",omitempty"` // without their ranks
	Findings  []Finding         `json:",omitempty"` // likewise
}

// An engineRun is the result of the checks that need the engine.
type engineRun struct {
	comm       *collective.Comm
	reductions []Reduction
	outcomes   []outcome // by rank
}

// leadEngine completes and publishes r. It calls reported if that tells of a failure of the engine.
func (e *examiner) leadEngine(ctx context.Context, r *Report, reported func()) error {
	w := e.witness(ctx)
	run, err := e.runEngine(ctx, e.testsBy, w)
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if err != nil {
		r.addEngineFailure(err, w.judge(err))
		if err = e.publish(r); errors.Is(err, ErrFailed) {
			reported()
		}
		return err
	}
	defer run.comm.Close()
	r.addEngine(run.reductions, run.outcomes)
	err = e.publish(r)
	ctx, cancel := context.WithDeadline(ctx, e.exitBy)
	defer cancel()
	_, _ = collective.BroadcastValue(ctx, run.comm, err == nil, 0) // a rank that misses it fails by itself
	return err
}

func (e *examiner) followEngine(ctx context.Context) error {
	w := e.witness(ctx)
	run, err := e.runEngine(ctx, e.exitBy.Add(-e.margin), w)
	if err == nil {
		defer run.comm.Close()
		waiting, cancel := context.WithDeadline(ctx, e.exitBy)
		defer cancel()
		var passed bool
		if passed, err = collective.BroadcastValue(waiting, run.comm, false, 0); passed {
			return nil
		} else if err == nil {
			return ErrReportedElsewhere
		}
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if w != nil {
		if v := w.judge(err); v.deputyReports && (v.cut != "" || !e.leaderReported(ctx)) {
			r := e.newReport([]facts{e.factsAt(w.self.Addr())})
			for _, m := range w.members {
				r.names[m.Rank] = m.Host
			}
			r.addEngineFailure(err, v)
			r.skip(sectionHosts, "the other hosts, whose results rank 0 had")
			return e.publish(r)
		}
	}
	e.awaitReport(ctx)
	return ErrReportedElsewhere
}

// leaderReported gives a rank 0 that has outlived another rank of its host a moment to say so.
func (e *examiner) leaderReported(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, e.witnessWait())
	defer cancel()
	return e.agent.LeaderReported(ctx)
}

// runEngine joins the ranks and runs the checks, until the deadline. w may be nil.
func (e *examiner) runEngine(ctx context.Context, deadline time.Time, w *witness) (engineRun, error) {
	e.agent.Close() // the engine may need its ports
	return before(ctx, deadline.Add(e.margin), func(ctx context.Context) (run engineRun, err error) {
		ctx, cancel := context.WithDeadline(ctx, deadline)
		defer cancel()
		if run.comm, err = collective.Join(ctx, e.info, collective.WithLogger(e.settings.Log)); err != nil {
			return run, err
		}
		if w != nil {
			go w.watch(ctx, run.comm.Err)
		}
		if err = e.check(ctx, &run); err != nil {
			run.comm.Close()
		}
		return run, err
	})
}

func (e *examiner) check(ctx context.Context, run *engineRun) (err error) {
	mine := outcome{Versions: map[string]string{}}
	redactor := secrets.NewRedactor(e.plan, e.Environ)
	report := func(section string, p Problem) {
		p.Text, p.Remedy = redactor.Text(p.Text), redactor.Text(p.Remedy)
		mine.Findings = append(mine.Findings, Finding{Section: section, Problem: p})
	}
	risen := func() []node.Problem { return nil }
	if e.info.LocalRank == 0 {
		risen = node.WatchCounters(e.Root)
	}
	if run.reductions, err = checkAllReduce(ctx, run.comm); err != nil {
		return err
	}
	if mine.Link, err = measureLocalLink(ctx, run.comm, e.info.NodeRank); err != nil {
		return err
	}
	for _, check := range e.Checks(e.info) {
		o, err := check.Run(ctx, run.comm)
		if err != nil {
			return fmt.Errorf("checking %s: %w", check.Section, err)
		}
		if o.Summary != "" {
			mine.Summaries = append(mine.Summaries, Summary{Section: check.Section, Text: redactor.Text(o.Summary)})
		}
		maps.Copy(mine.Versions, o.Versions)
		for _, p := range o.Problems {
			report(check.Section, p)
		}
	}
	for _, p := range risen() {
		report(sectionNode, p.Problem)
	}
	run.outcomes, err = collective.AllGatherValue(ctx, run.comm, mine)
	return err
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

// measureLocalLink times the link to the next rank of this host, if it has
// another. All ranks of the host send at once, as they do in a collective.
func measureLocalLink(ctx context.Context, comm *collective.Comm, nodeRank int) (*Link, error) {
	nodes := make([]int32, comm.Size())
	if err := collective.AllGather(ctx, comm, nodes, []int32{int32(nodeRank)}); err != nil {
		return nil, err
	}
	var local []int
	for rank, n := range nodes {
		if int(n) == nodeRank {
			local = append(local, rank)
		}
	}
	if len(local) < 2 {
		return nil, nil
	}
	i := slices.Index(local, comm.Rank())
	previous, next := local[(i+len(local)-1)%len(local)], local[(i+1)%len(local)]
	link := &Link{From: comm.Rank(), To: next, Kind: LocalTCP}
	if comm.Peer(next).SharedMemory {
		link.Kind = SharedMemory
	}
	src, dst := make([]byte, localBytes), make([]byte, localBytes)
	for range localTransfers {
		start := time.Now()
		if err := collective.SendRecv(ctx, comm, dst, previous, src, next); err != nil {
			return nil, err
		}
		link.BytesPerSecond = max(link.BytesPerSecond, localBytes/max(time.Since(start), 1).Seconds())
	}
	return link, nil
}
