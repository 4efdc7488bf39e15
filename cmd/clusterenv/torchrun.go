package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/clusterenv/sdk/internal/cli/torchrun"
	"github.com/clusterenv/sdk/internal/settings"
)

func newTorchrunCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "torchrun [torchrun's flags] SCRIPT [ARG...]",
		Short: "Take torchrun's command line, and supervise the workers as run does",
		Long: `Start workers as torchrun does, with the same flags, PET_ variables, environment,
log files and prefixes, and supervise them as run does. Settings such as
CLUSTERENV_TIMEOUT come from the environment here, and not from flags.

` + torchrun.Usage(),
		Example: `  clusterenv torchrun --standalone --nproc-per-node 8 train.py
  clusterenv torchrun --nnodes 4 --nproc-per-node gpu --rdzv-backend c10d --rdzv-endpoint node0 --max-restarts 3 train.py`,
		DisableFlagParsing:    true,
		DisableFlagsInUseLine: true,
	}
	addTuneFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		config, err := torchrun.Parse(args, os.LookupEnv)
		if errors.Is(err, torchrun.ErrHelp) {
			return cmd.Help()
		} else if err != nil {
			return usageErrorf(cmd, "%w", err)
		}
		if err := cmd.Flags().Set("no-tune", strconv.FormatBool(config.NoTune)); err != nil {
			return err
		}
		if config.JoinTimeout > 0 {
			if err := os.Setenv(settings.TimeoutVar, config.JoinTimeout.String()); err != nil {
				return err
			}
		}
		info, err := config.Locate(cmd.Context())
		if err != nil {
			return err
		}
		l := launcher{cmd: cmd, info: info, shutdown: config.Shutdown}
		agent, err := config.NewAgent(countGPUs)
		if err != nil {
			return l.withdraw(err)
		}
		l.job = agent.Job()
		err = l.tuneAndRun()
		if closeErr := agent.Close(); closeErr != nil {
			tell(cmd.ErrOrStderr(), fmt.Sprintln("clusterenv:", closeErr))
		}
		if err == nil { // as under torchrun, a job that a signal ended has not finished
			err = context.Cause(cmd.Context())
		}
		return err
	}
	return cmd
}
