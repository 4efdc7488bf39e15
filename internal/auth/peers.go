package auth

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/clusterenv/sdk/internal/launcher/address"
)

const (
	// A name is looked up again after lookupInterval, since a pod gets its record some time after it starts.
	lookupInterval = time.Second
	lookupTimeout  = 5 * time.Second
	maxLookups     = 16 // at once, for one connection
)

// peerList gives the key to the hosts that a platform lists, on a network that
// is private to the job's owner and on which no host can take another's address.
type peerList struct {
	names   []string
	resolve func(ctx context.Context, network, host string) ([]netip.Addr, error)

	mu     sync.Mutex
	listed map[netip.Addr]bool
	asked  map[string]time.Time
}

func newPeerList(hosts []string) *peerList {
	l := &peerList{resolve: net.DefaultResolver.LookupNetIP, listed: map[netip.Addr]bool{}, asked: map[string]time.Time{}}
	for _, host := range hosts {
		if addr, err := netip.ParseAddr(host); err == nil {
			l.listed[addr.Unmap().WithZone("")] = true
		} else {
			l.names = append(l.names, host)
		}
	}
	return l
}

func (l *peerList) issue(conn net.Conn, host string, k key) ([]byte, error) {
	from := endpoint(conn.RemoteAddr()).Addr()
	if from.IsLoopback() || from == endpoint(conn.LocalAddr()).Addr() {
		return sameUser{}.issue(conn, host, k)
	}
	if !l.has(from) {
		l.lookUp(host)
	}
	if !l.has(from) {
		return nil, fmt.Errorf("%v is not among the platform's peers", from)
	}
	return k[:], nil
}

// ErrNotListed is a refusal that is not final, because the listener may not yet find the dialer's name.
var ErrNotListed = errors.New("the other end does not find this one's address among the platform's peers")

// redeem trusts the listener, which was reached at the address that the platform gave.
func (l *peerList) redeem(conn net.Conn, issued []byte) (key, error) {
	if len(issued) != len(key{}) {
		return key{}, fmt.Errorf("%w; check that one of their names resolves to %v, or %s", ErrNotListed, endpoint(conn.LocalAddr()).Addr(), setSecret)
	}
	return key(issued), nil
}

func (l *peerList) has(addr netip.Addr) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.listed[addr]
}

// lookUp resolves the listed name that host stands for, or all if it stands for none.
func (l *peerList) lookUp(host string) {
	names := l.names
	if i := slices.IndexFunc(names, func(name string) bool { return address.FirstLabel(name) == address.FirstLabel(host) }); i >= 0 {
		names = names[i : i+1]
	}
	ctx, cancel := context.WithTimeout(context.Background(), lookupTimeout)
	defer cancel()
	var lookups sync.WaitGroup
	slots := make(chan struct{}, maxLookups)
	for _, name := range names {
		slots <- struct{}{}
		lookups.Go(func() {
			defer func() { <-slots }()
			l.lookUpName(ctx, name)
		})
	}
	lookups.Wait()
}

func (l *peerList) lookUpName(ctx context.Context, name string) {
	l.mu.Lock()
	due := time.Since(l.asked[name]) > lookupInterval
	if due {
		l.asked[name] = time.Now()
	}
	l.mu.Unlock()
	if !due {
		return
	}
	addrs, _ := l.resolve(ctx, "ip", name) // the dialer tries again
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, addr := range addrs {
		l.listed[addr.Unmap().WithZone("")] = true
	}
}
