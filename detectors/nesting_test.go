package detectors

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/clusterenv/sdk/internal/launcher/process"
)

func TestNesting(t *testing.T) {
	const (
		step = "SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2 SLURM_STEP_NODELIST=a SLURM_NODEID=0 "
		pty  = step + "SLURM_PROCID=0 SLURM_PTY_PORT=1 SLURM_JOB_NAME=bash "
		ompi = "OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=3 OMPI_COMM_WORLD_LOCAL_SIZE=3 "
		hand = "RANK=3 WORLD_SIZE=4 MASTER_ADDR=localhost "
		exec = `CLUSTERENV_RUN={"launcher":"slurm","rank":1,"world_size":2,"num_nodes":1,"coordinator_addr":"marked","job_id":"j","daemon":`
	)
	up := func(program, vars string) process.Ancestor {
		return process.Ancestor{Program: program, Environ: strings.ReplaceAll(vars, " ", "\x00")}
	}
	stepd, batch := process.Ancestor{Program: "slurmstepd", PID: 5, Started: "60"}, process.Ancestor{Program: "slurmstepd", Title: "slurmstepd: [8.batch]"}
	for _, c := range []struct {
		name, vars string
		ancestors  []process.Ancestor
		want       string // the launcher, the coordinator, and those passed over
		warning    string
	}{
		{"mpirun inside a step", step + ompi, []process.Ancestor{up("orted", step), stepd}, "openmpi 127.0.0.1 [slurm]", ""},
		{"srun inside mpirun", step + ompi, []process.Ancestor{up("sh", step+ompi), stepd}, "slurm a [openmpi]", ""},
		{"an unknown daemon", step + ompi, []process.Ancestor{up("shim", "")}, "openmpi 127.0.0.1 [slurm]", "ancestry does not show"},
		{"an unknown daemon inside mpirun", step + ompi, []process.Ancestor{up("shim", ompi)}, "slurm a [openmpi]", ""},
		{"stale plain variables", step + "RANK=0 WORLD_SIZE=1", []process.Ancestor{stepd}, "slurm a [env]", ""},
		{"ranks by hand inside a step", step + hand, []process.Ancestor{up("sh", step), stepd}, "env localhost [slurm]", ""},
		{"a wrapper copies the rank", step + "RANK=1 WORLD_SIZE=2", []process.Ancestor{up("sh", step), stepd}, "slurm a [env]", ""},
		{"a wrapper sets only RANK", step + "RANK=1", []process.Ancestor{up("sh", step), stepd}, "slurm a [env]", ""},
		{"a batch job from a rank", step + ompi + "PMIX_RANK=2", []process.Ancestor{batch}, "local 127.0.0.1 [slurm openmpi]", ""},
		{"a batch job with ranks by hand", step + hand, []process.Ancestor{batch}, "env localhost []", ""},
		{"exec in this step", step + exec + `"5-60"}`, []process.Ancestor{stepd}, "slurm marked []", ""},
		{"exec in an outer step", step + exec + `"4-50"}`, []process.Ancestor{stepd}, "slurm a []", ""},
		{"a batch job from torchrun's worker", "TORCHELASTIC_RUN_ID=x " + hand, []process.Ancestor{batch}, "local 127.0.0.1 [torchrun env]", "ignored MASTER_ADDR"},
		{"a script makes TF_CONFIG in a step", step + `TF_CONFIG={"task":{"type":"ps"}}`, []process.Ancestor{up("sh", step), stepd}, "slurm a []", ""},
		{"a script copies the node's rank", step + "NODE_RANK=0 NNODES=1", []process.Ancestor{up("sh", step), stepd}, "slurm a []", ""},
		{"the shell of srun --pty", pty, []process.Ancestor{{Program: "bash", Args: []string{"-l"}}, stepd}, "local 127.0.0.1 []", "--pty"},
		{"a script under srun --pty", pty, []process.Ancestor{{Program: "bash", Args: []string{"job.sh"}}, stepd}, "slurm a []", ""},
		{"a step from that shell, in a container", pty + "SLURM_STEP_ID=1", nil, "slurm a []", ""},
	} {
		source := process.Source{Vars: process.Parse(strings.Fields(c.vars)), Ancestors: c.ancestors, Offline: true}
		info, err := Detect(t.Context(), Env(source.Handle()))
		passedOver, warnings := []string{}, ""
		for _, note := range info.Notes {
			switch note.Kind {
			case NotePassedOver:
				passedOver = append(passedOver, note.Subject)
			case NoteWarning:
				warnings += note.Text
			}
		}
		got := fmt.Sprint(info.Launcher, " ", info.CoordinatorAddr, " ", slices.Compact(passedOver))
		if err != nil || got != c.want || !strings.Contains(warnings, c.warning) || (warnings == "") != (c.warning == "") {
			t.Errorf("%s: got %s, %q, %v; want %s, %q", c.name, got, warnings, err, c.want, c.warning)
		}
	}
}

func TestLostVariables(t *testing.T) {
	type chain = []process.Ancestor
	stepd := process.Ancestor{Program: "slurmstepd", Title: "slurmstepd: [8.0]"}
	for _, c := range []struct {
		vars      string
		ancestors chain
		want      string // the launcher that the error names, or "" for a world of one
	}{
		{"", chain{stepd}, "slurmstepd"},
		{"SLURM_JOB_ID=8", chain{stepd}, "slurmstepd"},
		{"", chain{{Program: "sudo", Environ: "OMPI_COMM_WORLD_SIZE=2"}, {Program: "prted"}}, "prted"},
		{"", chain{{Program: "hydra_pmi_proxy"}}, "hydra_pmi_proxy"},
		{"", chain{{Program: "pt_elastic"}}, "torchrun"},
		{"", chain{{Program: "clusterenv", Args: []string{"run", "-n", "2"}}}, "clusterenv"},
		{"CLUSTERENV_LAUNCHER=local", chain{stepd}, ""},
		{"", chain{{Program: "jupyter", Environ: "SLURM_STEP_NUM_TASKS=1"}, stepd}, ""},
		{"", chain{{Program: "slurmstepd", Title: "slurmstepd: [8.batch]"}, {Program: "prted"}}, ""},
		{"", chain{{Program: "slurmstepd", Title: "slurmstepd: [8.interactive]"}}, ""},
	} {
		source := process.Source{Vars: process.Parse(strings.Fields(c.vars)), Ancestors: c.ancestors, Offline: true}
		info, err := Detect(t.Context(), Env(source.Handle()))
		if c.want == "" && info.WorldSize != 1 || c.want != "" && !strings.Contains(fmt.Sprint(err), c.want+" started this process") {
			t.Errorf("%q under %v: got a world of %d, %v; want %q", c.vars, c.ancestors, info.WorldSize, err, c.want)
		}
	}
}

func TestPassingOverModal(t *testing.T) {
	const vars = "RANK=1 WORLD_SIZE=4 MASTER_ADDR=a MODAL_TASK_ID=ta-1 CLUSTERENV_NUM_NODES=2 MODAL_SERVER_URL="
	for server, want := range map[string]string{"http://127.0.0.1:1": "only its server knows the rank", "": "incomplete or malformed"} {
		info, err := Detect(t.Context(), NewEnv(strings.Fields(vars+server)...).WithOffline())
		if err != nil || !slices.ContainsFunc(info.Notes, func(n Note) bool { return n.Subject == "modal" && strings.Contains(n.Text, want) }) {
			t.Errorf("server %q: got %v, %v; want a note with %q", server, info.Notes, err, want)
		}
	}
}
