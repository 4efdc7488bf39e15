package control

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/clusterenv/sdk/internal/auth"
	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/sys"
)

// A rank retries quickly at first, since ranks start within milliseconds of
// each other, and then slowly enough that thousands do not swamp a host.
// The later a port is in the series, the less often it is tried.
const (
	firstRetry   = 2 * time.Millisecond
	slowestRetry = 250 * time.Millisecond
	portStagger  = 100 * time.Millisecond
	firstLookup  = 100 * time.Millisecond
	slowLookup   = 2 * time.Second
	// knockTimeout ends an attempt on a host that is not up, or a port that stays silent.
	knockTimeout = 10 * time.Second
)

// errHostHere ends a search that finds the coordinator to be this host.
var errHostHere = errors.New("the root belongs on this host")

// A search looks for the root at every address of the coordinator and every
// port of the series at once, so that none that is wrong or silent holds it up.
type search struct {
	*meeting
	standby bool  // end with errHostHere if the coordinator is this host
	rival   *root // look only for a root that outranks this one

	finish context.CancelCauseFunc
	knocks sync.WaitGroup

	mu          sync.Mutex
	found       *greeted
	obstacle    error     // the most telling reason why no root has been found
	wrongSecret time.Time // when a root first refused the secret
}

// run returns a connection to the root, proven but not checked in.
func (s *search) run(ctx context.Context) (greeted, error) {
	ctx, s.finish = context.WithCancelCause(ctx)
	var known []netip.Addr
	for pause := firstLookup; ; pause = min(2*pause, slowLookup) {
		for _, host := range s.hosts {
			for _, addr := range s.resolve(ctx, host) {
				if !slices.Contains(known, addr) {
					known = append(known, addr)
					s.visit(ctx, addr)
				}
			}
		}
		if !sleep(ctx, pause) {
			break
		}
	}
	s.knocks.Wait()
	if s.found != nil {
		return *s.found, nil
	}
	return greeted{}, context.Cause(ctx)
}

func (s *search) resolve(ctx context.Context, host string) []netip.Addr {
	if addr, err := netip.ParseAddr(host); err == nil {
		return []netip.Addr{addr.Unmap()}
	}
	ctx, cancel := context.WithTimeout(ctx, knockTimeout)
	defer cancel()
	addrs, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	s.note(ctx, err)
	for i := range addrs {
		addrs[i] = addrs[i].Unmap()
	}
	return addrs
}

func (s *search) visit(ctx context.Context, addr netip.Addr) {
	ports := s.ports
	if s.standby && isLocal(addr) {
		s.knocks.Go(func() {
			if sleep(ctx, s.StandbyDelay) {
				s.finish(errHostHere)
			}
		})
	}
	if s.rival != nil && isLocal(addr) {
		ports = ports[:slices.Index(ports, portOf(s.rival.door.listener))]
	}
	for i, port := range ports {
		s.knocks.Go(func() {
			pause, slowest := firstRetry, slowestRetry
			if rarity := i + s.skew(addr); rarity > 0 {
				pause, slowest = time.Duration(rarity*rarity)*portStagger, time.Duration(rarity*rarity)*4*slowestRetry
				sleep(ctx, pause)
			}
			for ; ctx.Err() == nil; pause = min(pause*3/2, slowest) {
				err := s.knock(ctx, netip.AddrPortFrom(addr, uint16(port)))
				if s.note(ctx, err); errors.Is(err, auth.ErrRefused) { // each refusal is a warning in the root's log
					pause = 4 * slowestRetry
				}
				sleep(ctx, pause/2+rand.N(pause))
			}
		})
	}
}

// skew puts off the IPv6 loopback address, which serves only hosts that lack the other.
func (s *search) skew(addr netip.Addr) int {
	if addr == loopback6 && len(s.binder.loopback) > 0 {
		return 3
	}
	return 0
}

// knock makes one attempt, and ends the search if that settles it.
func (s *search) knock(ctx context.Context, at netip.AddrPort) error {
	ctx, cancel := context.WithTimeout(ctx, knockTimeout)
	defer cancel()
	g, err := greet(ctx, at, s.hello)
	if err != nil {
		return err
	}
	if g.Peer.Purpose != wire.ForCheckIn || g.Peer.Instance == s.hello.Instance {
		g.conn.Close()
		return wire.ErrStranger
	}
	if err := g.prove(ctx, s.Proof); err != nil {
		return fmt.Errorf("the root at %v: %w", at, err)
	}
	if g.Peer.Generation != 0 && g.Peer.Version == wire.Version {
		// Its world is whole: either this rank is one too many, or that is the job's previous world.
		defer g.conn.Close()
		_, err := s.converse(ctx, g.conn, claim{process: processID})
		if fault, ok := errors.AsType[*wire.Fault](err); ok && fault.Kind == wire.Mismatch {
			s.finish(fault)
		}
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.found != nil {
		return g.conn.Close()
	}
	s.found = &g
	s.finish(nil)
	return nil
}

// note keeps the reason for a failed attempt, and ends a search that is hopeless.
func (s *search) note(ctx context.Context, err error) {
	if err == nil || ctx.Err() != nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case sys.LimitReached(err):
		s.finish(sys.ExplainLimit(err))
	case errors.Is(err, auth.ErrRefused):
		// It may be another job's, with ours yet to take the next port.
		s.obstacle = err
		if s.wrongSecret.IsZero() {
			s.wrongSecret = time.Now()
		} else if time.Since(s.wrongSecret) > linger {
			s.finish(err)
		}
	case s.wrongSecret.IsZero() && (!errors.Is(s.obstacle, syscall.ECONNREFUSED) || !errors.Is(err, syscall.ECONNREFUSED)):
		s.obstacle = err
	}
}

// whyNot says what has kept the search from finding a root.
func (s *search) whyNot() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.obstacle == nil {
		return "no answer"
	}
	return s.obstacle.Error()
}
