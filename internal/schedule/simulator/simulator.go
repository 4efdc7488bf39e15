// Package simulator runs the steps of package schedule on a model of a cluster,
// to prove that they are right and to tell how long they take.
package simulator

import (
	"container/heap"
	"fmt"
	"math/rand/v2"

	"github.com/clusterenv/sdk/internal/schedule"
)

// A Machine is the simulated hardware. Each rank has a CPU, each host has one
// link in each direction, and the switches between them never limit. Times are in seconds.
type Machine struct {
	Latency   float64 // between hosts, one way
	Overhead  float64 // of a write, for the CPU
	Bandwidth float64 // bytes a second of a host's link
	Memory    float64 // bytes a second that a rank copies, or reads to reduce
	Buffer    int     // bytes that a connection takes before they are read
	Packet    int     // bytes that cross a link in one piece
}

// A Call is one collective, as all ranks make it.
type Call struct {
	// Shapes has one for each rank, or one for all.
	Shapes []schedule.Shape
	// Choice, if set, replaces the cost model's.
	Choice *schedule.Choice
	// Shared says which of a rank's buffers the others of its host can read in place. It may be nil.
	Shared func(rank int) (src, dst bool)
}

func (c *Call) shapeOf(rank int) *schedule.Shape { return &c.Shapes[rank%len(c.Shapes)] }

// A Result is what a run has cost.
type Result struct {
	Seconds     float64
	Choice      schedule.Choice // of the last call
	Sent        int             // bytes between hosts, in all
	Scratch     int             // the most that a rank has used
	Connections int             // the most that a rank has had at once, to other hosts
}

// A cluster is the state of one run.
type cluster struct {
	Machine
	Result
	layout *schedule.Layout
	tuning *schedule.Tuning
	calls  []Call

	ranks   []*rank
	hosts   []host
	streams map[streamKey]*stream
	events  events
	now     float64
	err     error

	// In a proof there is data, and each step takes a random time.
	proof  *proof
	random *rand.Rand
	// With oneHost only the first host is simulated. See TimeBySymmetry.
	oneHost bool
}

type host struct {
	members               []*rank
	egressEnd, ingressEnd float64 // when each direction of its link is free
}

func newCluster(l *schedule.Layout, t *schedule.Tuning, m Machine, hosts int, calls []Call) *cluster {
	c := &cluster{Machine: m, layout: l, tuning: t, calls: calls, streams: map[streamKey]*stream{}}
	c.ranks, c.hosts = make([]*rank, l.Size()), make([]host, hosts)
	for i := range c.hosts {
		for _, id := range l.Members(i) {
			r := &rank{cluster: c, id: int(id), host: &c.hosts[i], plan: schedule.NewPlan(l, t, int(id)), call: -1}
			c.ranks[id], c.hosts[i].members = r, append(c.hosts[i].members, r)
			r.progress.Reset(nil)
			r.wake()
		}
	}
	return c
}

func (c *cluster) run() (Result, error) {
	for len(c.events) > 0 && c.err == nil {
		e := heap.Pop(&c.events).(*event)
		c.now = e.at
		e.do()
	}
	for _, r := range c.ranks {
		if r != nil && r.call < len(c.calls) {
			r.fail("waits for ever")
		}
	}
	for key, s := range c.streams {
		if s.unread > 0 {
			c.ranks[key.to].fail("leaves %d bytes from rank %d unread", s.unread, key.from)
		}
	}
	return c.Result, c.err
}

// Time returns what one call costs when all ranks begin it together.
func Time(l *schedule.Layout, t *schedule.Tuning, m Machine, call Call) (Result, error) {
	return newCluster(l, t, m, l.Hosts(), []Call{call}).run()
}

// TimeBySymmetry is Time for layouts too large for it. In a ring and in
// halving every host does the same as its neighbour, one place on.
// So it runs one host, and feeds what that sends d hosts ahead back in from d hosts
// behind. The agreement, which has no such symmetry, is timed in full and added.
//
// Its hosts never drift apart, so it is a few percent faster than Time.
// Hosts must be alike, and the data must divide evenly among them.
func TimeBySymmetry(l *schedule.Layout, t *schedule.Tuning, m Machine, call Call) (Result, error) {
	agreement, err := Time(l, t, m, Call{Shapes: make([]schedule.Shape, 1)})
	if err != nil {
		return Result{}, err
	}
	c := newCluster(l, t, m, 1, []Call{call})
	c.oneHost = true
	result, err := c.run()
	if a := result.Choice.Algorithm; a != schedule.Ring && a != schedule.Halving {
		return Result{}, fmt.Errorf("%v is not symmetric", a)
	}
	result.Seconds, result.Sent = result.Seconds+agreement.Seconds, result.Sent*l.Hosts()+agreement.Sent
	return result, err
}

// LowerBound returns a time that no schedule can beat on hosts that are alike, for
// even blocks: one latency, and the bytes that the busiest host must send or receive.
func LowerBound(l *schedule.Layout, m Machine, s *schedule.Shape) float64 {
	hosts := float64(l.Hosts())
	buffers := (hosts - 1) / hosts
	switch s.Kind {
	case schedule.AllReduce:
		buffers *= 2
	case schedule.AllToAll:
		buffers *= float64(l.Size()) / hosts
	case schedule.Broadcast, schedule.RootReduce, schedule.Scan, schedule.ExScan:
		buffers = 1
	}
	return m.Latency + buffers*float64(s.Total(l.Size()))/m.Bandwidth
}

type event struct {
	at float64
	do func()
}

// events is a heap, with the earliest first.
type events []*event

func (e events) Len() int           { return len(e) }
func (e events) Less(i, j int) bool { return e[i].at < e[j].at }
func (e events) Swap(i, j int)      { e[i], e[j] = e[j], e[i] }
func (e *events) Push(x any)        { *e = append(*e, x.(*event)) }

func (e *events) Pop() any {
	last := (*e)[len(*e)-1]
	*e = (*e)[:len(*e)-1]
	return last
}

func (c *cluster) at(time float64, do func()) { heap.Push(&c.events, &event{time, do}) }
