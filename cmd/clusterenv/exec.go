package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/clusterenv/sdk/clusterenv"
	"github.com/clusterenv/sdk/internal/sys"
)

// exec must run on the main thread, which only an init function can hold on to.
// From any other, the process looks like a zombie for a moment, which whoever
// watches it takes for its end, and it loses its parent-death signal.
func init() {
	if slices.Contains(os.Args, "exec") {
		runtime.LockOSThread()
	}
}

func newExecCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "exec [flags] -- COMMAND [ARG...]",
		Short: "Become a command, with the variables that PyTorch, JAX and NCCL need",
		Long: `Detect the job, tune NCCL, and become COMMAND with the variables that env prints.
Use it where the launcher starts one process for each rank.

COMMAND takes over this process, so signals and the exit status are its own, and
it may call MPI_Init. If it cannot be started the status is 127 (not found) or 126.`,
		Example: `  srun clusterenv exec -- python train.py
  mpirun -n 16 clusterenv exec -- python train.py --epochs 3`,
	}
	takeCommandLine(cmd)
	addTuneFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		info, env, err := detectAndTune(cmd)
		if err != nil {
			return err
		}
		if info.Launcher == "local" && isLauncher(args[0]) {
			fmt.Fprintf(cmd.ErrOrStderr(), "clusterenv: %s starts ranks of its own, so it gets no rank from exec; give them theirs with `%[1]s ... clusterenv exec -- COMMAND`\n", filepath.Base(args[0]))
		} else {
			env = clusterenv.Environ(info, env)
		}
		program, err := findProgram(args[0], env)
		if err == nil {
			if err := context.Cause(cmd.Context()); err != nil {
				return err // the signal would be lost
			}
			err = fmt.Errorf("exec: %q: %w", args[0], syscall.Exec(program, args, env))
		}
		return &statusError{sys.StartStatus(err), err}
	}
	return cmd
}

// isLauncher reports whether program would pass this process's variables on to
// several ranks, each of which would then be a world of one.
func isLauncher(program string) bool {
	name, _, _ := strings.Cut(filepath.Base(program), ".")
	return slices.Contains([]string{"srun", "mpirun", "mpiexec", "orterun", "prterun", "jsrun", "aprun", "horovodrun"}, name)
}

// takeCommandLine makes cmd's arguments a command line, whose flags are its own
// even without "--".
func takeCommandLine(cmd *cobra.Command) {
	cmd.Flags().SetInterspersed(false)
	cmd.Args = func(_ *cobra.Command, args []string) error {
		if len(args) == 0 {
			return errors.New("no command to start")
		}
		return nil
	}
}

// findProgram looks name up as a shell with the environment env would.
func findProgram(name string, env []string) (string, error) {
	if path, set := sys.LookupEnv(env, "PATH"); set {
		if err := os.Setenv("PATH", path); err != nil {
			return "", err
		}
	}
	program, err := exec.LookPath(name)
	if errors.Is(err, exec.ErrDot) {
		return "./" + program, nil
	}
	return program, err
}
