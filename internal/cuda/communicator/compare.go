package communicator

import (
	"context"
	"fmt"
	"slices"

	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/internal/control/wire"
)

// A comparer finds out over world whether the ranks make matching calls. One goroutine
// at a time may use it.
type comparer struct {
	world *collective.Comm
	votes []uint8
	early map[messageEnd][]wire.Call // signatures that arrived ahead of the one awaited
}

// A messageEnd is a peer as a sender or as a receiver.
type messageEnd struct {
	peer int
	kind wire.CallKind
}

// collectives compares the collectives that every rank has passed by now, of which there
// is at least one, and returns their number. All ranks pass the same limit on it. The
// result also says whether any rank has set flag.
//
// One small allreduce does it: values are equal on all ranks if their maximum is the
// complement of their complements' maximum.
func (c *comparer) collectives(ctx context.Context, calls []wire.Call, limit int, flag bool) (n int, anyFlag bool, err error) {
	size := limit * wire.CallSize
	c.votes = slices.Grow(c.votes[:0], 2*size+2)[:2*size+2]
	clear(c.votes)
	values, complements, tail := c.votes[:size], c.votes[size:], c.votes[2*size:]
	for i := range calls {
		calls[i].Put(values[i*wire.CallSize:])
	}
	for i := range len(calls) * wire.CallSize {
		complements[i] = ^values[i]
	}
	if tail[0] = ^uint8(len(calls)); flag {
		tail[1] = 1
	}
	if err := collective.AllReduce(ctx, c.world, c.votes, c.votes, collective.Max); err != nil {
		return 0, false, err
	}
	n = int(^tail[0])
	for i := range n * wire.CallSize {
		if values[i] != ^complements[i] {
			return 0, false, c.explain(ctx, calls[i/wire.CallSize])
		}
	}
	return n, tail[1] == 1, nil
}

// explain returns the error for a collective on which the ranks differ.
func (c *comparer) explain(ctx context.Context, mine wire.Call) error {
	all, err := collective.AllGatherValue(ctx, c.world, mine)
	if err != nil {
		return err
	}
	other := slices.IndexFunc(all, func(call wire.Call) bool { return call != all[0] })
	return mismatch(c.world, 0, called(all[0]), other, called(all[other]))
}

func called(call wire.Call) string { return fmt.Sprintf("called cuda.%v", call) }

func mismatch(world *collective.Comm, rank int, text string, other int, otherText string) error {
	claims := [2]collective.Claim{
		{Rank: rank, Host: world.Peer(rank).Host, Text: text},
		{Rank: other, Host: world.Peer(other).Host, Text: otherText},
	}
	if other < rank {
		slices.Reverse(claims[:])
	}
	return &collective.MismatchError{Claims: claims}
}

// message compares the directions of a Send, Recv or SendRecv with their other ends.
// Each end sends its signature, which is short enough never to block, and waits for the
// other's. So world reports ranks that wait in a cycle, or for one that is in a collective.
func (c *comparer) message(ctx context.Context, directions []wire.Call) error {
	var encoded [wire.CallSize]uint8
	for _, mine := range directions {
		mine.Put(encoded[:])
		if err := collective.Send(ctx, c.world, encoded[:], int(mine.Root)); err != nil {
			return err
		}
	}
	for _, mine := range directions {
		end := messageEnd{int(mine.Root), wire.Send}
		if mine.Kind == wire.Send {
			end.kind = wire.Recv
		}
		for len(c.early[end]) == 0 {
			if err := collective.Recv(ctx, c.world, encoded[:], end.peer); err != nil {
				return err
			}
			theirs := wire.CallAt(encoded[:])
			from := messageEnd{end.peer, theirs.Kind}
			c.early[from] = append(c.early[from], theirs)
		}
		theirs := c.early[end][0]
		c.early[end] = slices.Delete(c.early[end], 0, 1)
		if theirs.Count != mine.Count || theirs.Type != mine.Type {
			return mismatch(c.world, c.world.Rank(), called(mine), end.peer, called(theirs))
		}
	}
	return nil
}
