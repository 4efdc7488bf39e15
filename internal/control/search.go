package control

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/clusterenv/sdk/internal/auth"
	"github.com/clusterenv/sdk/internal/control/socket"
	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/settings"
	"github.com/clusterenv/sdk/internal/sys"
)

// A rank retries quickly at first, since ranks start within milliseconds of
// each other, and then slowly enough that thousands do not swamp a host.
// The later a port is in the series, the less often it is tried. The root of a
// larger job takes longer to start and to answer, so its ranks wait longer at first.
const (
	firstRetry     = 2 * time.Millisecond
	slowestRetry   = 250 * time.Millisecond
	portStagger    = 100 * time.Millisecond
	retryPerRank   = 200 * time.Microsecond
	staggerPerRank = 2 * time.Millisecond
	maxStagger     = 3 * time.Second
	firstLookup    = 100 * time.Millisecond
	slowLookup     = 2 * time.Second
	// attemptTimeout ends an attempt on a host that is not up, or a port that stays silent.
	attemptTimeout = 10 * time.Second
	// ipv4Timeout is how long a root that has answered by IPv6 gets to answer by IPv4 too.
	ipv4Timeout = 250 * time.Millisecond
)

// errHostHere ends a search that finds the coordinator to be this host.
var errHostHere = errors.New("the root belongs on this host")

// findRoot searches until ctx ends, and then says what was in the way.
func (r *rendezvous) findRoot(ctx context.Context) (*socket.Greeted, error) {
	s, where := &search{rendezvous: r, standby: r.Standby}, strings.Join(r.hosts, " or ")
	defer r.remind(func() {
		r.Settings.Log.Warn("waiting for the root: rank 0 is missing or out of reach", "rank", r.Rank, "at", where, "reason", s.whyNot())
	})()
	g, err := s.run(ctx)
	switch {
	case err == nil || !errors.Is(ctx.Err(), context.DeadlineExceeded):
		return g, err
	case s.duplicate != nil:
		return nil, s.duplicate
	}
	return nil, &wire.Fault{
		Kind: wire.Missing, Ranks: []int{0},
		Who: claimOf(r.hello, fmt.Sprintf("found no root at %s, port %s (%s)", where, r.portList(), s.whyNot())),
		Remedy: "check that rank 0 started there with the same job id and has not failed already, and that no firewall is in the way, or raise " +
			settings.TimeoutVar,
	}
}

// A search looks for the root at every address of the coordinator and every
// port of the series at once, so that none that is wrong or silent holds it up.
type search struct {
	*rendezvous
	standby   bool // end with errHostHere if the coordinator is this host
	rivalPort int  // if set, look only for a root that outranks this process's, which is at that port

	finish  context.CancelCauseFunc
	running sync.WaitGroup

	mu        sync.Mutex
	ipv4      netip.Addr // the coordinator's, if it has one
	found     *socket.Greeted
	obstacle  error       // the most telling reason why no root has been found
	refusedAt time.Time   // when a root first refused the proof
	duplicate *wire.Fault // from the root of an older world, which has this rank
}

// run returns a connection to the root, proven but not checked in.
func (s *search) run(ctx context.Context) (*socket.Greeted, error) {
	ctx, s.finish = context.WithCancelCause(ctx)
	var known []netip.Addr
	for pause := firstLookup; ctx.Err() == nil; pause = min(2*pause, slowLookup) {
		named := false
		for _, host := range s.hosts {
			addrs, literal := s.resolve(ctx, host)
			named = named || !literal
			for _, addr := range addrs {
				if !slices.Contains(known, addr) {
					known = append(known, addr)
					s.running.Go(func() { s.tryPorts(ctx, addr) })
				}
			}
		}
		if !named {
			<-ctx.Done()
		}
		sys.Sleep(ctx, pause)
	}
	s.running.Wait()
	if s.found != nil {
		return s.found, nil
	}
	return nil, context.Cause(ctx)
}

func (s *search) resolve(ctx context.Context, host string) (addrs []netip.Addr, literal bool) {
	if addr, err := netip.ParseAddr(host); err == nil {
		return []netip.Addr{addr.Unmap()}, true
	}
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	addrs, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	s.note(ctx, err)
	for i := range addrs {
		addrs[i] = addrs[i].Unmap()
	}
	if i := slices.IndexFunc(addrs, func(a netip.Addr) bool { return a.Is4() && !a.IsLoopback() }); i >= 0 {
		s.mu.Lock()
		s.ipv4 = addrs[i]
		s.mu.Unlock()
	}
	return addrs, false
}

