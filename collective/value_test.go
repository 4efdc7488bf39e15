package collective_test

import (
	"fmt"
	"math"
	"reflect"
	"strings"
	"testing"

	"github.com/clusterenv/sdk/collective"
)

type report struct {
	Rank   int
	Loss   float64
	Note   string
	Counts map[string]uint64
}

// reportOf has a size that differs widely between ranks.
func reportOf(rank int) report {
	return report{rank, 1 / float64(rank+3), strings.Repeat("é", rank*rank*40000), map[string]uint64{"seen": math.MaxUint64 - uint64(rank)}}
}

func TestValues(t *testing.T) {
	onEveryTransport(t, func(t *testing.T, w world) {
		w.must(t, func(c *collective.Comm) error {
			for root := range c.Size() {
				got, err := collective.BroadcastValue(t.Context(), c, reportOf(c.Rank()), root)
				if err != nil || !reflect.DeepEqual(got, reportOf(root)) {
					return fmt.Errorf("BroadcastValue from %d gave the report of rank %d: %w", root, got.Rank, err)
				}
			}
			all, err := collective.AllGatherValue(t.Context(), c, reportOf(c.Rank()))
			if err != nil || !reflect.DeepEqual(all, []report{reportOf(0), reportOf(1), reportOf(2)}) {
				return fmt.Errorf("AllGatherValue gave %d reports that are not the ranks': %w", len(all), err)
			}
			return nil
		})
	})
}

func TestValueThatCannotBeEncodedIsAnErrorOnEveryRank(t *testing.T) {
	onEveryTransport(t, func(t *testing.T, w world) {
		w.must(t, func(c *collective.Comm) error {
			loss := []float64{1, math.NaN(), 3}[c.Rank()]
			_, err := collective.AllGatherValue(t.Context(), c, loss)
			mustContain(t, err, "AllGatherValue", "rank 1 cannot encode", "NaN")
			_, err = collective.BroadcastValue(t.Context(), c, loss, 1)
			mustContain(t, err, "BroadcastValue", "rank 1 cannot encode", "NaN")
			_, err = collective.BroadcastValue(t.Context(), c, loss, 3)
			mustContain(t, err, "root is 3")

			if loss, err = collective.BroadcastValue(t.Context(), c, loss, 2); loss != 3 {
				t.Errorf("rank %d got %v from rank 2; want 3", c.Rank(), loss)
			}
			return err
		})
	})
}
