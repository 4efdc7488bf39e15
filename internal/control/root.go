package control

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/settings"
	"github.com/clusterenv/sdk/internal/sys"
)

// linger is how long the root stays after its work is done, to tell ranks
// that come a little late why they cannot join.
const linger = 3 * time.Second

// A guest is a rank that has checked in.
type guest struct {
	wire.Hello
	claim
	conn net.Conn
}

// A root takes the ranks' claims, and tells each its neighbours once all have come.
type root struct {
	meeting  *meeting
	door     *door
	ctx      context.Context // ends at close
	stop     context.CancelFunc
	running  sync.WaitGroup
	closing  sync.Once
	allHeard chan struct{}

	mu         sync.Mutex
	guests     map[int]*guest
	heard      map[int]bool // the ranks that have claimed a place, granted or not
	expected   int          // the largest size claimed
	generation uint64       // set once the world is whole
	verdict    []byte       // the frame that ends every wait, once the meeting is off
	disputed   bool         // it is off because two claims conflict
	mesh       *World
}

func startRoot(mt *meeting, listener net.Listener) *root {
	r := &root{meeting: mt, allHeard: make(chan struct{}), guests: map[int]*guest{}, heard: map[int]bool{}, expected: mt.Size}
	r.ctx, r.stop = context.WithCancel(context.Background())
	r.door = &door{
		listener: listener, proof: mt.Proof, log: mt.Settings.Log, hello: r.hello, admit: r.serve,
		broken: func(err error) {
			r.callOff(&wire.Fault{Kind: wire.Quit, Who: claimOf(mt.hello, "cannot accept the ranks: "+err.Error())})
		},
	}
	r.door.open()
	r.running.Go(r.oversee)
	return r
}

func (r *root) hello() wire.Hello {
	r.mu.Lock()
	defer r.mu.Unlock()
	hello := r.meeting.hello
	hello.Generation = r.generation
	return hello
}

// connectSelf returns the connection on which the root's own rank checks in.
func (r *root) connectSelf() net.Conn {
	own, served := net.Pipe()
	r.running.Go(func() { r.serve(served, r.meeting.hello) })
	return own
}

// oversee reports who is missing, and steps down if the ranks are gathering at
// another root: one on an earlier port, or one that is on the coordinator's
// host when this is not.
func (r *root) oversee() {
	defer r.meeting.remind(func() {
		if missing := r.missing(); len(missing) > 0 {
			r.meeting.Settings.Log.Warn("waiting for ranks to check in", "missing", wire.FormatRanks(missing), "size", r.meeting.Size)
		}
	})()
	g, err := (&search{meeting: r.meeting, rival: r}).run(r.ctx)
	fault, refused := errors.AsType[*wire.Fault](err)
	switch {
	case err == nil:
		g.conn.Close()
		r.end(wire.Frame(wire.FrameRetry, nil), false)
	case refused:
		r.end(wire.Frame(wire.FrameFault, fault.Encode()), false)
	case sys.LimitReached(err):
		r.door.broken(err)
	}
	<-r.ctx.Done()
}

func (r *root) missing() []int {
	r.mu.Lock()
	defer r.mu.Unlock()
	var missing []int
	for rank := range r.meeting.Size {
		if r.guests[rank] == nil {
			missing = append(missing, rank)
		}
	}
	return missing
}

// serve attends to one rank until it has its answer.
func (r *root) serve(conn net.Conn, hello wire.Hello) {
	defer conn.Close()
	defer context.AfterFunc(r.ctx, func() { conn.Close() })()
	g := &guest{Hello: hello, conn: conn}
	if hello.Purpose != wire.ForCheckIn {
		return
	}
	if hello.Version != wire.Version {
		r.hear(g)
		r.callOff(conflict(r.meeting.hello, hello))
		return
	}
	kind, body, err := wire.ReadFrame(conn)
	if err == nil && kind == wire.FrameFault {
		r.end(wire.Frame(kind, body), false)
		return
	}
	if g.claim, err = decodeClaim(body); err != nil || kind != wire.FrameClaim {
		return // it greeted several addresses, and kept another
	}
	defer r.hear(g)
	if !r.seat(g) {
		return
	}
	kind, body, err = wire.ReadFrame(conn)
	switch {
	case err != nil || kind != wire.FrameGiveUp:
		r.callOff(&wire.Fault{Kind: wire.Lost, Who: claimOf(hello, "was lost after it checked in: "+fmt.Sprint(err))})
	case wire.NewDecoder(body).Bool():
		r.callOff(&wire.Fault{
			Kind: wire.Missing, Ranks: r.missing(), Who: claimOf(hello, "reached its deadline while the ranks checked in"),
			Remedy: "look for an error where they were started, or raise " + settings.TimeoutVar,
		})
	default:
		r.callOff(&wire.Fault{Kind: wire.Quit, Who: claimOf(hello, "was cancelled before the job had started")})
	}
}

