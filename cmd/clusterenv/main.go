// Command clusterenv tells a process where it stands in a distributed job,
// tunes NCCL for the machine, and checks and measures the job's collectives.
package main

import (
	"os"
	"runtime/debug"

	"github.com/spf13/cobra"
)

// version is set by scripts/release.
var version string

func main() {
	os.Exit(execute(interruptible(), newRootCommand()))
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "clusterenv",
		Short: "Detect, tune and join distributed jobs under any launcher",
		Long: `clusterenv tells a process where it stands in a distributed job, tunes NCCL for
the machine, and checks and measures the job's collectives. It needs no flags
under mpirun, srun, torchrun, Kubernetes and the other launchers that it knows.

The exit status is 0 for success, 1 for a failure, 2 for a mistake on the command
line, and 128 plus the number of a signal that interrupted it. exec and run exit
as their command does.`,
		Example: `  clusterenv doctor -n 4                       # check this machine with 4 ranks
  srun clusterenv doctor                       # check a whole Slurm job
  mpirun clusterenv exec -- python train.py    # PyTorch or JAX under mpirun
  clusterenv run -n gpu -- python train.py     # one rank for each GPU`,
		Version:       buildVersion(),
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	addSettings(root)
	root.AddCommand(
		newDetectCommand(),
		newDoctorCommand(),
		newBenchCommand(),
		newHostlistCommand(),
		newEnvCommand(),
		newExecCommand(),
		newRunCommand(),
		newTorchrunCommand(),
		newTuneCommand(),
		newHostfileCommand(),
		newGPUCommand(),
		newMountCommand(),
		newPythonCommand(),
	)
	return root
}

func buildVersion() string {
	if version != "" {
		return version
	}
	if build, ok := debug.ReadBuildInfo(); ok && build.Main.Version != "" {
		return build.Main.Version
	}
	return "(devel)"
}
