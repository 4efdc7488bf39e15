// Package message carries tagged messages between the ranks of a world, apart
// from its collectives.
//
// A rank opens one stream to each rank that it sends to: a ring in shared memory
// within a host, and a TCP connection otherwise. A receiver reads the streams
// itself while it spins. A goroutine for each stream reads the rest, so that a
// sender does not wait for a receiver until the inbox is full.
package message

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/clusterenv/sdk/internal/control"
	"github.com/clusterenv/sdk/internal/control/wire"
)

// Any matches every rank, or every tag.
const Any = -1

const (
	// maxPolledSockets bounds the system calls in each turn of a receiver's spin.
	maxPolledSockets = 4
	// departureCheck is how often a rank that waits looks whether a peer has closed.
	departureCheck = 50 * time.Millisecond
)

// A Config describes one rank of a world.
type Config struct {
	World      *control.World
	Rank, Size int
	// Local reports whether a rank shares memory with this one.
	Local func(rank int) bool
	// Err returns why the world has ended, once it has.
	Err func() error
	// Oversubscribed says that a rank which spins keeps another from running.
	Oversubscribed bool
	// PeerTimeout is how long a connection may be broken before that fails the world.
	PeerTimeout time.Duration
}

// An Endpoint is one rank's end of all its streams. It is safe for concurrent use.
type Endpoint struct {
	Config
	ended      <-chan struct{} // the world has failed or closed
	ctx        context.Context // ends with Close
	cancel     context.CancelFunc
	background sync.WaitGroup

	inbox    inbox
	peers    atomic.Pointer[[]atomic.Pointer[peer]] // made at first use
	polled   atomic.Pointer[[]*reader]              // those that a receiver from Any reads itself
	rotation atomic.Uint32                          // of the reader that ReceiveShort begins with, so that none starves
	mu       sync.Mutex                             // for changes to peers and polled, and to start goroutines
	sockets  int                                    // in polled
}

// A peer is the state of the traffic with one rank.
type peer struct {
	writer writer
	reader atomic.Pointer[reader]
	unread sender
}

// Open starts to accept streams. Close the Endpoint after the world.
func Open(cfg Config) *Endpoint {
	e := &Endpoint{Config: cfg, ended: cfg.World.Failed()}
	e.ctx, e.cancel = context.WithCancel(context.Background())
	e.polled.Store(new([]*reader))
	e.start(func() {
		for {
			rank, conn := e.World.AcceptAny(e.ctx, wire.ForTagged)
			if conn == nil {
				return
			}
			if !e.start(func() { e.serve(rank, conn) }) {
				conn.Close()
			}
		}
	})
	return e
}

// Close ends every stream and drops the unread messages. What has been sent is still delivered.
func (e *Endpoint) Close() {
	e.mu.Lock()
	e.cancel()
	e.mu.Unlock()
	e.background.Wait()
	e.inbox.clear()
}

// start runs f in the background, unless the Endpoint is closed.
func (e *Endpoint) start(f func()) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.ctx.Err() != nil {
		return false
	}
	e.background.Go(f)
	return true
}

func (e *Endpoint) peer(rank int) *peer {
	if peers := e.peers.Load(); peers != nil {
		if p := (*peers)[rank].Load(); p != nil {
			return p
		}
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.peers.Load() == nil {
		peers := make([]atomic.Pointer[peer], e.Size)
		e.peers.Store(&peers)
	}
	slot := &(*e.peers.Load())[rank]
	slot.CompareAndSwap(nil, &peer{writer: writer{turn: turn{freed: make(chan struct{}, 1)}}, unread: sender{rank: rank}})
	return slot.Load()
}

// register makes r known to receivers.
func (e *Endpoint) register(r *reader) {
	e.peer(r.rank).reader.Store(r)
	e.mu.Lock()
	defer e.mu.Unlock()
	if r.ring == nil {
		if e.sockets == maxPolledSockets {
			return
		}
		e.sockets++
	}
	polled := append(slices.Clone(*e.polled.Load()), r)
	e.polled.Store(&polled)
}

// check returns an error if a call may not begin or go on.
func (e *Endpoint) check(ctx context.Context) error {
	select {
	case <-e.ended:
		return e.Err()
	default:
		return ctx.Err()
	}
}

// lose fails the world because of rank.
func (e *Endpoint) lose(rank int, cause error) error {
	_ = e.World.Lose(rank, cause)
	return e.Err()
}

// broke fails the world because a connection with rank has ended, unless that
// turns out to be because rank has closed. Messages may have been lost with it.
func (e *Endpoint) broke(rank int, cause error) {
	ticker := time.NewTicker(departureCheck)
	defer ticker.Stop()
	for deadline := time.Now().Add(e.PeerTimeout); !e.World.Departed(rank); {
		select {
		case <-e.ended:
			return
		case now := <-ticker.C:
			if now.After(deadline) {
				_ = e.lose(rank, cause)
				return
			}
		}
	}
}

func (e *Endpoint) checkRank(name string, rank int) error {
	if rank < 0 || rank >= e.Size {
		return fmt.Errorf("%s is %d; want a rank from 0 to %d", name, rank, e.Size-1)
	}
	return nil
}

var errNegativeTag = errors.New("want a tag of 0 or more")
