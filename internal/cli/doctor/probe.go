package doctor

import (
	"context"
	"math"
	"time"

	"github.com/clusterenv/sdk/collective"
)

const (
	pings          = 8
	goodTransfers  = 3
	firstTransfer  = 256 << 10
	largestMessage = 1 << 20
	// A transfer lasts this many round trips at least, so that it shows a
	// distant link's speed and not its delay.
	roundTripsPerTransfer = 8
)

// The sender announces each message by its length, or sends one of these.
const (
	acknowledge = 0
	endOfProbes = -1
)

// A pass says how long one transfer, and all of them, must last at least.
type pass struct {
	transfer, total time.Duration
}

// A prober sends to a rank that is in answerProbes.
type prober struct {
	comm *collective.Comm
	to   int
	buf  []byte
}

// probe returns the best speed to a rank, and the shortest round trip in microseconds.
func probe(ctx context.Context, comm *collective.Comm, to int, p pass) (bytesPerSecond, roundTrip float64, err error) {
	sender := prober{comm, to, make([]byte, largestMessage)}
	shortest := time.Duration(math.MaxInt64)
	for range pings {
		_, took, err := sender.transfer(ctx, 0, 0)
		if err != nil {
			return 0, 0, err
		}
		shortest = min(shortest, took)
	}

	// Only transfers of the final length count. A shorter one may fit in the
	// burst that a throttled link allows.
	enough := max(p.transfer, roundTripsPerTransfer*shortest)
	for length, good, start := firstTransfer, 0, time.Now(); good < goodTransfers || time.Since(start) < p.total; {
		sent, took, err := sender.transfer(ctx, length, 2*enough)
		if err != nil {
			return 0, 0, err
		}
		if took < enough {
			length, good, bytesPerSecond = 2*length, 0, 0
			continue
		}
		good, bytesPerSecond = good+1, max(bytesPerSecond, float64(sent)/took.Seconds())
	}
	return bytesPerSecond, shortest.Seconds() * 1e6, sender.announce(ctx, endOfProbes)
}

// transfer sends length bytes and waits until they have arrived. It sends fewer
// if that takes longer than limit, since a link can slow down at any time.
func (p prober) transfer(ctx context.Context, length int, limit time.Duration) (sent int, took time.Duration, err error) {
	start := time.Now()
	for sent < length && (sent == 0 || time.Since(start) < limit) {
		message := p.buf[:min(length-sent, largestMessage)]
		if err := p.announce(ctx, len(message)); err != nil {
			return 0, 0, err
		}
		if err := collective.Send(ctx, p.comm, message, p.to); err != nil {
			return 0, 0, err
		}
		sent += len(message)
	}
	if err := p.announce(ctx, acknowledge); err != nil {
		return 0, 0, err
	}
	err = collective.Recv(ctx, p.comm, p.buf[:1], p.to)
	return sent, max(time.Since(start), 1), err
}

func (p prober) announce(ctx context.Context, length int) error {
	return collective.Send(ctx, p.comm, []int32{int32(length)}, p.to)
}

// answerProbes serves a rank that is in probe.
func answerProbes(ctx context.Context, comm *collective.Comm, from int) error {
	buf, length := make([]byte, largestMessage), make([]int32, 1)
	for {
		err := collective.Recv(ctx, comm, length, from)
		switch {
		case err != nil || length[0] < acknowledge:
			return err
		case length[0] == acknowledge:
			err = collective.Send(ctx, comm, buf[:1], from)
		default:
			err = collective.Recv(ctx, comm, buf[:min(length[0], largestMessage)], from)
		}
		if err != nil {
			return err
		}
	}
}
