package main

import (
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/clusterenv/sdk/clusterenv"
	"github.com/clusterenv/sdk/internal/cli/envformat"
)

func newEnvCommand() *cobra.Command {
	format := envformat.Sh
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "env",
		Short: "Print the variables that PyTorch, JAX and NCCL need in this rank",
		Long: `Print the variables that exec would add: this rank's place in the job, for
PyTorch, DeepSpeed, accelerate, Lightning and JAX, and the NCCL settings for this
machine. Whatever a value holds, it stays text when a shell evaluates it.

Run it in every rank, inside the launcher. For a program that calls MPI_Init, use
exec: an MPI launcher may serve each rank only once.`,
		Example: `  vars=$(clusterenv env) && eval "$vars"       # sh, bash, zsh
  clusterenv env --format fish | source
  clusterenv env --format dotenv > .env
  clusterenv env --json | jq -r .MASTER_ADDR`,
		Args: cobra.NoArgs,
	}
	addTuneFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		info, env, err := detectAndTune(cmd)
		if err != nil {
			return err
		}
		base := os.Environ()
		added := slices.DeleteFunc(env, func(entry string) bool { return slices.Contains(base, entry) })
		if asJSON {
			format = envformat.JSON
		}
		text, err := format.Encode(append(added, clusterenv.Variables(info, base)...))
		if err != nil {
			return err
		}
		_, err = cmd.OutOrStdout().Write(text)
		return err
	}
	cmd.Flags().VarP(&format, "format", "f", "sh, fish, dotenv, docker (for --env-file) or json")
	cmd.Flags().BoolVar(&asJSON, "json", false, "the same as --format json")
	cmd.MarkFlagsMutuallyExclusive("format", "json")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("format",
		cobra.FixedCompletions(envformat.Names(), cobra.ShellCompDirectiveNoFileComp)))
	return cmd
}
