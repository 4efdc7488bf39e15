package main

import (
	"context"
	"testing"
	"time"

	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/collective/collectivetest"
)

func TestFindsThePlantedStraggler(t *testing.T) {
	for slow, transport := range []string{"tcp", "auto", "auto", "tcp"} {
		err := collectivetest.Run(t.Context(), 5, func(ctx context.Context, comm *collective.Comm) error {
			if err := train(ctx, comm, slow, 100*time.Millisecond); err != nil {
				return err
			}
			rank, delay, err := findStraggler(ctx, comm)
			if rank != slow || delay <= 0 {
				t.Errorf("over %s: found rank %d, late by %v; want rank %d", transport, rank, delay, slow)
			}
			return err
		}, collective.WithTransport(transport))
		if err != nil {
			t.Fatal(err)
		}
	}
}

func TestProgram(t *testing.T) {
	t.Setenv("CLUSTERENV_LAUNCHER", "local")
	if err := run(t.Context(), -1); err != nil {
		t.Fatal(err)
	}
}
