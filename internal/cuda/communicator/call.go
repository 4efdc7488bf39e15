package communicator

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/internal/cpu/reduce"
)

// A Kind is a collective.
type Kind uint8

// The collectives.
const (
	AllReduce Kind = iota
	ReduceScatter
	AllGather
	Broadcast
	AllToAll
)

func (k Kind) String() string {
	return [...]string{"AllReduce", "ReduceScatter", "AllGather", "Broadcast", "AllToAll"}[k]
}

// A Call is one rank's arguments to a collective. Broadcast has Src equal to Dst.
type Call struct {
	Kind     Kind
	Type     reduce.Type
	Op       collective.Op
	Root     int
	Dst, Src Buffer
}

func (c *Call) reduces() bool { return c.Kind == AllReduce || c.Kind == ReduceScatter }

// chunk returns the bytes of one rank's share, where the buffers hold one for
// each rank, and otherwise those of the whole buffer.
func (c *Call) chunk(ranks int) int {
	if c.Kind == AllToAll {
		return c.Src.Size / ranks
	}
	return min(c.Dst.Size, c.Src.Size)
}

func (c *Call) String() string {
	text := fmt.Sprintf("cuda.%v of %d %v", c.Kind, c.Src.Size/c.Type.Size(), c.Type)
	switch {
	case c.reduces():
		text += fmt.Sprintf(", %v", c.Op)
	case c.Kind == Broadcast:
		text += fmt.Sprintf(", root %d", c.Root)
	}
	return text
}

// check returns what is wrong with the call on its own.
func (c *Call) check(d *Device, rank, ranks int) error {
	if err := cmp.Or(c.Dst.usable("dst", d), c.Src.usable("src", d)); err != nil {
		return err
	}
	if c.reduces() && (c.Op < collective.Sum || c.Op > collective.Avg) {
		return fmt.Errorf("%v is not an operation; want Sum, Prod, Min, Max or Avg", c.Op)
	}
	if c.Root < 0 || c.Root >= ranks {
		return fmt.Errorf("root is %d; want 0 to %d", c.Root, ranks-1)
	}

	dst, src := c.Dst.Size/c.Type.Size(), c.Src.Size/c.Type.Size()
	inPlace, rule := c.Dst.Ptr == c.Src.Ptr, "the same buffer"
	switch c.Kind {
	case ReduceScatter:
		if src != dst*ranks {
			return fmt.Errorf("src has %d elements; want %d, which is dst's %d for each of %d ranks", src, dst*ranks, dst, ranks)
		}
		inPlace, rule = c.Dst.Ptr == c.Src.Ptr.Add(rank*c.Dst.Size), "dst as this rank's chunk of src"
	case AllGather:
		if dst != src*ranks {
			return fmt.Errorf("dst has %d elements; want %d, which is src's %d for each of %d ranks", dst, src*ranks, src, ranks)
		}
		inPlace, rule = c.Src.Ptr == c.Dst.Ptr.Add(rank*c.Src.Size), "src as this rank's chunk of dst"
	default:
		if dst != src {
			return fmt.Errorf("dst has %d elements and src %d; want the same number", dst, src)
		}
		if c.Kind == AllToAll && src%ranks != 0 {
			return fmt.Errorf("%d elements cannot be divided among %d ranks", src, ranks)
		}
	}
	if !inPlace && c.Dst.overlaps(c.Src) {
		return fmt.Errorf("dst and src overlap; to work in place, pass %s", rule)
	}
	return nil
}

// agree returns once every rank has made the same call, and reports whether any
// of them has to stage its buffers. One small allreduce does it: values are equal
// on all ranks if their maximum is the complement of their complements' maximum.
func (c *Comm) agree(ctx context.Context, call *Call, staged bool) (anyStaged bool, err error) {
	size := uint64(call.Src.Size)
	shape := uint64(call.Root)<<32 | uint64(call.Kind)<<16 | uint64(call.Type)<<8 | uint64(uint8(call.Op))
	v := c.vote[:]
	v[0], v[1], v[2], v[3], v[4] = size, ^size, shape, ^shape, 0
	if staged {
		v[4] = 1
	}
	if err := collective.AllReduce(ctx, c.world, v, v, collective.Max); err != nil {
		return false, err
	}
	if v[0] == ^v[1] && v[2] == ^v[3] {
		return v[4] == 1, nil
	}

	texts, err := Gather(ctx, c.world, call.String())
	if err != nil {
		return false, err
	}
	other := slices.IndexFunc(texts, func(text string) bool { return text != texts[0] })
	return false, knownToAll{&collective.MismatchError{Claims: [2]collective.Claim{
		{Rank: 0, Host: c.world.Peer(0).Host, Text: texts[0]},
		{Rank: other, Host: c.world.Peer(other).Host, Text: texts[other]},
	}}}
}
