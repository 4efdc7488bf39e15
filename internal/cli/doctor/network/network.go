// Package network decides which pairs of hosts to test, and which hosts the
// results point to. It does no I/O of its own, so a simulation can drive it.
//
// First every host tries the path to every other. Then hosts measure their
// speed in pairs, all pairs of a round at once, and each suspect is measured
// again with a partner known to be good. The number of rounds is bounded.
package network

import "context"

// A Tester runs tests between hosts, which are numbered in the order of the
// engine's ring. Paths and Speed are called only within a Round.
type Tester interface {
	// Round calls test for each of n indexes, in parallel if it can, and waits for them.
	Round(n int, test func(i int))
	// Paths returns the state of the path to each host of to, or nil if from did not answer.
	Paths(ctx context.Context, from int, to []int) []State
	// Speed measures one direction, for longer if thorough. It returns false if from did not answer.
	Speed(ctx context.Context, from, to int, thorough bool) (Speed, bool)
}

// A State says what is wrong with a host or a path.
type State string

// The states.
const (
	Good         State = ""
	Unreachable  State = "unreachable"   // no connection can be made
	DropsLarge   State = "drops large"   // small packets pass, and those of full size do not
	Stalls       State = "stalls"        // a connection can be made, but hardly any data passes
	Slow         State = "slow"          // under half the usual speed
	BelowMinimum State = "below minimum" // under the speed that the user asked for
)

// A Speed is a measurement, in bytes a second.
type Speed struct {
	Rate float64
	// Ceiling is how fast the path carried data while the programs at its ends
	// kept up. Only this is held against a host, so that a busy one does not look slow.
	Ceiling float64
	// RoundTrip is in microseconds.
	RoundTrip float64
}

// A Link is one direction between two hosts, with the best of its measurements.
type Link struct {
	From, To int
	Speed
	Slow bool

	tries int
}

// A Fault lies with one host, or with the path between two.
type Fault struct {
	State State
	Hosts []int
	// Rate is the best speed of what is Slow or BelowMinimum.
	Rate float64
}

// A Result is the outcome of [Examine].
type Result struct {
	Faults []Fault
	// Everywhere is set, in place of Faults, if no path among three or more hosts works.
	Everywhere State
	Links      []Link
	// Paths counts the pairs of hosts that were tried.
	Paths int
	// Usual is the speed against which hosts are held.
	Usual float64
}

// Options holds the limits of an examination.
type Options struct {
	// MinRate is the speed below which a link is a fault whatever the others reach.
	MinRate float64
	// PathsOnly is for a network besides the engine's. It leaves the speeds out, and in a large job most paths.
	PathsOnly bool
}

// A pair is two hosts, the lower first.
type pair [2]int

func pairOf(a, b int) pair { return pair{min(a, b), max(a, b)} }

type examination struct {
	Result
	Options
	tester Tester
	broken map[pair]State
	silent map[int]bool // hosts that did not answer when asked to try their paths
	hosts  []int        // those with no fault yet
	links  map[[2]int]*Link
}

// Examine tests the network among that many hosts. If ctx ends, it returns what it has found by then.
func Examine(ctx context.Context, hosts int, tester Tester, opts Options) Result {
	e := &examination{Options: opts, tester: tester, broken: map[pair]State{}, silent: map[int]bool{}, links: map[[2]int]*Link{}}
	e.tryPaths(ctx, hosts)
	e.blamePaths(hosts)
	if !opts.PathsOnly {
		e.measure(ctx)
		e.blameSpeeds()
	}
	return e.Result
}

// round runs n tests in parallel, unless ctx has ended.
func (e *examination) round(ctx context.Context, n int, test func(i int)) {
	if n > 0 && ctx.Err() == nil {
		e.tester.Round(n, test)
	}
}
