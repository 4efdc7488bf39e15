package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/clusterenv/sdk/nccltune/hostfile"
)

func newHostfileCommand() *cobra.Command {
	var (
		opts             hostfile.Options
		format, labelVar string
		slots            int
		asJSON           bool
	)
	cmd := &cobra.Command{
		Use:   "hostfile",
		Short: "Write the job's hosts in the order of the network",
		Long: `hostfile runs under a launcher. It gathers each host's position, and rank 0 prints
the hosts so that those under one switch are neighbours. The position is a label
that you give, with "/" or "." between its levels; with none, a Compute Engine
host asks its metadata server. A host that the others cannot find by its name is
written by its address.`,
		Example: `  srun --ntasks-per-node=1 clusterenv hostfile --slots 8 > hosts
  SLURM_HOSTFILE=hosts srun --distribution=arbitrary ./train
  srun clusterenv hostfile --label-env SLURM_TOPOLOGY_ADDR
  mpirun sh -c 'clusterenv hostfile --format openmpi --label "$(cat /etc/rack)"'`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := hostfile.Write(io.Discard, format, nil); err != nil {
				return usageErrorf(cmd, "%w", err)
			}
			if cmd.Flags().Changed("slots") && (slots < 1 || slots > maxSlots) {
				return usageErrorf(cmd, "--slots %d: want 1 to %d", slots, maxSlots)
			}
			info, err := detectJob(cmd)
			if err != nil {
				return err
			}
			comm, err := joinJob(cmd, info)
			if err != nil {
				return err
			}
			defer comm.Close()
			// Failing only now spares the other ranks the wait for this one.
			if labelVar != "" {
				if opts.Label = os.Getenv(labelVar); opts.Label == "" {
					return fmt.Errorf("--label-env: %s is not set on rank %d; set it on every host", labelVar, info.Rank)
				}
			}
			hosts, err := hostfile.Gather(cmd.Context(), comm, opts)
			if err != nil || comm.Rank() != 0 {
				return err
			}

			var unknown, byAddr []string
			for i, h := range hosts {
				if slots > 0 {
					hosts[i].Slots = slots
				}
				if h.Addr != "" && (h.SlurmName == "" || !strings.EqualFold(format, "slurm")) {
					byAddr = append(byAddr, h.Name+" is "+h.Addr)
				}
				if h.Position == "" {
					unknown = append(unknown, h.Name)
				}
			}
			if len(unknown) > 0 && len(hosts) > 1 {
				fmt.Fprintf(cmd.ErrOrStderr(), "warning: %d of %d hosts have no known position and stay in rank order (%.200s); give each a --label\n",
					len(unknown), len(hosts), strings.Join(unknown, ", "))
			}
			if len(byAddr) > 0 {
				fmt.Fprintf(cmd.ErrOrStderr(), "warning: %d of %d hosts are written by address, since their names are shared or do not resolve (%.200s)\n",
					len(byAddr), len(hosts), strings.Join(byAddr, ", "))
			}
			if asJSON {
				return json.NewEncoder(cmd.OutOrStdout()).Encode(hosts)
			}
			return hostfile.Write(cmd.OutOrStdout(), format, hosts)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&format, "format", "slurm", "`LAUNCHER` is slurm or openmpi")
	flags.BoolVar(&asJSON, "json", false, "print the hosts with their positions as JSON")
	flags.IntVar(&slots, "slots", 0, "give each host `N` slots (default: its ranks in this job)")
	flags.StringVar(&opts.Label, "label", "", "this host's `POSITION`, such as spine1/leaf3")
	flags.StringVar(&labelVar, "label-env", "", "take the position from the variable `NAME`")
	flags.StringVar(&opts.Root, "root", "", "read the firmware's strings under `DIR`")
	cmd.MarkFlagsMutuallyExclusive("label", "label-env")
	cmd.MarkFlagsMutuallyExclusive("format", "json")
	return cmd
}

// maxSlots keeps a slip of the finger from filling the disk.
const maxSlots = 1 << 16
