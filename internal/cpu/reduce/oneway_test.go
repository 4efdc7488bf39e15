package reduce

import (
	"bytes"
	"testing"
)

func TestOneWayCopiesThroughItsTrials(t *testing.T) {
	var w OneWay
	for i := range 3 * trialPeriod {
		src := bytes.Repeat([]byte{byte(i)}, 1000+i)
		dst := guard(make([]byte, len(src)), i)
		if w.Copy(dst.data, src); !bytes.Equal(dst.data, src) || !dst.intact() {
			t.Fatalf("copy %d is wrong", i)
		}
	}
}

func TestOneWayTakesTheWayWithTheBestTrial(t *testing.T) {
	var w OneWay
	for _, period := range []struct {
		costs  [2 * trials]float64 // as it is, then the other way
		cached bool
	}{
		{[...]float64{2, 2, 3, 3}, false},
		{[...]float64{2, 2, 90, 1}, true},
		{[...]float64{90, 5, 6, 6}, true},
		{[...]float64{7, 7, 6, 6}, false},
	} {
		for trial, cost := range period.costs {
			w.record(trial, cost)
		}
		if w.cached != period.cached {
			t.Fatalf("after %v, cached is %v", period.costs, w.cached)
		}
	}
}
