package main

import (
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/clusterenv/sdk/clusterenv"
	"github.com/clusterenv/sdk/detectors"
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

Run it in every rank, inside the launcher: before it, in a batch script of several
tasks, env refuses. For a program that calls MPI_Init, use exec: an MPI launcher
may serve each rank only once.`,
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
		if asJSON {
			format = envformat.JSON
		}
		if hint := missingLauncher(info); hint != "" && format != envformat.JSON {
			return fmt.Errorf("env: %s. Ranks that are started later would each inherit a world of one: "+
				"have the launcher run `clusterenv exec -- COMMAND`, or pass --launcher local for a process that works alone", hint)
		}
		text, err := format.Encode(addedVariables(info, os.Environ(), env))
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

// addedVariables returns what env prints: the entries of tuned that base lacks, and the rank's own.
func addedVariables(info clusterenv.ClusterInfo, base, tuned []string) []string {
	added := slices.DeleteFunc(slices.Clone(tuned), func(entry string) bool { return slices.Contains(base, entry) })
	return append(added, clusterenv.Variables(info, base)...)
}

// missingLauncher returns detection's warning that a world of one has room for more ranks, or "".
func missingLauncher(info clusterenv.ClusterInfo) string {
	for _, note := range info.Notes {
		if info.Launcher == "local" && note.Kind == detectors.NoteWarning && note.Subject == "world_size" {
			return note.Text
		}
	}
	return ""
}
