package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/clusterenv/sdk/internal/auth"
	"github.com/clusterenv/sdk/internal/control/socket"
	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/launcher/address"
	"github.com/clusterenv/sdk/internal/sys"
)

const (
	// Ranks start within milliseconds of each other, or else far apart.
	firstRetry, slowestRetry = 5 * time.Millisecond, 500 * time.Millisecond
	// portStagger is how much later and less often each further port of the series is tried.
	portStagger = 200 * time.Millisecond
)

// A registry is a host at which ranks check in, on a port that follows from the
// job. The first is the coordinator's. Where the launcher names the nodes, the
// deputies keep two more, for ranks that cannot reach the first.
type registry struct {
	hosts    []string
	obstacle error // of the last attempt on the first port, under Agent.mu
	reached  bool
}

func (a *Agent) findRegistries() {
	first := cmp.Or(a.Settings.RendezvousHost, a.Info.CoordinatorAddr)
	if a.ports.Loopback = a.Info.NumNodes == 1 || address.NamesLoopback(first); a.ports.Loopback {
		a.registries = []*registry{{hosts: []string{"127.0.0.1", "::1"}}}
		return
	}
	a.registries = []*registry{{hosts: []string{first}}}
	for node := 1; node < min(len(a.Nodes), 3); node++ {
		if len(a.Nodes[node]) > 0 {
			a.registries = append(a.registries, &registry{hosts: a.Nodes[node]})
		}
	}
}

func (a *Agent) registryPorts() []int { return socket.RootPorts(a.hello.Job, a.Settings, a.Info.Port) }

func (a *Agent) openRegistry() error {
	keeps := a.Info.Rank == 0 || a.self.Deputy > 0 && len(a.registries) > 1
	if !keeps && a.Info.LocalRank == 0 && !a.ports.Loopback {
		// Under torchrun rank 0 need not be on the coordinator's host.
		addrs, _ := a.resolve(a.registries[0].hosts)
		keeps = slices.ContainsFunc(addrs, socket.IsLocal)
	}
	if !keeps {
		return nil
	}
	listener, err := a.ports.ListenFirst(a.registryPorts())
	if err == nil {
		a.ownRegistry = a.newServer(listener, wire.ForCheckIn)
	} else if a.Info.Rank == 0 {
		return fmt.Errorf("listen on port %s: %w", wire.FormatRanges(slices.Sorted(slices.Values(a.registryPorts()))), err)
	}
	return nil
}

// resolve looks a name up only if hosts has no address.
func (a *Agent) resolve(hosts []string) (addrs []netip.Addr, err error) {
	for _, host := range hosts {
		if addr, err := netip.ParseAddr(host); err == nil {
			addrs = append(addrs, addr.Unmap())
		}
	}
	if addrs != nil {
		return addrs, nil
	}
	ctx, cancel := context.WithTimeout(a.checkingIn, a.Timeout)
	defer cancel()
	addrs, err = net.DefaultResolver.LookupNetIP(ctx, "ip", hosts[0])
	for i := range addrs {
		addrs[i] = addrs[i].Unmap()
	}
	return addrs, err
}

// checkIn registers at r until a leader asks for this rank's facts. It repeats a
// check-in that worked, ever more rarely, in case that was an earlier run's registry.
func (a *Agent) checkIn(r *registry, spare bool) {
	if spare && !sys.Sleep(a.checkingIn, a.Timeout/2) {
		return
	}
	for pause := a.Timeout; a.findAndRegister(r); pause = min(2*pause, abandonSilence/3*a.Timeout) {
		if !spare && a.self.Deputy == 0 { // a deputy must hear from the leader itself
			a.hear()
		}
		if !sys.Sleep(a.checkingIn, pause) {
			return
		}
	}
}

// findAndRegister tries every port of the series at once, so that none that is silent holds it up.
func (a *Agent) findAndRegister(r *registry) bool {
	ctx, done := context.WithCancel(a.checkingIn)
	defer done()
	var attempts sync.WaitGroup
	for i, port := range a.registryPorts() {
		attempts.Go(func() {
			rarity := time.Duration(i*i) * portStagger
			for pause := firstRetry; sys.Sleep(ctx, rarity); pause = min(2*pause, slowestRetry) {
				err := a.registerAt(ctx, r.hosts, port)
				a.mu.Lock()
				if ctx.Err() == nil && (i == 0 || err == nil) {
					r.obstacle, r.reached = err, r.reached || err == nil
				}
				if r == a.registries[0] && a.refusal == nil && errors.Is(err, auth.ErrRefused) {
					a.refusal, a.refusedAt = err, time.Now()
				} else if err == nil && r == a.registries[0] {
					a.refusal = nil
				}
				a.mu.Unlock()
				if err == nil {
					done()
				}
				sys.Sleep(ctx, pause)
			}
		})
	}
	attempts.Wait()
	return a.checkingIn.Err() == nil
}

func (a *Agent) registerAt(ctx context.Context, hosts []string, port int) error {
	addrs, err := a.resolve(hosts)
	if err != nil {
		return err
	}
	conn, err := a.dial(ctx, addrs, port, smallSegments, func(peer wire.Hello) bool { return peer.Purpose == wire.ForCheckIn })
	if err != nil {
		return err
	}
	r, err := exchange(ctx, conn, request{Op: opCheckIn, Members: []Member{a.self}, Wait: a.Timeout})
	if err == nil {
		a.exchangeMembers(r.Members, 0)
	}
	return err
}

// register adds a rank that checks in on conn, and returns this registry's own entry.
func (a *Agent) register(claims []Member, conn net.Conn) []Member {
	own, remote := socket.Endpoint(conn.LocalAddr()).Addr(), socket.Endpoint(conn.RemoteAddr()).Addr()
	local := own == remote || remote.IsLoopback()
	a.mu.Lock()
	defer a.mu.Unlock()
	if !local {
		a.roster.reachedAt(own)
	}
	for _, m := range claims {
		if !local {
			m.Seen = remote
		}
		a.roster.add(m, local)
	}
	self := a.roster.members[0]
	self.Registry = true
	return []Member{self}
}

// exchangeMembers adds members, and returns those that this agent came to know after the first n.
func (a *Agent) exchangeMembers(members []Member, n int) []Member {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, m := range members {
		a.roster.add(m, false)
	}
	return a.roster.since(n)
}

// An Attempt says how this rank's check-in at a registry has fared.
type Attempt struct {
	Host string
	// Err is nil if it has worked.
	Err error
}

// HostIsUp reports whether the registry's host has answered, if only to refuse.
func (a Attempt) HostIsUp() bool {
	return a.Err == nil || errors.Is(a.Err, syscall.ECONNREFUSED) || errors.Is(a.Err, auth.ErrRefused) || errors.Is(a.Err, wire.ErrStranger)
}

// Attempts returns an Attempt for the coordinator's registry, and then for each deputy's.
func (a *Agent) Attempts() (attempts []Attempt) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, r := range a.registries {
		attempt := Attempt{Host: r.hosts[0], Err: r.obstacle}
		if !r.reached && r.obstacle == nil {
			attempt.Err = errors.New("no answer")
		}
		attempts = append(attempts, attempt)
	}
	return attempts
}
