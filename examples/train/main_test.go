package main

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/clusterenv/sdk/clusterenv"
	"github.com/clusterenv/sdk/internal/testenv/lab"
	"github.com/clusterenv/sdk/launch"
)

func TestLossMatchesOneProcess(t *testing.T) {
	binary := lab.Build(t, ".")
	info, err := clusterenv.Detect(clusterenv.WithLauncher("local"))
	if err != nil {
		t.Fatal(err)
	}
	losses := func(ranks int) (losses []float64) {
		var out strings.Builder
		if err := launch.Run(t.Context(), info, launch.Job{Command: []string{binary}, Ranks: ranks, Stdout: &out, Stderr: &out}); err != nil {
			t.Fatalf("%v\n%s", err, &out)
		}
		for line := range strings.Lines(out.String()) {
			var size, step int
			var loss float64
			if _, err := fmt.Sscanf(line, "ranks %d step %d loss %g", &size, &step, &loss); err != nil || size != ranks {
				t.Fatalf("%d ranks printed %q", ranks, line)
			}
			losses = append(losses, loss)
		}
		return losses
	}

	want := losses(1)
	if len(want) != 6 || want[5] > want[0]/2 {
		t.Fatalf("one process did not learn: %v", want)
	}
	for _, ranks := range []int{2, 3, 7} {
		if got := losses(ranks); !slices.EqualFunc(got, want, func(a, b float64) bool { return math.Abs(a-b) < 1e-10 }) {
			t.Errorf("%d ranks: got %v, want %v", ranks, got, want)
		}
	}
}
