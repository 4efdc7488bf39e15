package launch

import "fmt"

// A Kind classifies the cause of a failure. Later releases may add kinds.
type Kind string

// The kinds of cause.
const (
	KindException Kind = "exception" // a Python traceback or a Go panic
	KindExit      Kind = "exit"      // a status other than 0, or a program that could not start
	KindSignal    Kind = "signal"
	KindOOM       Kind = "oom" // the kernel killed a process for lack of memory
	KindHang      Kind = "hang"
	KindLost      Kind = "lost"      // a node's launcher died, left or was cut off
	KindUnhealthy Kind = "unhealthy" // a node failed its [Job.Check]
)

// An ExitError reports the first cause of a failure, on whichever node. A rank
// that failed because a peer went away is not the cause, even if it exited first.
type ExitError struct {
	Kind Kind
	// Rank is -1 where no one rank is at fault, and Host empty where no one host is.
	Rank int
	Host string
	// Status is what a shell would report: the exit status, 128 plus the
	// number of a fatal signal, 127 for a program that was not found, or 126
	// for one that could not be started. Where no status says why, it is 1.
	Status int
	// Reason is for people, as in "exited with status 3".
	Reason string
	// Detail is the evidence: the traceback, the last lines of standard error, the
	// stack of the rank that hung, or what is wrong with the node.
	Detail string
	// Stacks shows where all ranks were in a hang, with like ones grouped.
	Stacks string
}

const noRank = -1

func (e *ExitError) Error() string {
	switch {
	case e.Rank != noRank:
		return fmt.Sprintf("rank %d on %s %s", e.Rank, e.Host, e.Reason)
	case e.Host != "":
		return e.Host + " " + e.Reason
	}
	return "the job " + e.Reason
}

// An EventType says what an [Event] is about. Later releases may add types.
type EventType int

// The types of event. Those about a rank come only on its node, the others on every node.
const (
	// RankStarted has a Rank and a PID.
	RankStarted EventType = iota + 1
	// RankExited has a Rank, a PID and a Status.
	RankExited
	// Lingering says that this node's ranks have ended, and that the job waits for
	// a process that they left, with its PID and Command.
	Lingering
	// NodeReplaced says that a spare takes the place of the node in Cause.
	NodeReplaced
	// AttemptEnded has the Cause, or nil for success, and says whether a Restart
	// follows. The attempt's output has been written, unless its reader has stalled.
	AttemptEnded
)

// An Event is what [Job.Observe] is told. Later releases may add fields.
type Event struct {
	Type    EventType
	Attempt int // from 0

	Rank, PID, Status int
	Command           string

	Cause   *ExitError
	Restart bool
}
