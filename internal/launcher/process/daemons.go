package process

import "slices"

// The programs that start a launcher's processes on a node, as /proc names them.
// The kernel cuts a name to 15 bytes.
var (
	SlurmDaemons   = []string{"slurmstepd"}
	OpenMPIDaemons = []string{"orted", "orterun", "prted", "prterun", "prte", "mpirun", "mpiexec", "mpirun.openmpi", "mpiexec.openmpi"}
	HydraDaemons   = []string{"hydra_pmi_proxy", "pmi_proxy", "hydra_bstrap_pr"}
	FluxDaemons    = []string{"flux-shell"}
	PALSDaemons    = []string{"palsd"}
	JsrunDaemons   = []string{"jsmd"}

	// Daemons holds them all.
	Daemons = slices.Concat(SlurmDaemons, OpenMPIDaemons, HydraDaemons, FluxDaemons, PALSDaemons, JsrunDaemons)
)

// IsDaemon reports whether p is one of Daemons.
func (p Ancestor) IsDaemon() bool { return slices.Contains(Daemons, p.Program) }
