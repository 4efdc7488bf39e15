package main

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"

	"github.com/clusterenv/sdk/clusterenv"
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

var gpuEntry = regexp.MustCompile(`^([0-9]+|(GPU|MIG)-.+)$`)

// countGPUs asks the driver. Where it cannot, as in a static build, it believes
// the list that a scheduler or the user set.
func countGPUs() (int, error) {
	devices, err := gpu.Visible()
	n := len(devices)
	if errors.Is(err, gpu.ErrUnavailable) {
		for entry := range strings.SplitSeq(os.Getenv("CUDA_VISIBLE_DEVICES"), ",") {
			if !gpuEntry.MatchString(strings.TrimSpace(entry)) {
				break // as CUDA does
			}
			n++
		}
	}
	switch {
	case n > 0:
		return n, nil
	case err != nil:
		return 0, fmt.Errorf("%w; or give -n a number", err)
	}
	return 0, errors.New("no GPU is visible; ask the scheduler for some, check CUDA_VISIBLE_DEVICES, or give -n a number")
}
