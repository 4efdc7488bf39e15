package cpu

import (
	"testing"

	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/cpu/reduce"
)

// The signatures have names of their own, so that detection links no kernels.
func TestSignaturesNameTypesAsTheKernelsDo(t *testing.T) {
	for typ := range reduce.Opaque {
		if got := wire.Type(typ).String(); got != typ.String() {
			t.Errorf("%v is called %s", typ, got)
		}
	}
}

func TestSignatureCoversTheCounts(t *testing.T) {
	signature := func(counts ...int) wire.Call {
		a := Args{Kind: wire.ReduceScatterV, Src: make([]byte, 6), Dst: make([]byte, counts[0]), SrcCounts: counts}
		return a.Signature(0, len(counts))
	}
	if a, b := signature(1, 2, 3), signature(1, 3, 2); a == b || a.String() == b.String() {
		t.Errorf("both are %v", a)
	}
}
