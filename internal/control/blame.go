package control

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/clusterenv/sdk/internal/control/socket"
	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/settings"
	"github.com/clusterenv/sdk/internal/sys"
)

// pingTimeout is how long a rank that cannot be reached has to answer by way of
// the others, and how long the true cause of a broken connection may take to arrive.
const pingTimeout = 500 * time.Millisecond

// Lose fails the world because err came between this rank and another, which it
// needs. It returns the first fault, which is that rank's own if it failed first.
func (w *World) Lose(rank int, err error) *wire.Fault {
	fault := w.blame(w.failed, rank, err)
	if first := w.Fault(); first != nil {
		return first
	}
	return w.Fail(fault)
}

// suspect is Lose for a control connection. It goes on after the world has
// failed, since the survivors must agree on who is gone.
func (w *World) suspect(rank int, err error) {
	fault := w.blame(w.ctx, rank, err)
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.closed && !w.peerLocked(rank).gone() {
		_ = w.failLocked(fault)
	}
}

// blame finds who is at fault for err: this rank, the other, or the path between
// them. It pings rank by way of all the other ranks, as SWIM does by way of a few.
func (w *World) blame(ctx context.Context, rank int, err error) *wire.Fault {
	if sys.LimitReached(err) {
		err = sys.ExplainLimit(err)
		return &wire.Fault{Kind: wire.Quit, Who: w.Claim(w.Rank(), fmt.Sprintf("cannot connect to rank %d: %v", rank, err)), Cause: err}
	}
	ctx, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	question := notice{ping, w.Rank(), rank, rand.Uint64()}
	w.mu.Lock()
	p := w.peerLocked(rank)
	if !p.gone() {
		w.notices.sendLocked(question)
	}
	w.mu.Unlock()
	_ = w.await(ctx, func() bool { return w.notices.has(question.answer()) || p.gone() })

	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case p.departed():
		return w.closedEarly(rank, "a call")
	case w.notices.has(question.answer()):
		// Both ends may find this at once. They agree to drop the higher.
		return &wire.Fault{
			Kind:   wire.Unreachable,
			Who:    w.Claim(max(rank, w.Rank()), "is alive"),
			Other:  w.Claim(min(rank, w.Rank()), fmt.Sprintf("has no working path to it (%s)", w.describePath(err))),
			Remedy: w.pathRemedy(rank),
		}
	}
	fault := w.lost(rank, "was lost: "+w.describe(err))
	if errors.Is(err, errSilent) && !w.hearsThirdHostLocked(fault.Who.Host) {
		fault.Other = w.Claim(w.Rank(), "hears no third host, and may itself be the one that is cut off")
	}
	return fault
}

func (w *World) pathRemedy(rank int) string {
	if !w.Member(rank).translated {
		return "check the routes, firewalls and MTU between the two hosts"
	}
	return fmt.Sprintf("%s is behind NAT: use the host's network, or set %s and publish those ports under the same numbers, with a range for each container on a host",
		w.Claim(rank, "").Subject(), settings.PortRangeVar)
}

// closedEarly returns the fault of a rank that has closed while this one needs it for a call.
func (w *World) closedEarly(rank int, call string) *wire.Fault {
	return &wire.Fault{Kind: wire.Lost, Who: w.Claim(rank, "has closed"), Other: w.Claim(w.Rank(), "needs it for "+call)}
}

// hearsThirdHostLocked reports whether silence from host says more of it than of this one.
func (w *World) hearsThirdHostLocked(host string) bool {
	return host == w.hello.Host || slices.ContainsFunc(w.edges, func(e *edge) bool {
		third := w.entry(e.rank).Host
		return third != host && third != w.hello.Host && w.hearsLocked(e.rank)
	})
}

// describe says what err means where the other rank shows no sign of life.
func (w *World) describe(err error) string {
	switch {
	case errors.Is(err, errSilent):
		return "it has been " + w.describePath(err) + ", so it is frozen or the network is cut"
	case socket.HungUp(err):
		return "its connection closed, so it was killed or it exited without Close"
	case errors.Is(err, syscall.ECONNREFUSED):
		return "it has exited or closed, or a firewall rejects its port (" + err.Error() + ")"
	}
	return w.describePath(err)
}

func (w *World) describePath(err error) string {
	switch {
	case errors.Is(err, errSilent):
		return fmt.Sprintf("silent for %v, the %s", w.settings.PeerTimeout, settings.PeerTimeoutVar)
	case socket.HungUp(err):
		return "the connection was closed on the way"
	case errors.Is(err, os.ErrDeadlineExceeded):
		return "no answer"
	}
	return fmt.Sprint(err)
}