// hear records that g has had its answer.
func (r *root) hear(g *guest) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.heard) < r.expected {
		r.heard[g.Rank], r.expected = true, max(r.expected, g.Size)
		if len(r.heard) == r.expected {
			close(r.allHeard)
		}
	}
}

// seat gives g its place, or else an answer, and reports which.
func (r *root) seat(g *guest) bool {
	r.mu.Lock()
	holder, whole := r.guests[g.Rank], r.generation != 0
	if !whole && r.verdict == nil {
		switch {
		case g.Size != r.meeting.Size:
			r.endLocked(wire.Frame(wire.FrameFault, conflict(r.meeting.hello, g.Hello).Encode()), true)
		case holder != nil:
			r.endLocked(wire.Frame(wire.FrameFault, conflict(holder.Hello, g.Hello).Encode()), true)
		default:
			if r.guests[g.Rank] = g; len(r.guests) == r.meeting.Size {
				r.welcomeLocked()
			}
			r.mu.Unlock()
			return true
		}
	}
	verdict, m := r.verdict, r.mesh
	r.mu.Unlock()

	switch {
	case !whole:
		_, _ = g.conn.Write(verdict)
	case holder == nil:
		_ = say(g.conn, wire.FrameFault, conflict(r.meeting.hello, g.Hello).Encode())
	case holder.process != g.process && m != nil && m.answers(r.ctx, g.Rank):
		_ = say(g.conn, wire.FrameFault, conflict(holder.Hello, g.Hello).Encode())
	default: // it belongs to the job's next world
		_ = say(g.conn, wire.FrameRetry, nil)
	}
	return false
}

func (r *root) welcomeLocked() {
	r.generation = newGeneration()
	// A rank on this host may have come by loopback. It is reached where the root was.
	var here []netip.Addr
	for rank := range len(r.guests) {
		if local, _, beside := r.guests[rank].ends(); !beside {
			here = union(here, []netip.Addr{local})
		}
	}
	table := make([][]byte, len(r.guests))
	for rank, g := range r.guests {
		member := Member{Host: g.Host, Addrs: g.addrs, port: g.port}
		if _, remote, beside := g.ends(); !g.pinned && !beside {
			member.Addrs = union([]netip.Addr{remote}, g.addrs)
		} else if !g.pinned {
			member.Addrs = union(here, g.addrs)
		}
		if len(member.Addrs) == 0 {
			member.Addrs = []netip.Addr{loopback4, loopback6}
		}
		table[rank] = member.encode()
	}
	for rank, g := range r.guests {
		_ = say(g.conn, wire.FrameWelcome, encodeWelcome(r.generation, table, rank)) // its neighbours will miss it
	}
}

// ends returns the addresses of the root's end of g's connection and of g's, and whether they are on one host.
func (g *guest) ends() (local, remote netip.Addr, beside bool) {
	local, remote = endpointOf(g.conn.LocalAddr()).Addr(), endpointOf(g.conn.RemoteAddr()).Addr()
	return local, remote, local == remote || remote.IsLoopback()
}

func newGeneration() uint64 { return rand.Uint64() | 1 }

func (r *root) callOff(fault *wire.Fault) {
	r.end(wire.Frame(wire.FrameFault, fault.Encode()), fault.Kind == wire.Mismatch)
}

func (r *root) end(verdict []byte, disputed bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.endLocked(verdict, disputed)
}

// endLocked calls the meeting off, unless it is over.
func (r *root) endLocked(verdict []byte, disputed bool) {
	if r.generation != 0 || r.verdict != nil {
		return
	}
	r.verdict, r.disputed = verdict, disputed
	for _, g := range r.guests {
		_ = g.conn.SetWriteDeadline(time.Now().Add(lastWordTimeout))
		_, _ = g.conn.Write(verdict)
	}
}

// handOver lets the root of a whole world linger in the background.
func (r *root) handOver(m *World) {
	r.mu.Lock()
	r.mesh = m
	r.mu.Unlock()
	m.running.Go(func() {
		sleep(r.ctx, linger)
		r.close()
	})
}

// dismiss closes the root of a meeting that has failed. After a dispute it
// first lingers, since the caller will exit and leave late ranks waiting.
func (r *root) dismiss(ctx context.Context) {
	r.mu.Lock()
	disputed := r.disputed
	r.mu.Unlock()
	if disputed {
		select {
		case <-r.allHeard:
		case <-time.After(linger):
		case <-ctx.Done():
		}
	}
	r.close()
}

func (r *root) close() {
	r.closing.Do(func() {
		r.mu.Lock() // wait for a welcome or a verdict that is going out
		r.stop()
		r.mu.Unlock()
		r.door.close()
		r.running.Wait()
	})
}
