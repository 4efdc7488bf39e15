package rendezvous

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/sys"
)

// maxAnonymous bounds the connections that have proved nothing. The oldest makes
// room for a new one, and a node that is dropped dials again.
const maxAnonymous = 256

// A member is a node that waits for its rank.
type member struct {
	Request
	conn net.Conn      // nil for node 0 itself
	gone chan struct{} // closed when it hangs up
}

type server struct {
	Config
	host    string
	changes chan *member // each once when it comes, and once when it is gone
	running sync.WaitGroup

	mu        sync.Mutex
	anonymous []net.Conn
	acceptErr error
}

func (c Config) serve(ctx context.Context, listener net.Listener, own Request) (Place, error) {
	s := &server{Config: c, host: own.Host, changes: make(chan *member)}
	serving, stop := context.WithCancel(context.WithoutCancel(ctx))
	s.running.Go(func() { s.accept(serving, listener) })
	defer s.running.Wait()
	defer stop()

	own.Rank = 0
	members, err := s.gather(ctx, &member{Request: own})
	listener.Close()
	place := Place{Instance: strings.ToLower(rand.Text()[:12])}
	if err != nil {
		place.Error = err.Error()
	} else {
		number(members)
	}
	for _, m := range members[1:] {
		_ = json.NewEncoder(m.conn).Encode(Place{m.Rank, place.Instance, place.Error}) // one that is gone is missed later
	}
	// The end that hangs up first keeps its port for a minute, and rank 0 needs this one.
	patience, cancel := context.WithTimeout(serving, time.Second)
	defer cancel()
	for _, m := range members[1:] {
		select {
		case <-m.gone:
		case <-patience.Done():
		}
	}
	return place, err
}

// gather returns the members, with node 0 first, once all have come or one is wrong.
func (s *server) gather(ctx context.Context, own *member) ([]*member, error) {
	members := []*member{own}
	for len(members) < own.Count {
		select {
		case <-ctx.Done():
			s.mu.Lock()
			defer s.mu.Unlock()
			err := fmt.Errorf("only %d of the job's %d nodes (%s) came to %s before %w", len(members), own.Count, hosts(members), s.address(), context.Cause(ctx))
			return members, errors.Join(err, s.acceptErr)
		case m := <-s.changes:
			if i := slices.Index(members, m); i >= 0 {
				members = slices.Delete(members, i, i+1)
				continue
			}
			twin := slices.IndexFunc(members, func(other *member) bool { return other.Rank == m.Rank })
			members = append(members, m)
			if m.Count != own.Count {
				return members, fmt.Errorf("%s says that the job has %d nodes, and %s that it has %d; give every node the same number", own.Host, own.Count, m.Host, m.Count)
			}
			if twin >= 0 && m.Rank != AnyRank {
				return members, fmt.Errorf("%s and %s both have the node rank %d; give each its own, or none", members[twin].Host, m.Host, m.Rank)
			}
		}
	}
	return members, nil
}

func hosts(members []*member) string {
	const shown = 16
	var names []string
	for _, m := range members[:min(len(members), shown)] {
		names = append(names, m.Host)
	}
	if len(members) > shown {
		names = append(names, "...")
	}
	return strings.Join(names, ", ")
}

// number gives the free ranks to the members that have none. Shorter names come
// first, so that node9 is before node10.
func number(members []*member) {
	taken := map[int]bool{}
	for _, m := range members {
		taken[m.Rank] = true
	}
	next := 0
	for _, m := range slices.SortedStableFunc(slices.Values(members), func(a, b *member) int {
		return cmp.Or(len(a.Host)-len(b.Host), strings.Compare(a.Host, b.Host))
	}) {
		if m.Rank == AnyRank {
			for taken[next] {
				next++
			}
			m.Rank, taken[next] = next, true
		}
	}
}

func (s *server) accept(ctx context.Context, listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		s.mu.Lock()
		if err != nil {
			s.acceptErr = sys.ExplainLimit(err)
		} else {
			s.anonymous = append(s.anonymous, conn)
			s.running.Go(func() { s.follow(ctx, conn) })
		}
		if len(s.anonymous) > maxAnonymous || err != nil && len(s.anonymous) > 0 {
			s.anonymous[0].Close()
			s.anonymous = s.anonymous[1:]
		}
		s.mu.Unlock()
		if err != nil {
			time.Sleep(10 * time.Millisecond)
		}
	}
}

// follow reports a node's coming and going, if it proves membership.
func (s *server) follow(ctx context.Context, conn net.Conn) {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	m := &member{conn: conn, gone: make(chan struct{})}
	_ = conn.SetDeadline(time.Now().Add(handshakeTimeout))
	_, err := wire.Answer(conn, s.hello(s.host), s.Proof)
	s.mu.Lock()
	s.anonymous = slices.DeleteFunc(s.anonymous, func(c net.Conn) bool { return c == conn })
	s.mu.Unlock()
	if err != nil || json.NewDecoder(conn).Decode(&m.Request) != nil {
		return
	}
	_ = conn.SetDeadline(time.Time{})
	report := func() {
		select {
		case s.changes <- m:
		case <-ctx.Done():
		}
	}
	report()
	_, _ = io.Copy(io.Discard, conn)
	close(m.gone)
	report()
}
