package collective

import (
	"testing"
	"time"
)

func TestCounterEstimatesFromSamples(t *testing.T) {
	const (
		samples   = firstSamples + 10
		calls     = firstSamples + 10*sampleEvery + 7
		usual     = 100 * time.Nanosecond
		preempted = time.Second
	)
	var c counter
	clocked, before := 0, time.Duration(0)
	for range calls {
		if c.add(8).endsInSample() {
			busy := usual
			if clocked++; clocked == firstSamples+3 {
				busy = preempted
			}
			c.addTime(busy, true)
		}
		now := c.read().Time
		if now < before {
			t.Fatalf("the time fell from %v to %v", before, now)
		}
		before = now
	}
	want := CallStats{Count: calls, Bytes: 8 * calls, Time: (calls-1)*usual + preempted}
	if got := c.read(); got != want || clocked != samples {
		t.Errorf("got %+v from %d samples; want %+v from %d", got, clocked, want, samples)
	}
}

func TestCounterSamplesBetweenLongCalls(t *testing.T) {
	var c counter
	for range firstSamples + 10*sampleEvery {
		if c.add(8).endsInSample() {
			c.addTime(time.Microsecond, true)
		}
		c.add(1 << 20)
		c.addTime(time.Millisecond, false)
	}
	if later := c.samples - firstSamples; later < 10 || later > 20 {
		t.Errorf("got %d samples after the first ones, want 10 to 20", later)
	}
}