// tryPorts starts to poll each port of addr in its turn.
func (s *search) tryPorts(ctx context.Context, addr netip.Addr) {
	ports, rarity := s.rootPorts, time.Duration(0)
	if s.standby && socket.IsLocal(addr) {
		s.running.Go(func() {
			if sys.Sleep(ctx, s.StandbyDelay) {
				s.finish(errHostHere)
			}
		})
	}
	if s.rivalPort != 0 && socket.IsLocal(addr) {
		ports = ports[:slices.Index(ports, s.rivalPort)]
	}
	if s.ports.Loopback && addr.Is6() { // it serves only hosts that lack IPv4
		rarity = 3
	}
	start, size := time.Now().Add(min(time.Duration(s.Size)*staggerPerRank, maxStagger)), time.Duration(s.Size)
	due := ctx // ends when the port before turns out to be held by something else
	for _, port := range ports {
		pause, slowest := min(firstRetry+size*retryPerRank, slowestRetry), slowestRetry
		if rarity > 0 {
			pause, slowest = rarity*rarity*portStagger, rarity*rarity*4*slowestRetry
			if sys.Sleep(due, pause+time.Until(start)); ctx.Err() != nil {
				return
			}
		}
		var taken context.CancelFunc
		due, taken = context.WithCancel(ctx)
		s.running.Go(func() {
			defer taken()
			s.poll(ctx, netip.AddrPortFrom(addr, uint16(port)), pause, slowest, taken)
		})
		rarity++
	}
}

// poll tries a port until the search ends, and calls taken if anything but the root answers there.
func (s *search) poll(ctx context.Context, at netip.AddrPort, pause, slowest time.Duration, taken func()) {
	for ; ctx.Err() == nil; pause = min(pause*3/2, slowest) {
		err := s.try(ctx, at)
		refused := errors.Is(err, auth.ErrRefused)
		if s.note(ctx, err); refused {
			pause = 4 * slowestRetry
		}
		if err == nil || refused || errors.Is(err, wire.ErrStranger) || socket.HungUp(err) {
			taken()
		}
		sys.Sleep(ctx, pause/2+rand.N(pause))
	}
}

// try makes one attempt, and ends the search if that settles it.
func (s *search) try(ctx context.Context, at netip.AddrPort) error {
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	g, err := s.dialPreferringIPv4(ctx, at)
	if errors.Is(err, auth.ErrRefused) {
		return fmt.Errorf("the root at %v: %w", at, err)
	} else if err != nil {
		return err
	}
	if g.Peer.Generation != 0 && g.Peer.Version == wire.Version {
		// Its world is whole: either this rank is one too many, or that is the job's previous world.
		defer g.Conn.Close()
		_, err := s.checkIn(ctx, g, checkIn{})
		if fault, ok := errors.AsType[*wire.Fault](err); ok && fault.Kind == wire.Mismatch {
			s.finish(fault)
		} else if retry, ok := errors.AsType[*retryError](err); ok {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.duplicate = retry.duplicate
		}
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.found != nil {
		return g.Conn.Close()
	}
	s.found = g
	s.finish(nil)
	return nil
}

func (s *search) dial(ctx context.Context, addr netip.Addr, port uint16) (*socket.Greeted, error) {
	dialer := socket.Dialer{Hello: s.hello, Proof: s.Proof}
	return dialer.Dial(ctx, []netip.Addr{addr}, int(port), func(peer wire.Hello) bool {
		return peer.Purpose == wire.ForCheckIn && peer.Instance != s.hello.Instance
	})
}

// dialPreferringIPv4 keeps a name with both kinds of address from giving either by
// chance. The connection's addresses become the ranks', and go on to frameworks.
func (s *search) dialPreferringIPv4(ctx context.Context, at netip.AddrPort) (*socket.Greeted, error) {
	g, err := s.dial(ctx, at.Addr(), at.Port())
	s.mu.Lock()
	ipv4 := s.ipv4
	s.mu.Unlock()
	if err != nil || at.Addr().Is4() || !ipv4.IsValid() {
		return g, err
	}
	ctx, cancel := context.WithTimeout(ctx, ipv4Timeout)
	defer cancel()
	if other, err := s.dial(ctx, ipv4, at.Port()); err == nil {
		g.Conn.Close()
		return other, nil
	}
	return g, nil
}

// note keeps the reason for a failed attempt, and ends a search that is hopeless.
func (s *search) note(ctx context.Context, err error) {
	// A dial can see that the deadline has passed before the context does.
	if end, limited := ctx.Deadline(); err == nil || ctx.Err() != nil || limited && time.Now().After(end) {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case sys.LimitReached(err):
		s.finish(sys.ExplainLimit(err))
	case errors.Is(err, auth.ErrOtherUser) && len(s.rootPorts) > 1: // our root will take the next port, however late it comes
		s.obstacle = err
	case errors.Is(err, auth.ErrRefused):
		// It may be another job's, with ours yet to take the next port.
		s.obstacle = err
		if s.refusedAt.IsZero() {
			s.refusedAt = time.Now()
		} else if time.Since(s.refusedAt) > linger && s.rivalPort == 0 {
			s.finish(err)
		}
	case supersedes(err, s.obstacle):
		s.obstacle = err
	}
}

// supersedes reports whether err says more than an earlier obstacle. Most ports of
// the series have no listener, which must not hide what a root at another has answered.
func supersedes(err, earlier error) bool {
	switch {
	case errors.Is(earlier, auth.ErrRefused), errors.Is(earlier, auth.ErrNotListed):
		return false
	case errors.Is(earlier, syscall.ECONNREFUSED):
		return !errors.Is(err, syscall.ECONNREFUSED)
	}
	return true
}

// whyNot says what has kept the search from finding a root.
func (s *search) whyNot() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.duplicate != nil:
		return s.duplicate.Error()
	case s.obstacle != nil:
		return s.obstacle.Error()
	}
	return "no answer"
}
