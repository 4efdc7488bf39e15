package clusterenv

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/clusterenv/sdk/internal/auth"
	"github.com/clusterenv/sdk/internal/launcher/address"
	"github.com/clusterenv/sdk/internal/launcher/layout"
	"github.com/clusterenv/sdk/internal/launcher/marker"
	"github.com/clusterenv/sdk/internal/launcher/process"
	"github.com/clusterenv/sdk/internal/settings"
	"github.com/clusterenv/sdk/internal/sys"
)

// Variables returns, as NAME=value, the variables through which PyTorch,
// DeepSpeed, accelerate, Lightning and JAX learn what info says: RANK,
// WORLD_SIZE, LOCAL_RANK, MASTER_ADDR, JAX_COORDINATOR_ADDRESS and so on. One
// more, CLUSTERENV_RUN, lets a child's [Detect] give the same answer with no
// second exchange between the ranks. What info leaves unknown is left out, and
// if info.Validate fails there are none. Later releases may add variables.
//
// Unless the user has set them, a few more give the rank its GPU, its share of
// the CPUs and the interface that leads to its peers. They describe this host,
// so they are left out for a result of [Assign]. On a host with several
// interfaces, finding the right one may take a name lookup.
//
// The variables are meant to go on top of base, a list in the form of
// os.Environ. One that an earlier job left there, and that this job has no
// value for, is made empty. None is secret. [Environ] puts the two together.
func Variables(info ClusterInfo, base []string) []string {
	return newExports(info, base).list()
}

// Environ returns a copy of base, a list in the form of os.Environ, in which
// [Variables] replace any of the same name. It also holds the job's key, if
// detection was handed one, so give it to a child and do not print it.
func Environ(info ClusterInfo, base []string) []string {
	e := newExports(info, base)
	if len(e.vars) == 0 {
		return slices.Clone(base)
	}
	env := sys.MergeEnv(base, append(e.list(), auth.SecretVariables()...)...)
	return sys.EnvWithout(env, func(name string) bool {
		value, set := e.vars[name]
		return set && value == "" && e.inherited[name]
	})
}

// exports collects the variables of one rank.
type exports struct {
	info      ClusterInfo
	base      map[string]string
	inherited map[string]bool // the names in base that were set for an earlier job, or an earlier process
	vars      map[string]string
	jobOnly   map[string]string // see marker.Marker.Env
}

func newExports(info ClusterInfo, base []string) *exports {
	info.LocalRank, info.LocalSize = layout.OrUnknown(info.LocalRank, info.LocalSize)
	info.NodeRank, info.NumNodes = layout.OrUnknown(info.NodeRank, info.NumNodes)
	e := &exports{info: info, base: process.Parse(base), vars: map[string]string{}, jobOnly: map[string]string{}}
	if info.Validate() != nil {
		return e
	}
	if earlier, err := marker.Parse(e.base[marker.Var]); err == nil {
		e.inherited = earlier.Inherited(e.get)
		e.clearInherited(earlier)
	}
	e.addPlace()
	if info.CoordinatorAddr != "" && info.Port > 0 {
		e.addCoordinator()
		e.addTorchrunFlags()
		e.bypassProxy()
	}
	maps.Copy(e.vars, process.Parse(auth.PublicVariables(info.Launcher, info.NodeAddrs)))
	if !isAssigned(info) {
		e.addDevices()
		e.addThreads()
		e.addInterface()
	}
	e.addMarker()
	return e
}

func (e *exports) list() (list []string) {
	for name, value := range e.vars {
		list = append(list, name+"="+value)
	}
	slices.Sort(list)
	return list
}

func (e *exports) get(name string) string { return strings.TrimSpace(e.base[name]) }

// setByUser reports whether base has a value that must stand.
func (e *exports) setByUser(name string) bool { return e.get(name) != "" && !e.inherited[name] }

// setForJob sets a variable that a later job must not inherit.
func (e *exports) setForJob(name, value string) { e.vars[name], e.jobOnly[name] = value, value }

// setDefault is setForJob, unless the user has set the variable.
func (e *exports) setDefault(name, value string) {
	if !e.setByUser(name) {
		e.setForJob(name, value)
	}
}

// jobSettings are the settings that can be right for one job only.
var jobSettings = []string{process.CoordinatorVar, process.JobIDVar, process.NumNodesVar, settings.RendezvousVar}

