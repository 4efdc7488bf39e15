package main

import (
	"errors"
	"os/exec"
	"strings"
	"testing"

	"github.com/clusterenv/sdk/detectors"
	"github.com/clusterenv/sdk/internal/testenv/lab"
)

// A detector is tested with an Env of the test's making.
func TestAcme(t *testing.T) {
	info, err := acme{}.Detect(t.Context(), detectors.NewEnv("ACME_HOSTS=a,b", "ACME_INDEX=1"))
	if err != nil || info.Rank != 1 || info.WorldSize != 2 || info.CoordinatorAddr != "a" {
		t.Errorf("got %+v, %v", info, err)
	}
	if _, err := (acme{}).Detect(t.Context(), detectors.NewEnv()); !errors.Is(err, detectors.ErrNotPresent) {
		t.Errorf("with no variables, got %v", err)
	}
}

func TestProgram(t *testing.T) {
	binary := lab.Build(t, ".")
	for vars, want := range map[string]string{
		"ACME_HOSTS=gpu1,gpu2 ACME_INDEX=1 ACME_RUN=42": "acme: rank 1 of 2, coordinator gpu1:6",
		"ACME_HOSTS=gpu1,gpu2 ACME_INDEX=2":             `ACME_INDEX="2": want 0 to 1`,
		"HOME=/":                                        "local: rank 0 of 1",
	} {
		cmd := exec.Command(binary)
		cmd.Env = strings.Fields(vars)
		if out, _ := cmd.CombinedOutput(); !strings.Contains(string(out), want) {
			t.Errorf("%s: got %q, want %q", vars, out, want)
		}
	}
}
