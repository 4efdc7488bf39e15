package launch

import (
	"slices"
	"time"

	"github.com/clusterenv/sdk/internal/control"
	"github.com/clusterenv/sdk/internal/cpu/hostcomm"
)

// Where there are spares, a launcher that loses another kills or suspends its ranks
// after fenceDelay unless it has found itself in the majority. The majority
// starts nothing for takeoverDelay. So a cut network never has two worlds at once.
const fenceDelay = 500 * time.Millisecond

// takeoverDelay covers the fence, and a heartbeat's difference in when the two sides notice a cut.
func takeoverDelay(peerTimeout time.Duration) time.Duration {
	const least, margin = 1250 * time.Millisecond, 250 * time.Millisecond
	return max(least, fenceDelay+control.HeartbeatInterval(peerTimeout)+margin)
}

// recover goes on after the launchers' communicator has failed. An error means
// that it has failed again.
func (s *supervisor) recover(failure error) error {
	w, noticed := s.world, time.Now()
	culprit, what := w.blame(failure)
	idle := culprit >= 0 && culprit != w.self() && slotOf(s.Slots, culprit) < 0
	if !idle {
		s.noteLoss(s.nodeFault(culprit, KindLost, what), noticed, false)
	}
	before := w.members
	unrivalled := idle && len(before) == 2 // the spare has no majority either
	endFence := func(bool) {}
	if s.ranks != nil && s.policy.Spares > 0 && !unrivalled {
		// A launcher that is cut off from all may notice the loss of a spare first.
		endFence = s.ranks.fence(idle || s.policy.KeepGoing)
	}

	err := w.shrink(s.ctx)
	endFence(err == nil)
	if err != nil {
		if unrivalled {
			return nil
		}
		s.isolated = s.nodeFault(culprit, KindLost, what)
		if s.policy.Spares > 0 {
			s.isolated.Detail += "\nno spare can take over from here: " + err.Error()
		}
		s.noteLoss(s.isolated, noticed.Add(-time.Millisecond), s.policy.Spares > 0)
		return nil
	}
	err = s.catchUp()
	s.noteLosses(before, culprit, what, noticed)
	return err
}

// fence kills the ranks after fenceDelay, unless end is called first. If the attempt
// may go on it suspends them instead, until end says whether this launcher is in the majority.
func (s *rankSet) fence(mayGoOn bool) (end func(majority bool)) {
	if !mayGoOn {
		timer := time.AfterFunc(fenceDelay, s.kill)
		return func(bool) { timer.Stop() }
	}
	suspended := make(chan struct{})
	timer := time.AfterFunc(fenceDelay, func() { s.suspend(true); close(suspended) })
	return func(majority bool) {
		if timer.Stop() {
			return
		}
		if <-suspended; majority {
			s.suspend(false)
		} else {
			s.kill()
		}
	}
}

// catchUp takes the step that other launchers took as the communicator failed, if any did.
func (s *supervisor) catchUp() error {
	steps, err := allGather(s.ctx, s.world, s.Step)
	if err != nil || slices.Min(steps) == slices.Max(steps) {
		return err
	}
	next, err := broadcast(s.ctx, s.world, s.progress, s.world.members[slices.Index(steps, slices.Max(steps))])
	if err == nil && next.Step > s.Step {
		s.advance(next)
	}
	return err
}

// noteLosses records the launchers that were members before, and are no longer.
func (s *supervisor) noteLosses(before []int, culprit int, what string, noticed time.Time) {
	for _, id := range before {
		if s.world.has(id) {
			continue
		}
		s.losses[id] = s.nodeFault(id, KindLost, "was lost")
		if id == culprit {
			s.losses[id] = s.nodeFault(id, KindLost, what)
		}
		if slotOf(s.Slots, id) >= 0 {
			s.notBefore = noticed.Add(takeoverDelay(hostcomm.Settings(s.world.comm).PeerTimeout))
			s.noteLoss(s.losses[id], noticed, false)
		}
	}
}

// noteLoss makes a lost node a cause of the running attempt's failure. With fence
// set, other launchers may be about to start the job again.
func (s *supervisor) noteLoss(loss *ExitError, noticed time.Time, fence bool) {
	if s.ranks == nil {
		return
	}
	// The node's peers may have noticed a moment before its launcher's did.
	s.ranks.add(finding{ExitError: *loss, at: noticed.Add(-time.Second)}, fence || !s.policy.KeepGoing)
	if fence {
		time.AfterFunc(time.Until(noticed.Add(fenceDelay)), s.ranks.kill)
	}
}
