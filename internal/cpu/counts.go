package cpu

import (
	"errors"
	"fmt"

	"github.com/clusterenv/sdk/internal/control"
	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/schedule"
)

// errCounts is what every rank gets from the executor when the checksums do not add up to zero.
var errCounts = errors.New("ranks disagree on the length of a block")

func mix(x uint64) uint64 {
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

// checksum covers the blocks that the ranks from lo up to hi send. The sender of
// a block adds a hash of its length, and the receiver subtracts one. So the sum
// over all ranks is zero if they agree, and otherwise almost never.
func (e *Engine) checksum(s *schedule.Shape, lo, hi int) (sum uint64) {
	hash := func(from, to, length int) uint64 { return mix(mix(uint64(from)<<32|uint64(to)) + uint64(length)) }
	for peer := range e.size {
		out, in := s.Transfer(e.rank, peer)
		if lo <= e.rank && e.rank < hi {
			sum += hash(e.rank, peer, out.Len)
		}
		if lo <= peer && peer < hi {
			sum -= hash(peer, e.rank, in.Len)
		}
	}
	return sum
}

// findDisagreement fails the world with a sender and a receiver that disagree. All
// ranks search together, over the control plane: their other streams are out of step.
func (e *Engine) findDisagreement(s *schedule.Shape, elemSize int) error {
	m := &e.monitor
	var all control.Records
	gather := func(value uint64) (err error) {
		all, err = e.world.AllGather(m.ctx, wire.Encoder(nil).Uint(value))
		return err
	}
	valueOf := func(rank int) uint64 { return wire.NewDecoder(all.Of(rank)).Uint() }

	sender := 0
	for end := e.size; end-sender > 1; {
		middle, sum := (sender+end)/2, uint64(0)
		if err := gather(e.checksum(s, sender, middle)); err != nil {
			return err
		}
		for rank := range e.size {
			sum += valueOf(rank)
		}
		if sum == 0 {
			sender = middle
		} else {
			end = middle
		}
	}
	_, expected := s.Transfer(e.rank, sender)
	if err := gather(uint64(expected.Len)); err != nil {
		return err
	}
	for receiver := 0; e.rank == sender && receiver < e.size; receiver++ {
		if out, _ := s.Transfer(sender, receiver); uint64(out.Len) != valueOf(receiver) {
			return e.world.Fail(&wire.Fault{
				Kind:   wire.Mismatch,
				Who:    e.world.Claim(sender, fmt.Sprintf("has %d elements for rank %d in %v", out.Len/elemSize, receiver, m.call)),
				Other:  e.world.Claim(receiver, fmt.Sprintf("expects %d from it", valueOf(receiver)/uint64(elemSize))),
				Remedy: "both ends of a block must give it the same count",
			})
		}
	}
	select {
	case <-e.world.Failed():
		return errCounts
	case <-m.ctx.Done():
		return m.interrupted()
	}
}
