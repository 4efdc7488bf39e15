package communicator

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/cpu/reduce"
)

// A Call is one rank's arguments to a collective or a message. Broadcast has Src equal to Dst.
type Call struct {
	Kind     wire.CallKind
	Type     reduce.Type
	Op       collective.Op
	Root     int
	To, From int // for messages
	Dst, Src Buffer

	chunk    int  // the bytes of one rank's share, or of the whole buffer if it has no shares
	captured bool // the stream is capturing a graph
}

func (c *Call) sends() bool    { return c.Kind == wire.Send || c.Kind == wire.SendRecv }
func (c *Call) receives() bool { return c.Kind == wire.Recv || c.Kind == wire.SendRecv }
func (c *Call) averages() bool { return c.Kind.Reduces() && c.Op == collective.Avg }

// dstChunks and srcChunks return how many chunks this rank's buffers have, if any.
func (c *Call) dstChunks() int { return c.Dst.Size / c.chunk }
func (c *Call) srcChunks() int { return c.Src.Size / c.chunk }

// mostChunks returns how many chunks the largest buffer of any rank has.
func (c *Call) mostChunks(ranks int) int {
	if c.Kind == wire.AllReduce || c.Kind == wire.Reduce || c.Kind == wire.Broadcast {
		return 1
	}
	return ranks
}

func (c *Call) swapsInPlace() bool { return c.Kind == wire.AllToAll && c.Dst.Ptr == c.Src.Ptr }

// signature returns what must be the same on all ranks that make a collective.
func (c *Call) signature() wire.Call {
	return wire.Call{Kind: c.Kind, Type: wire.Type(c.Type), Op: uint8(c.Op), Root: int32(c.Root), Count: uint64(c.chunk / c.Type.Size())}
}

// sent and received return the signatures of a message's two directions.
func (c *Call) sent() wire.Call     { return c.message(wire.Send, c.Src, c.To) }
func (c *Call) received() wire.Call { return c.message(wire.Recv, c.Dst, c.From) }

func (c *Call) message(kind wire.CallKind, b Buffer, peer int) wire.Call {
	return wire.Call{Kind: kind, Type: wire.Type(c.Type), Root: int32(peer), Count: uint64(b.Size / c.Type.Size())}
}

// hash returns a signature as the ring's kernels compare it. Both ends of a message
// have the same.
func hash(s wire.Call) uint64 {
	const odd = 0x9e3779b97f4a7c15
	shape := uint64(s.Type)
	if s.Kind.Collective() {
		shape |= uint64(s.Kind)<<8 | uint64(s.Op)<<16 | uint64(s.Root)<<24
	}
	return (s.Count*odd + shape) * odd >> 40
}

// prepare drops the buffers that this rank does not use, sets the chunk, and returns
// what is wrong with the call on its own.
func (c *Call) prepare(d *Device, rank, ranks int) error {
	if c.Root < 0 || c.Root >= ranks {
		return fmt.Errorf("root is %d; want 0 to %d", c.Root, ranks-1)
	}
	if c.Kind.Reduces() && (c.Op < collective.Sum || c.Op > collective.Avg) {
		return fmt.Errorf("%v is not an operation on GPUs; want Sum, Prod, Min, Max or Avg", c.Op)
	}
	usesBoth := c.Root == rank || !c.Kind.Rooted()
	switch {
	case usesBoth:
	case c.Kind == wire.Scatter:
		c.Src = Buffer{}
	case c.Kind != wire.Broadcast:
		c.Dst = Buffer{}
	}
	if err := cmp.Or(c.Dst.usable("dst", d), c.Src.usable("src", d)); err != nil {
		return err
	}

	switch c.chunk = c.Src.Size; c.Kind {
	case wire.Send, wire.Recv, wire.SendRecv:
		return c.checkMessage(rank, ranks)
	case wire.ReduceScatter, wire.Scatter:
		c.chunk = c.Dst.Size
	case wire.AllToAll:
		c.chunk /= ranks
	}
	if !usesBoth {
		return nil
	}
	return c.checkBuffers(rank, ranks)
}

func (c *Call) checkBuffers(rank, ranks int) error {
	dst, src := c.Dst.Size/c.Type.Size(), c.Src.Size/c.Type.Size()
	inPlace, rule := c.Dst.Ptr == c.Src.Ptr, "the same buffer"
	switch c.Kind {
	case wire.ReduceScatter, wire.Scatter:
		if src != dst*ranks {
			return fmt.Errorf("src has %d elements; want %d, which is dst's %d for each of %d ranks", src, dst*ranks, dst, ranks)
		}
		inPlace, rule = c.Dst.Ptr == c.Src.Ptr.Add(rank*c.Dst.Size), "dst as this rank's chunk of src"
	case wire.AllGather, wire.Gather:
		if dst != src*ranks {
			return fmt.Errorf("dst has %d elements; want %d, which is src's %d for each of %d ranks", dst, src*ranks, src, ranks)
		}
		inPlace, rule = c.Src.Ptr == c.Dst.Ptr.Add(rank*c.Src.Size), "src as this rank's chunk of dst"
	default:
		if dst != src {
			return fmt.Errorf("dst has %d elements and src %d; want the same number", dst, src)
		}
		if c.Kind == wire.AllToAll && src%ranks != 0 {
			return fmt.Errorf("%d elements cannot be divided among %d ranks", src, ranks)
		}
	}
	if !inPlace && c.Dst.overlaps(c.Src) {
		return fmt.Errorf("dst and src overlap; to work in place, pass %s", rule)
	}
	return nil
}

func (c *Call) checkMessage(rank, ranks int) error {
	toSelf := c.sends() && c.To == rank
	switch {
	case c.To < 0 || c.To >= ranks:
		return fmt.Errorf("to is %d; want 0 to %d", c.To, ranks-1)
	case c.From < 0 || c.From >= ranks:
		return fmt.Errorf("from is %d; want 0 to %d", c.From, ranks-1)
	case toSelf != (c.receives() && c.From == rank):
		return errors.New("a rank can be its own peer only as both peers of SendRecv")
	case toSelf:
		return c.checkBuffers(rank, ranks)
	case c.Dst.overlaps(c.Src):
		return errors.New("dst and src overlap; receive into another buffer")
	}
	return nil
}
