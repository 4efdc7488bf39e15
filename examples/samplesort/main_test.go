package main

import (
	"context"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/collective/collectivetest"
)

func TestSampleSort(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for name, c := range map[string]struct {
		lengths []int
		key     func() float64
	}{
		"one rank":          {[]int{100}, random.Float64},
		"skewed":            {[]int{20_000, 0, 3, 9000, 1}, random.ExpFloat64},
		"equal keys":        {[]int{5000, 5000, 5000}, func() float64 { return 1 }},
		"fewer than ranks":  {[]int{0, 2, 0, 0}, random.Float64},
		"no records at all": {[]int{0, 0}, random.Float64},
	} {
		var want []record
		inputs := make([][]record, len(c.lengths))
		for rank, n := range c.lengths {
			for range n {
				want = append(want, record{c.key(), len(want)})
			}
			inputs[rank] = slices.Clone(want[len(want)-n:])
		}
		slices.SortFunc(want, compare)

		for _, transport := range []string{"auto", "tcp"} {
			parts := make([][]record, len(inputs))
			err := collectivetest.Run(t.Context(), len(inputs), func(ctx context.Context, comm *collective.Comm) (err error) {
				parts[comm.Rank()], err = sampleSort(ctx, comm, inputs[comm.Rank()])
				return err
			}, collective.WithTransport(transport))
			if err != nil || !slices.Equal(slices.Concat(parts...), want) {
				t.Errorf("%s over %s is not sorted: %v", name, transport, err)
			}
			for rank, part := range parts {
				if len(part) > 3*len(want)/(2*len(parts))+2 {
					t.Errorf("%s: rank %d has %d of %d records", name, rank, len(part), len(want))
				}
			}
		}
	}
}

func TestProgram(t *testing.T) {
	t.Setenv("CLUSTERENV_LAUNCHER", "local")
	if err := run(t.Context()); err != nil {
		t.Fatal(err)
	}
}
