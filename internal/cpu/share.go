package cpu

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/clusterenv/sdk/internal/control"
	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/sys"
	"github.com/clusterenv/sdk/internal/transport/shm"
)

// How a rank's attempt to attach to its host's memory went.
const (
	attached = iota
	created  // and attached
	failed
)

// listenPatience is how long a rank that has taken a socket's name gets to listen on it.
const listenPatience = 2 * time.Second

// shareMemory attaches this rank to its host's memory, which the first of its ranks to come
// creates. Where any cannot, or two have each created one, its ranks become hosts of their own.
func (e *Engine) shareMemory(ctx context.Context, placements []placement) error {
	members := e.layout.Members(e.layout.HostOf(e.rank))
	outcome, trouble := attached, error(nil)
	if len(members) > 1 {
		source := memorySource{
			world: e.world, layout: e.tuning.memory(len(members), e.size),
			// An abstract socket leaves no file, and only this network namespace can reach it.
			socket: &net.UnixAddr{Net: "unix", Name: fmt.Sprintf("@clusterenv-%016x-%d", e.world.Generation(), members[0])},
		}
		e.host.Group, trouble = source.attach(ctx, slices.Index(members, int32(e.rank)))
		if source.stop != nil {
			defer source.stop()
			outcome = created
		}
		if trouble != nil {
			outcome = failed
		}
	}
	outcomes, err := e.world.AllGather(ctx, wire.Encoder(nil).Int(outcome))
	if err != nil {
		return err
	}

	regroup := false
	for host := range e.layout.Hosts() {
		ranks := e.layout.Members(host)
		first := firstApart(ranks, outcomes)
		if first < 0 {
			continue
		}
		for _, rank := range ranks {
			placements[rank].shares, regroup = false, true
		}
		if first == e.rank {
			if trouble == nil {
				trouble = errors.New("the ranks cannot reach each other's Unix sockets")
			}
			e.world.Settings().Log.Warn("no shared memory: this node's ranks will use TCP", "rank", e.rank, "reason", sys.ExplainLimit(trouble))
		}
	}
	if !placements[e.rank].shares && e.host.Group != nil {
		e.host.Close()
		e.host.Group = nil
	}
	if regroup {
		e.layout = layoutOf(placements, e.tuning.Group)
	}
	return nil
}

// firstApart returns the first of a host's ranks that has failed or, if none has, one that has created a second memory, or -1.
func firstApart(ranks []int32, outcomes control.Records) int {
	apart, memories := -1, 0
	for _, rank := range ranks {
		switch wire.NewDecoder(outcomes.Of(int(rank))).Uint() {
		case attached:
		case created:
			if memories++; memories == 2 {
				apart = int(rank)
			}
		default:
			return int(rank)
		}
	}
	return apart
}

// A memorySource is the socket at which the ranks of a host get its memory.
type memorySource struct {
	world  *control.World
	socket *net.UnixAddr
	layout shm.Layout
	stop   func() // set if this rank serves it
}

func (s *memorySource) attach(ctx context.Context, member int) (*shm.Group, error) {
	conn, err := s.dial(ctx)
	if err != nil {
		return nil, err
	}
	var files []*os.File
	err = s.world.Authenticate(ctx, conn, func() (err error) {
		files, err = shm.Receive(conn)
		return err
	})
	if err != nil {
		shm.CloseAll(files)
		return nil, err
	}
	return shm.Attach(files, s.layout, member)
}

// dial connects to the socket, and first serves it if no other rank does.
func (s *memorySource) dial(ctx context.Context) (*net.UnixConn, error) {
	for pause := time.Millisecond; ; pause *= 2 {
		conn, err := net.DialUnix("unix", nil, s.socket)
		if !errors.Is(err, syscall.ECONNREFUSED) || pause > listenPatience {
			return conn, err
		}
		if err := s.serve(); errors.Is(err, syscall.EADDRINUSE) {
			sys.Sleep(ctx, pause)
		} else if err != nil {
			return nil, err
		}
	}
}

// serve creates the memory, and hands it to the ranks that come.
func (s *memorySource) serve() error {
	files, err := shm.Create(s.layout)
	if err != nil {
		return err
	}
	listener, err := net.ListenUnix("unix", s.socket)
	if err != nil {
		shm.CloseAll(files)
		return err
	}
	stopServing := s.world.Serve(listener, func(conn net.Conn) {
		_ = shm.Send(conn.(*net.UnixConn), files) // the other end complains
	})
	s.stop = func() { stopServing(); shm.CloseAll(files) }
	return nil
}
