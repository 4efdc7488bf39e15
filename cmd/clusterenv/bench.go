package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/clusterenv/sdk/clusterenv"
	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/internal/cli/bench"
)

// A benchRun holds the arguments of bench.
type benchRun struct {
	config  bench.Config
	asJSON  bool
	buffers string
	// open returns the device and a few words for the table's title. It may
	// change config. A device that is an io.Closer is closed at the end.
	open func(*cobra.Command, clusterenv.ClusterInfo, *collective.Comm) (bench.Device, string, error)
}

func newBenchCommand() *cobra.Command {
	b := &benchRun{}
	b.open = b.openHost
	cmd := &cobra.Command{
		Use:   "bench OP [BYTES...]",
		Short: "Check and time a collective, and print nccl-tests' table",
		Long: `bench checks and times one collective on float32 across the job. Run it on every
rank; rank 0 prints the result. A wrong element makes every rank exit with 1.

OP is allreduce, allgather, reducescatter, broadcast, alltoall or barrier; or, on
host memory only, alltoallv, with parts in the ratio 1:2:3..., or pingpong, the
round trip of a message between each even rank and the next.
BYTES is the size of the larger buffer, such as 4096, 64K or 1G, where K is 1024.
The default sizes are 8, 1K, 64K, 1M, 16M and 64M.

Each time is the median of 7 rounds of at least 40 ms, on the slowest rank.`,
		Example: `  clusterenv bench -n 2 allreduce                      # on this machine
  srun clusterenv bench allgather 64K 16M              # across a Slurm job
  mpirun clusterenv bench --json --buffers shared allreduce 1M`,
		Args: b.parseArgs,
		ValidArgsFunction: func(_ *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
			if len(args) > 0 {
				return nil, cobra.ShellCompDirectiveNoFileComp
			}
			return bench.OpNames(), cobra.ShellCompDirectiveNoFileComp
		},
		RunE: b.run,
	}
	cmd.Flags().BoolVar(&b.asJSON, "json", false, "print a line of JSON for each size, out of place only")
	cmd.Flags().StringVar(&b.buffers, "buffers", "heap", "`KIND` is heap for ordinary slices, or shared for collective.Alloc")
	_ = cmd.RegisterFlagCompletionFunc("buffers",
		cobra.FixedCompletions([]string{"heap", "shared"}, cobra.ShellCompDirectiveNoFileComp))
	addDeviceFlags(cmd, b)
	addRanksFlag(cmd)
	return cmd
}

// parseArgs runs before -n starts any rank, so that a mistake is reported once.
func (b *benchRun) parseArgs(_ *cobra.Command, args []string) (err error) {
	if b.buffers != "heap" && b.buffers != "shared" {
		return fmt.Errorf("--buffers %q: want heap or shared", b.buffers)
	}
	if len(args) == 0 {
		return errors.New("name the operation to measure, such as allreduce")
	}
	if b.config.Op, err = bench.ParseOp(args[0]); err != nil {
		return err
	}
	for _, arg := range args[1:] {
		size, err := bench.ParseSize(arg)
		if err != nil {
			return err
		}
		b.config.Sizes = append(b.config.Sizes, size)
	}
	if b.config.Sizes == nil {
		b.config.Sizes = b.config.Op.DefaultSizes()
	}
	b.config.InPlace = !b.asJSON
	return nil
}

func (b *benchRun) openHost(_ *cobra.Command, info clusterenv.ClusterInfo, comm *collective.Comm) (bench.Device, string, error) {
	err := bench.CheckHostMemory(slices.Max(b.config.Sizes), info.LocalSize)
	return bench.Host{Comm: comm, Shared: b.buffers == "shared"}, b.buffers + " buffers", err
}

func (b *benchRun) run(cmd *cobra.Command, _ []string) (err error) {
	info, err := detectJob(cmd)
	if err != nil {
		return err
	}
	comm, err := joinJob(cmd, info)
	if err != nil {
		return err
	}
	defer comm.Close()
	device, description, err := b.open(cmd, info, comm)
	if err != nil {
		return err
	}
	if closer, ok := device.(io.Closer); ok {
		defer func() { err = errors.Join(err, closer.Close()) }()
	}

	out := io.Discard
	if comm.Rank() == 0 {
		out = cmd.OutOrStdout()
	}
	title := fmt.Sprintf("%s  ranks: %d  nodes: %d  %s", b.config.Op, info.WorldSize, info.NumNodes, description)
	err = b.measure(cmd.Context(), comm, device, out, title)
	if errors.Is(err, bench.ErrWrong) {
		// The launcher stops rank 0 when another fails, so let it finish printing.
		_ = comm.Barrier(cmd.Context())
	}
	return err
}

func (b *benchRun) measure(ctx context.Context, comm *collective.Comm, device bench.Device, out io.Writer, title string) error {
	if b.asJSON {
		return bench.Run(ctx, comm, device, b.config, func(r bench.Row) error { return bench.WriteJSON(out, r) })
	}
	table := bench.Table{W: out}
	if err := table.Begin(title); err != nil {
		return err
	}
	err := bench.Run(ctx, comm, device, b.config, table.Add)
	if err == nil || errors.Is(err, bench.ErrWrong) {
		err = errors.Join(err, table.End())
	}
	return err
}