// clearInherited empties what belongs to an earlier job, except for a setting that is true of this one too.
func (e *exports) clearInherited(earlier marker.Marker) {
	coordinator, _, _ := address.Split(e.get(process.CoordinatorVar))
	holds := map[string]bool{
		process.CoordinatorVar: coordinator == e.info.CoordinatorAddr,
		process.JobIDVar:       strings.HasPrefix(e.info.JobID, e.get(process.JobIDVar)),
		process.NumNodesVar:    e.get(process.NumNodesVar) == strconv.Itoa(e.info.NumNodes),
		settings.RendezvousVar: earlier.CoordinatorAddr == e.info.CoordinatorAddr,
	}
	for name := range e.inherited {
		if !holds[name] {
			e.vars[name] = ""
		}
	}
}

func (e *exports) place() marker.Marker {
	i := e.info
	return marker.Marker{
		Launcher: i.Launcher, JobID: i.JobID, Rank: i.Rank, WorldSize: i.WorldSize,
		LocalRank: i.LocalRank, LocalSize: i.LocalSize, NodeRank: i.NodeRank, NumNodes: i.NumNodes,
		CoordinatorAddr: i.CoordinatorAddr, Port: i.Port,
	}
}

func (e *exports) addPlace() {
	maps.Copy(e.vars, e.place().PlaceVariables())
	// With --virtual-local-rank, LOCAL_RANK is the number of the one GPU that the worker sees.
	if e.info.Launcher == "torchrun" && e.get("LOCAL_RANK") == "0" && e.get("RANK") == e.vars["RANK"] && e.info.LocalRank > 0 {
		e.setForJob("LOCAL_RANK", "0")
	}
	// Lightning believes the variables above only if this one exists, and otherwise
	// asks an outer launcher. Directly under srun it is right by itself, and can
	// requeue the job. Detection takes an empty variable for an absent one.
	if _, set := e.base["TORCHELASTIC_RUN_ID"]; !set && e.info.Launcher != "slurm" {
		e.vars["TORCHELASTIC_RUN_ID"] = ""
	}
}

func (e *exports) addCoordinator() {
	port := strconv.Itoa(e.info.Port)
	if e.setByUser("MASTER_PORT") && e.get("MASTER_PORT") == port && e.info.Launcher != "torchrun" {
		e.vars["MASTER_PORT"] = port // unlike a host, the user's port can serve a later job
	} else {
		e.setForJob("MASTER_PORT", port)
	}

	// This variable says that torchrun listens on MASTER_PORT, so that PyTorch's rank 0 must not.
	const agentStore = "TORCHELASTIC_USE_AGENT_STORE"
	jax := e.info
	if e.get(agentStore) == "True" {
		if e.get("MASTER_PORT") == port {
			jax.Port = address.PortFor(uint64(jax.Port) + 1)
		} else {
			e.vars[agentStore] = "False" // an outer job's
		}
	}
	e.setForJob("JAX_COORDINATOR_ADDRESS", jax.Coordinator())
}

// addTorchrunFlags lets a child that is torchrun do without flags, where each node has one process.
func (e *exports) addTorchrunFlags() {
	i := e.info
	perNode := i.NumNodes > 1 && i.NumNodes == i.WorldSize
	// torchrun refuses an empty value, so one that is inherited must be replaced.
	if i.NodeRank == Unknown || i.NumNodes == Unknown || !perNode && !e.inherited["PET_NNODES"] {
		return
	}
	e.setForJob("PET_MASTER_ADDR", i.CoordinatorAddr)
	e.setForJob("PET_MASTER_PORT", strconv.Itoa(i.Port))
	e.setForJob("PET_NODE_RANK", strconv.Itoa(i.NodeRank))
	e.setForJob("PET_NNODES", strconv.Itoa(i.NumNodes))
}

func (e *exports) addMarker() {
	m := e.place()
	if min(m.LocalRank, m.LocalSize, m.NodeRank, m.NumNodes) == Unknown || m.CoordinatorAddr == "" {
		if e.get(marker.Var) != "" {
			e.vars[marker.Var] = ""
		}
		return
	}
	for _, name := range jobSettings {
		if _, cleared := e.vars[name]; !cleared && e.get(name) != "" {
			e.jobOnly[name] = e.get(name)
		}
	}
	m.Env, m.Within = e.jobOnly, marker.JobNames(e.get)
	if !isAssigned(e.info) { // whose launcher may start the rank through any scheduler
		m.NoteAbsentJobs()
		if daemon, ok := new(process.Source).Nearest(process.Daemons...); ok {
			m.Daemon = daemon.ID()
		}
	}
	e.vars[marker.Var] = m.String()
	// A detector that was forced on this process would hide the marker from its child.
	if e.get(process.LauncherVar) != "" {
		e.vars[process.LauncherVar] = ""
	}
}
