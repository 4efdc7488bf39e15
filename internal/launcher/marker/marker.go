// Package marker defines CLUSTERENV_RUN, through which a process hands its place
// in the job to its children. The marker also records which other variables
// belong to that job, so that a later job that inherits them can disregard them.
//
// The marker is printed and logged, so it holds no secret.
package marker

import (
	"encoding/json"
	"errors"
	"maps"
	"strconv"

	"github.com/clusterenv/sdk/internal/launcher/layout"
)

// Var is the variable that holds a Marker, as a JSON object.
const Var = "CLUSTERENV_RUN"

const unknown = layout.Unknown

// A Marker is a rank's place in its job. Later releases may add keys.
type Marker struct {
	CoordinatorAddr string `json:"coordinator_addr"`
	JobID           string `json:"job_id"`
	Launcher        string `json:"launcher"`
	LocalRank       int    `json:"local_rank"`
	LocalSize       int    `json:"local_size"`
	NodeRank        int    `json:"node_rank"`
	NumNodes        int    `json:"num_nodes"`
	Port            int    `json:"port"`
	Rank            int    `json:"rank"`
	WorldSize       int    `json:"world_size"`

	// Daemon identifies the launcher's daemon above the process that wrote the
	// marker. Below another daemon, the marker is an earlier job's.
	Daemon string `json:"daemon,omitempty"`
	// Within holds the variables that named the launcher's job. Where one has
	// another value, the marker is an earlier job's. An empty one was not set.
	Within map[string]string `json:"within,omitempty"`
	// Env holds the variables that are right for this job only, other than
	// those that follow from the rank's place.
	Env map[string]string `json:"env,omitempty"`
}

// Parse reads the value of Var.
func Parse(text string) (Marker, error) {
	m := Marker{Rank: unknown, WorldSize: unknown, LocalRank: unknown, LocalSize: unknown, NodeRank: unknown, NumNodes: unknown}
	if err := json.Unmarshal([]byte(text), &m); err != nil || m.Rank < 0 || m.Rank >= m.WorldSize {
		return Marker{}, errors.New("want the JSON object that clusterenv run or exec wrote")
	}
	return m, nil
}

// String returns the value of Var.
func (m Marker) String() string {
	text, _ := json.Marshal(m) // strings and numbers cannot fail
	return string(text)
}

// PlaceVariables returns the frameworks' variables that follow from what is
// known of the rank's place.
func (m Marker) PlaceVariables() map[string]string {
	vars := map[string]string{}
	set := func(value int, names ...string) {
		for _, name := range names {
			if value != unknown {
				vars[name] = strconv.Itoa(value)
			}
		}
	}
	set(m.Rank, "RANK", "JAX_PROCESS_ID")
	set(m.WorldSize, "WORLD_SIZE", "JAX_NUM_PROCESSES")
	set(m.LocalRank, "LOCAL_RANK")
	set(m.LocalSize, "LOCAL_WORLD_SIZE", "LOCAL_SIZE")
	set(m.NodeRank, "NODE_RANK", "GROUP_RANK")
	set(m.NumNodes, "GROUP_WORLD_SIZE")
	if m.CoordinatorAddr != "" && m.Port > 0 {
		vars["MASTER_ADDR"] = m.CoordinatorAddr
	}
	return vars
}

// Inherited returns the names of the variables that are right for m's job only,
// and that getenv shows unchanged.
func (m Marker) Inherited(getenv func(string) string) map[string]bool {
	vars := m.PlaceVariables()
	maps.Copy(vars, m.Env)
	names := map[string]bool{}
	for name, value := range vars {
		if value != "" && getenv(name) == value {
			names[name] = true
		}
	}
	return names
}

// batchJobVars name the jobs of batch systems whose daemons ancestry does not know.
var batchJobVars = []string{"PBS_JOBID", "LSB_JOBID", gridEngineJobVar}

const gridEngineJobVar = "JOB_ID"

// JobNames returns the value for Within: the variables by which launchers name
// a job, as far as they are set.
func JobNames(getenv func(string) string) map[string]string {
	names := map[string]string{}
	for _, name := range append([]string{"SLURM_JOB_ID", "SLURM_STEP_ID", "PMIX_NAMESPACE", "I_MPI_HYDRA_UUID", "FLUX_JOB_ID", "PALS_APID"}, batchJobVars...) {
		if value := getenv(name); value != "" {
			names[name] = value
		}
	}
	if getenv("SGE_JOB_SPOOL_DIR") == "" { // other programs use the name too
		delete(names, gridEngineJobVar)
	}
	return names
}

// NoteAbsentJobs records the batch systems that Within lacks, so that a job that
// is submitted to one of them counts as another. Within must not be nil.
func (m Marker) NoteAbsentJobs() {
	for _, name := range batchJobVars {
		if _, set := m.Within[name]; !set {
			m.Within[name] = ""
		}
	}
}

// OfAnotherJob reports whether a launcher has named a new job since m was written.
// A variable that is gone shows nothing, since a container may be given only some.
func (m Marker) OfAnotherJob(getenv func(string) string) bool {
	for name, now := range JobNames(getenv) {
		if then, ok := m.Within[name]; ok && then != now {
			return true
		}
	}
	return false
}
