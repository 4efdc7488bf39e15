package gpucheck

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/collective/cuda"
	"github.com/clusterenv/sdk/internal/cli/bench"
	"github.com/clusterenv/sdk/internal/cli/doctor"
	"github.com/clusterenv/sdk/internal/cuda/driver"
	"github.com/clusterenv/sdk/internal/cuda/nccl"
)

// Doctor returns the check of the GPUs. If every rank has one, it runs a checked
// allreduce on the default back end. If none has, it says nothing.
func Doctor(localRank int) doctor.Check {
	return doctor.Check{Section: "GPUs", Run: func(ctx context.Context, host *collective.Comm) (doctor.Outcome, error) {
		var out doctor.Outcome
		report := func(severity doctor.Severity, text, remedy string) {
			out.Problems = append(out.Problems, doctor.Problem{Severity: severity, Text: text, Remedy: remedy})
		}
		device, pickErr := cuda.Pick(localRank)
		have, err := collective.AllGatherValue(ctx, host, pickErr == nil)
		switch {
		case err != nil:
			return out, err
		case pickErr == nil:
			out.Summary, out.Versions = describe(device)
		case !errors.Is(pickErr, cuda.ErrNoGPU):
			report(doctor.Error, pickErr.Error(), "see what nvidia-smi and dmesg say on that host")
		case slices.Contains(have, true):
			report(doctor.Warning, "other ranks have a GPU, but these have none: "+pickErr.Error(), "give every rank a GPU, if the job is to use them")
		case outOfReach(pickErr):
			report(doctor.Note, "the host has NVIDIA GPUs, which were not checked", pickErr.Error())
		}
		if slices.Contains(have, false) {
			return out, nil
		}

		comm, err := cuda.Join(ctx, host, device)
		if err == nil {
			backend, reason := comm.Backend()
			if backend == cuda.Ring && host.Size() > 1 {
				report(doctor.Note, "GPU collectives use the ring, without RDMA: "+reason, "for NCCL, install it and start one rank for each GPU")
			}
			if err = allReduce(ctx, host, GPU{device, comm}); err == nil {
				out.Summary += fmt.Sprintf("; allreduce through %s is correct", backend)
			}
		}
		if err != nil {
			report(doctor.Error, "allreduce on the GPUs failed: "+err.Error(),
				"to tell NCCL from the hardware, run clusterenv bench --device cuda allreduce with --backend ring and with --backend nccl")
		}
		return out, nil
	}}
}

// controlDevice exists wherever NVIDIA's kernel module has been set up.
var controlDevice = "/dev/nvidiactl"

// outOfReach reports whether the host has GPUs although libcuda did not load.
func outOfReach(pickErr error) bool {
	_, loaded := errors.AsType[*driver.Error](pickErr)
	_, err := os.Stat(controlDevice)
	return !loaded && err == nil
}

// describe may be called once Pick has succeeded.
func describe(device *cuda.Device) (summary string, versions map[string]string) {
	lib, _ := driver.Open()
	info := lib.Devices()[device.Ordinal()]
	versions = map[string]string{"CUDA driver": fmt.Sprintf("%d.%d", lib.Version()/1000, lib.Version()%1000/10)}
	if lib, err := nccl.Open(); err == nil {
		versions["NCCL"] = lib.Version().String()
	}
	return fmt.Sprintf("%s, sm_%d%d, %d visible", info.Name, info.Major, info.Minor, len(lib.Devices())), versions
}

// allReduce checks a buffer that the ring reduces in one pass and one that takes two, and closes g.
func allReduce(ctx context.Context, host *collective.Comm, g GPU) error {
	// A rank that fails leaves the benchmark early, which must not harm the report.
	own, err := host.Split(ctx, 0, host.Rank())
	if err == nil {
		err = host.Barrier(ctx)
	}
	if err != nil {
		return errors.Join(err, g.Close())
	}
	cfg := bench.Config{Op: bench.AllReduce, Sizes: []int{1 << 10, 2 << 20}, Round: time.Millisecond, Rounds: 1}
	err = bench.Run(ctx, own, g, cfg, func(bench.Row) error { return nil })
	if failure := g.Comm.Err(); failure != nil {
		err = failure
	}
	return errors.Join(err, own.Close(), g.Close())
}
