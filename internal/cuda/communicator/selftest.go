package communicator

import (
	"context"
	"fmt"

	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/cpu/reduce"
)

// A selfTest is a few calls with known results. Join runs it on the path that it has
// chosen, since whether a path works depends on the machine's driver and wiring.
type selfTest struct {
	c      *Comm
	memory Buffer
	want   []uint32
	call   Call
}

const (
	testParts    = 3
	testElements = 5003 // in a part: enough for several blocks, and not a whole number of units
	testBytes    = 4 * testElements
)

func testValue(rank, i int) uint32 { return uint32(rank+1) * uint32(i+1) }

// newSelfTest fills a buffer, and returns once the stream is idle.
func (c *Comm) newSelfTest(ctx context.Context) (*selfTest, error) {
	t := &selfTest{c: c, memory: c.resources.memory(testParts * testBytes), want: make([]uint32, testParts*testElements)}
	if c.resources.err != nil {
		return nil, c.resources.err
	}
	return t, t.reset(ctx)
}

func (t *selfTest) reset(ctx context.Context) error {
	for i := range t.want {
		t.want[i] = testValue(t.c.rank, i)
	}
	if err := t.c.copyIn(ctx, t.memory.Ptr, view[byte](t.want)); err != nil {
		return err
	}
	return t.c.drain(ctx)
}

func (t *selfTest) part(i int) Buffer { return t.memory.Slice(i*testBytes, (i+1)*testBytes, 1) }

// allReduce returns the call that sums a part in place.
func (t *selfTest) allReduce(part int) *Call {
	ranks := t.c.size
	for i := part * testElements; i < (part+1)*testElements; i++ {
		t.want[i] = uint32(ranks*(ranks+1)/2) * uint32(i+1)
	}
	t.call = Call{Kind: wire.AllReduce, Type: reduce.Uint32, Op: collective.Sum, Dst: t.part(part), Src: t.part(part), chunk: testBytes}
	return &t.call
}

// shift returns the call that sends part 0, which must be summed, to the next rank's part 2.
func (t *selfTest) shift() *Call {
	c := t.c
	copy(t.want[2*testElements:], t.want[:testElements])
	t.call = Call{Kind: wire.SendRecv, Type: reduce.Uint32, Dst: t.part(2), Src: t.part(0), To: (c.rank + 1) % c.size, From: (c.rank + c.size - 1) % c.size}
	return &t.call
}

func (t *selfTest) verify(ctx context.Context) error {
	got := make([]uint32, len(t.want))
	if err := t.c.copyOut(ctx, view[byte](got), t.memory.Ptr); err != nil {
		return err
	}
	for i := range got {
		if got[i] != t.want[i] {
			return wrongResult{got[i], t.want[i]}
		}
	}
	return nil
}

type wrongResult struct{ got, want uint32 }

func (e wrongResult) Error() string {
	return fmt.Sprintf("a test of the GPUs gave %d in place of %d; check the IOMMU and PCIe ACS settings", e.got, e.want)
}
