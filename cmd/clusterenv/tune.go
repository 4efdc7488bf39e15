package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/clusterenv/sdk/clusterenv"
	"github.com/clusterenv/sdk/internal/cli/secrets"
	"github.com/clusterenv/sdk/nccltune"
	"github.com/clusterenv/sdk/nccltune/config"
)

func newTuneCommand() *cobra.Command {
	var (
		asJSON        bool
		root, runtime string
		optIn         []string
	)
	cmd := &cobra.Command{
		Use:   "tune",
		Short: "Print the NCCL settings for this machine, each with its reason",
		Long: `tune recognises the machine and prints the NCCL settings that exec and run would
make here, each with its reason and source, and the network that NCCL will then
pick. What you set in the environment or in NCCL's files always wins, and is
checked for mistakes. tune hides secrets, changes nothing and waits for no other
rank.`,
		Example: `  clusterenv tune
  clusterenv tune --config profiles.yaml --json
  clusterenv tune --opt-in aws-ofi-tuner
  docker run $(clusterenv tune --mounts docker) IMAGE`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			// With no job to go by, the plan is the one for a job of any size.
			info, err := clusterenv.DetectContext(cmd.Context(), clusterenv.WithOffline())
			if err != nil {
				info = clusterenv.ClusterInfo{}
			}
			plan, err := planWith(info, nccltune.WithRoot(root), nccltune.WithOptIn(optIn...))
			if err != nil {
				return err
			}
			plan = secrets.HidePlan(plan, os.Environ())
			out := cmd.OutOrStdout()
			switch {
			case asJSON:
				encoder := json.NewEncoder(out)
				encoder.SetIndent("", "  ")
				return encoder.Encode(plan)
			case cmd.Flags().Changed("mounts"):
				args, err := plan.ContainerArgs(runtime)
				if err != nil {
					return usageErrorf(cmd, "%w", err)
				}
				fmt.Fprintln(out, strings.Join(args, " "))
			default:
				printTuningPlan(out, plan)
			}
			for _, warning := range plan.Warnings {
				fmt.Fprintln(cmd.ErrOrStderr(), "warning:", warning)
			}
			return nil
		},
	}
	flags := cmd.Flags()
	flags.BoolVar(&asJSON, "json", false, "print the plan, with its warnings, as JSON")
	flags.StringVar(&root, "root", "", "read the machine's files, and its vendor's script, under `DIR`")
	flags.StringSliceVar(&optIn, "opt-in", nil, "enable the built-in profile `NAME`: aws-ofi-tuner")
	flags.StringVar(&runtime, "mounts", "", "print only the mounts, as arguments for `RUNTIME`: docker, pyxis or apptainer")
	cmd.MarkFlagsMutuallyExclusive("json", "mounts")
	_ = cmd.MarkFlagDirname("root")
	_ = cmd.RegisterFlagCompletionFunc("mounts",
		cobra.FixedCompletions([]string{"docker", "pyxis", "apptainer"}, cobra.ShellCompDirectiveNoFileComp))
	return cmd
}

// newPlan returns the tuning plan for this machine, with the user's profiles.
func newPlan(_ *cobra.Command, info clusterenv.ClusterInfo) (nccltune.Plan, error) {
	return planWith(info)
}

func planWith(info clusterenv.ClusterInfo, opts ...nccltune.Option) (nccltune.Plan, error) {
	fromFile, err := config.Load("")
	if err != nil {
		return nccltune.Plan{}, err
	}
	return nccltune.NewPlan(info, append(fromFile, opts...)...)
}

func printTuningPlan(w io.Writer, plan nccltune.Plan) {
	fmt.Fprintf(w, "provider  %s\nmachine   %s\ngpu       %s\nprofiles  %s\nnetwork   %s\n",
		plan.Provider, cmp.Or(plan.Machine, "unknown"), cmp.Or(plan.GPU, "none found"), strings.Join(plan.Profiles, ", "), plan.Network)

	var (
		source     string
		passedOver strings.Builder
	)
	for _, s := range plan.Settings {
		if !s.Applied {
			fmt.Fprintf(&passedOver, "  %s=%s\n      %s\n", s.Name, s.Value, s.PassedOver)
			continue
		}
		if s.Source != source {
			source = s.Source
			fmt.Fprintf(w, "\nFrom %s:\n", source)
		}
		fmt.Fprintf(w, "  %s=%s\n      %s\n", s.Name, s.Value, s.Reason)
	}
	if source == "" {
		fmt.Fprintln(w, "\nNothing needs setting.")
	}
	if passedOver.Len() > 0 {
		fmt.Fprintf(w, "\nPassed over:\n%s", &passedOver)
	}
	if len(plan.Mounts) > 0 {
		fmt.Fprintln(w, "\nA container needs (see --mounts):")
	}
	for _, m := range plan.Mounts {
		fmt.Fprintf(w, "  %s\n      %s\n", m.Path, m.Reason)
	}
	if plan.NeedsNewProcess {
		fmt.Fprintln(w, "\nLD_LIBRARY_PATH takes effect only in a new process: start yours with `clusterenv exec -- CMD`.")
	}
}
