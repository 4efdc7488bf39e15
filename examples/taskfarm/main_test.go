package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/clusterenv/sdk/clusterenv"
	"github.com/clusterenv/sdk/internal/testenv/lab"
	"github.com/clusterenv/sdk/launch"
)

func TestFindsEveryPrime(t *testing.T) {
	binary := lab.Build(t, ".")
	info, err := clusterenv.Detect(clusterenv.WithLauncher("local"))
	if err != nil {
		t.Fatal(err)
	}
	for ranks, transport := range map[int]string{1: "auto", 4: "auto", 7: "tcp"} {
		t.Setenv("CLUSTERENV_TRANSPORT", transport)
		var out strings.Builder
		err := launch.Run(t.Context(), info, launch.Job{Command: []string{binary}, Ranks: ranks, Stdout: &out, Stderr: &out})
		if want := fmt.Sprint(ranks, " ranks found 78498 primes, the last 999983\n"); err != nil || out.String() != want {
			t.Errorf("got %q, %v; want %q", &out, err, want)
		}
	}
}
