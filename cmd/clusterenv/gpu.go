package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/clusterenv/sdk/nccltune/gpu"
)

func newGPUCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "gpu",
		Short: "List this node's GPUs, pick one for a rank, or set their clocks",
		Long: `gpu lists the GPUs through NVIDIA's driver. The CUDA column is each one's number
under CUDA_VISIBLE_DEVICES, or "-" if that hides it. Only boost and reset change
anything.`,
		Example: `  clusterenv gpu
  srun clusterenv gpu pick
  sudo clusterenv gpu boost --dry-run`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			all, err := gpu.List()
			if err != nil {
				return err
			}
			// A failed GPU is in the list, and fails the command once that is printed.
			visible, fault := gpu.Visible()
			rows := make([]gpuRow, len(all))
			for i, d := range all {
				rows[i].Device = d
				if ordinal := slices.IndexFunc(visible, func(v gpu.Device) bool { return v.UUID == d.UUID }); ordinal >= 0 {
					rows[i].Ordinal = &ordinal
				}
			}
			if asJSON {
				return errors.Join(json.NewEncoder(cmd.OutOrStdout()).Encode(rows), fault)
			}
			return errors.Join(printGPUs(cmd.OutOrStdout(), rows), fault)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON list")
	cmd.AddCommand(
		newGPUPickCommand(),
		newGPUChangeCommand("boost", "Turn on persistence mode and top clocks on the visible GPUs", gpu.Boost),
		newGPUChangeCommand("reset", "Free the clocks and turn off persistence mode on the visible GPUs", gpu.Reset),
	)
	return cmd
}

type gpuRow struct {
	gpu.Device
	Ordinal *int `json:"ordinal"` // nil if CUDA does not show it
}

func printGPUs(w io.Writer, rows []gpuRow) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "INDEX\tCUDA\tNAME\tMEMORY\tBUS\tUUID")
	for _, r := range rows {
		ordinal := "-"
		if r.Ordinal != nil {
			ordinal = strconv.Itoa(*r.Ordinal)
		}
		fmt.Fprintf(table, "%d\t%s\t%s\t%d MiB\t%s\t%s\n", r.Index, ordinal, cmp.Or(r.Fault, r.Name), r.Memory>>20, r.PCIBusID, r.UUID)
		for _, uuid := range r.MIG {
			fmt.Fprintf(table, "\t\t\t\t\t%s\n", uuid)
		}
	}
	return table.Flush()
}

func newGPUPickCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "pick",
		Short:   "Print CUDA's number for this rank's GPU",
		Example: "  srun clusterenv gpu pick --json",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			info, err := detectJob(cmd)
			if err != nil {
				return err
			}
			ordinal, device, err := gpu.ForRank(info)
			if err != nil {
				return err
			}
			if asJSON {
				return json.NewEncoder(cmd.OutOrStdout()).Encode(gpuRow{device, &ordinal})
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), ordinal)
			return err
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the whole device as JSON")
	return cmd
}

func newGPUChangeCommand(name, short string, change func(gpu.Options) ([]gpu.Change, error)) *cobra.Command {
	var opts gpu.Options
	cmd := &cobra.Command{
		Use:     name,
		Short:   short,
		Example: "  clusterenv gpu " + name + " --dry-run\n  sudo clusterenv gpu " + name,
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			changes, err := change(opts)
			for _, c := range changes {
				outcome := "done"
				if c.Unsupported {
					outcome = "not supported"
				} else if opts.DryRun {
					outcome = "dry run"
				}
				fmt.Fprintf(cmd.OutOrStdout(), "GPU %d: %s (%s)\n", c.Index, c.Text, outcome)
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&opts.DryRun, "dry-run", false, "print the changes and make none")
	return cmd
}
