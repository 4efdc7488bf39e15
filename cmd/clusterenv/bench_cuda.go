package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/clusterenv/sdk/clusterenv"
	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/collective/cuda"
	"github.com/clusterenv/sdk/internal/cli/bench"
	"github.com/clusterenv/sdk/internal/cli/gpucheck"
	"github.com/clusterenv/sdk/nccltune"
)

// directNCCL is the value of --backend that bypasses package cuda.
const directNCCL = "nccl-direct"

// addDeviceFlags gives bench --device and --backend.
func addDeviceFlags(cmd *cobra.Command, b *benchRun) {
	devices, backends := []string{"cpu", "cuda"}, []string{string(cuda.Auto), string(cuda.Ring), string(cuda.NCCL), directNCCL}
	device := cmd.Flags().String("device", devices[0], "`KIND` is cpu, or cuda for GPU memory, with a device-to-device copy as the floor")
	backend := cmd.Flags().String("backend", backends[0], "with --device cuda, `NAME` is auto, ring, nccl, or nccl-direct for NCCL with no checks")
	_ = cmd.RegisterFlagCompletionFunc("device", cobra.FixedCompletions(devices, cobra.ShellCompDirectiveNoFileComp))
	_ = cmd.RegisterFlagCompletionFunc("backend", cobra.FixedCompletions(backends, cobra.ShellCompDirectiveNoFileComp))
	cmd.Example += "\n  clusterenv bench -n 2 --device cuda --backend ring allreduce 64M"

	cmd.Args = cobra.MatchAll(cmd.Args, func(cmd *cobra.Command, _ []string) error {
		switch {
		case !slices.Contains(devices, *device):
			return fmt.Errorf("--device %q: want cpu or cuda", *device)
		case !slices.Contains(backends, *backend):
			return fmt.Errorf("--backend %q: want one of %s", *backend, strings.Join(backends, ", "))
		case *device == "cpu" && cmd.Flags().Changed("backend"):
			return errors.New("--backend needs --device cuda")
		case *device == "cpu":
			return nil
		case cmd.Flags().Changed("buffers"):
			return errors.New("--buffers is for host memory; leave it out with --device cuda")
		case b.config.Op == bench.Barrier:
			return errors.New("a barrier uses no GPU memory; leave out --device cuda")
		}
		b.config.Floor = true
		if *backend == directNCCL && b.config.Op == bench.AllToAll {
			b.config.InPlace = false // NCCL has no such form
		}
		b.open = func(cmd *cobra.Command, info clusterenv.ClusterInfo, host *collective.Comm) (bench.Device, string, error) {
			device, description, err := openGPU(cmd, info, host, *backend)
			if err == nil && b.asJSON && info.Rank == 0 { // the figures mean little without it
				fmt.Fprintln(cmd.ErrOrStderr(), "#", description)
			}
			return device, description, err
		}
		return nil
	})
}

func openGPU(cmd *cobra.Command, info clusterenv.ClusterInfo, host *collective.Comm, backend string) (bench.Device, string, error) {
	logger, err := newLogger(cmd)
	if err != nil {
		return nil, "", err
	}
	plan, err := newPlan(cmd, info)
	if err != nil {
		return nil, "", err
	}
	if err := plan.Apply(); errors.Is(err, nccltune.ErrNeedsNewProcess) {
		if info.Rank == 0 {
			logger.Warn("the tuning plan is only partly in effect", "reason", err)
		}
	} else if err != nil {
		return nil, "", err
	}

	device, err := cuda.Pick(info.LocalRank)
	if err != nil {
		return nil, "", err
	}
	asked := cuda.Backend(backend)
	if backend == directNCCL {
		asked = cuda.NCCL // so that whatever would stop NCCL is reported, not waited for
	}
	comm, err := cuda.Join(cmd.Context(), host, device, cuda.WithBackend(asked))
	if err != nil {
		return nil, "", err
	}
	gpu := gpucheck.GPU{Device: device, Comm: comm}
	chosen, reason := comm.Backend()
	if backend != directNCCL {
		return gpu, fmt.Sprintf("back end: %s\n# %s\n# rank 0 has %v", chosen, reason, device), nil
	}
	direct, err := gpucheck.NewDirect(cmd.Context(), host, gpu)
	if err != nil {
		return nil, "", errors.Join(err, gpu.Close())
	}
	return direct, fmt.Sprintf("back end: %s\n# %s\n# rank 0 has %v", backend, reason, device), nil
}
