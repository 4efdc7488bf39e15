package main

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/clusterenv/sdk/clusterenv"
	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/nccltune"
)

// detectJob detects with the command's settings and logger.
func detectJob(cmd *cobra.Command) (clusterenv.ClusterInfo, error) {
	logger, err := newLogger(cmd)
	if err != nil {
		return clusterenv.ClusterInfo{}, err
	}
	return clusterenv.DetectContext(cmd.Context(), clusterenv.WithLogger(logger))
}

// joinJob joins with the command's settings and logger.
func joinJob(cmd *cobra.Command, info clusterenv.ClusterInfo, opts ...collective.Option) (*collective.Comm, error) {
	logger, err := newLogger(cmd)
	if err != nil {
		return nil, err
	}
	return collective.Join(cmd.Context(), info, append([]collective.Option{collective.WithLogger(logger)}, opts...)...)
}

// addTuneFlag gives cmd the flag that tunedEnviron reads.
func addTuneFlag(cmd *cobra.Command) {
	cmd.Flags().Bool("no-tune", false, "leave NCCL's variables alone")
}

// detectAndTune detects the job, and returns its tunedEnviron.
func detectAndTune(cmd *cobra.Command) (info clusterenv.ClusterInfo, env []string, err error) {
	if info, err = detectJob(cmd); err != nil {
		return info, nil, err
	}
	env, err = tunedEnviron(cmd, info)
	return info, env, err
}

// tunedEnviron returns this process's environment with the tuning plan in it.
func tunedEnviron(cmd *cobra.Command, info clusterenv.ClusterInfo) ([]string, error) {
	if skip, err := cmd.Flags().GetBool("no-tune"); skip || err != nil {
		return os.Environ(), err
	}
	plan, err := loggedPlan(cmd, info)
	if err != nil {
		return nil, err
	}
	return plan.Environ(os.Environ()), nil
}

// loggedPlan returns the tuning plan. Only rank 0 logs its warnings; doctor shows every host's.
func loggedPlan(cmd *cobra.Command, info clusterenv.ClusterInfo) (nccltune.Plan, error) {
	logger, err := newLogger(cmd)
	if err != nil {
		return nccltune.Plan{}, err
	}
	plan, err := newPlan(cmd, info)
	if err == nil && info.Rank == 0 {
		for _, warning := range plan.Warnings {
			logger.Warn(warning)
		}
	}
	return plan, err
}
