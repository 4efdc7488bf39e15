package main

import (
	"bufio"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/clusterenv/sdk/internal/launcher/hostlist"
)

func newHostlistCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "hostlist EXPR",
		Short: "Expand a Slurm host list, a host per line",
		Long: fmt.Sprintf(`hostlist expands a list as "scontrol show hostnames" does, with no Slurm installed.
Order, repeats and zero padding are kept. A range may hold %d hosts and a list %d.`, hostlist.MaxRange, hostlist.MaxHosts),
		Example: `  clusterenv hostlist 'gpu[01-04,07],login'
  clusterenv hostlist "$SLURM_JOB_NODELIST" > hosts`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			list, err := hostlist.Parse(args[0])
			if err != nil {
				return fmt.Errorf("host list %.120q: %w", args[0], err)
			}
			out := bufio.NewWriter(cmd.OutOrStdout())
			for host := range list.All() {
				if _, err := fmt.Fprintln(out, host); err != nil {
					return err
				}
			}
			return out.Flush()
		},
	}
}
