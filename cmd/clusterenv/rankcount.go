package main

import (
	"errors"
	"fmt"
	"os"
	"strconv"

	"github.com/clusterenv/sdk/clusterenv"
	"github.com/clusterenv/sdk/internal/sys/gpus"
	"github.com/clusterenv/sdk/nccltune/gpu"
)

// A rankCount is the value of -n.
type rankCount struct {
	n      int
	perGPU bool
}

func (r *rankCount) Set(text string) error {
	n, err := strconv.Atoi(text)
	if *r = (rankCount{n: n, perGPU: text == "gpu"}); !r.perGPU && (err != nil || n < 1) {
		return errors.New(`want a number from 1, or "gpu"`)
	}
	return nil
}

func (r *rankCount) String() string {
	if r.perGPU {
		return "gpu"
	}
	return strconv.Itoa(r.n)
}

func (r *rankCount) Type() string { return "N" }

func (r *rankCount) resolve(info clusterenv.ClusterInfo) (int, error) {
	if !r.perGPU {
		return r.n, nil
	}
	if info.LocalSize > 1 {
		return 0, fmt.Errorf("-n gpu needs one process on each node, but %s started %d here; start one, or use exec",
			info.Launcher, info.LocalSize)
	}
	n, err := countGPUs()
	if err != nil {
		return 0, fmt.Errorf("-n gpu: %w", err)
	}
	return n, nil
}

// countGPUs asks the driver. Where it cannot, as in a static build, it goes by
// the list that a scheduler or the user set, or else by the device files.
func countGPUs() (int, error) {
	devices, err := gpu.Visible()
	n := len(devices)
	if errors.Is(err, gpu.ErrUnavailable) {
		n, _ = gpus.Count(os.LookupEnv)
	}
	list, listed := os.LookupEnv(gpus.VisibleVar)
	switch {
	case n > 0:
		return n, nil
	case listed && (err == nil || errors.Is(err, gpu.ErrUnavailable)):
		return 0, fmt.Errorf("%s=%q shows no GPU; unset it, list each index or UUID once, or give -n a number", gpus.VisibleVar, list)
	case err != nil:
		return 0, fmt.Errorf("%w; or give -n a number", err)
	}
	return 0, errors.New("no GPU is visible; ask the scheduler for some, or give -n a number")
}
