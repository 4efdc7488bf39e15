package detectors

import (
	"strconv"

	"github.com/clusterenv/sdk/internal/launcher/address"
	"github.com/clusterenv/sdk/internal/launcher/process"
)

const (
	masterAddrVar = "MASTER_ADDR"
	masterPortVar = "MASTER_PORT"
	ncclCommVar   = "NCCL_COMM_ID"

	loopback = "127.0.0.1"
)

// An override is a value that the user set, and the variable that held it.
type override[T any] struct {
	Value T      `json:"v"`
	From  string `json:"f"`
}

// overrides are the user's values that replace any launcher's. Where ranks
// exchange, rank 0's hold for all.
type overrides struct {
	Host     override[string] `json:"h,omitzero"`
	Port     override[int]    `json:"p,omitzero"`
	JobID    override[string] `json:"j,omitzero"`
	Fallback override[string] `json:"n,omitzero"` // a host to use when nothing else names one
}

// An agreement holds this rank's overrides and rank 0's, as they were at the exchange.
type agreement struct{ own, root overrides }

// resolve returns rank 0's overrides, unless the user has set new ones since.
func (a agreement) resolve(now overrides) overrides {
	if now != a.own {
		return now
	}
	return a.root
}

// userNamesCoordinator reports whether readOverrides will find a host.
func userNamesCoordinator(env Env) bool {
	return env.firstSet(process.CoordinatorVar, masterAddrVar, ncclCommVar) != ""
}

func readOverrides(d *detection) (o overrides) {
	applies := func(name string) bool {
		_, isOption := d.env.source().Overrides.Vars[name]
		return d.env.has(name) && (isOption || !d.fromMarker)
	}
	if applies(process.JobIDVar) {
		o.JobID = override[string]{d.env.Get(process.JobIDVar), d.env.label(process.JobIDVar)}
	}
	if applies(process.CoordinatorVar) {
		o.read(&d.reader, process.CoordinatorVar)
	}
	if !d.ownsMaster && !masterIsStale(d) {
		o.readMaster(d)
	}
	// NCCL reports its own variable's faults.
	if host, _, err := address.Split(d.env.Get(ncclCommVar)); err == nil {
		o.Fallback = override[string]{host, ncclCommVar}
	}
	return o
}

// read takes what o still lacks from a variable of the form host[:port], and
// returns the port in it.
func (o *overrides) read(r *reader, name string) int {
	if !r.env.has(name) {
		return 0
	}
	host, port := r.hostPort(name)
	if o.Host.Value == "" && host != "" {
		o.Host = override[string]{host, r.env.label(name)}
	}
	if o.Port.Value == 0 && port != 0 {
		o.Port = override[int]{port, r.env.label(name)}
	}
	return port
}

func (o *overrides) readMaster(d *detection) {
	if o.Host.Value != "" && o.Port.Value != 0 {
		return
	}
	inAddr := o.read(&d.reader, masterAddrVar)
	// Port 0 asks for any free port, which can work only with no peer to tell.
	if !d.env.has(masterPortVar) || d.WorldSize == 1 && d.env.Get(masterPortVar) == "0" {
		return
	}
	switch port := d.port(masterPortVar); {
	case port == 0:
	case inAddr != 0 && inAddr != port:
		d.reject(masterAddrVar, "its port differs from %s=%d; remove one of the two", masterPortVar, port)
	case o.Port.Value == 0:
		o.Port = override[int]{port, masterPortVar}
	}
}

// masterIsStale reports whether MASTER_ADDR and MASTER_PORT describe another job.
func masterIsStale(d *detection) bool {
	size, err := strconv.Atoi(d.env.Get(worldSizeVar))
	if err != nil || size == d.WorldSize || d.WorldSize == Unknown || d.env.firstSet(masterAddrVar, masterPortVar) == "" {
		return false
	}
	d.warnf(fieldCoordinator, "ignored MASTER_ADDR and MASTER_PORT: they come with WORLD_SIZE=%d, and this job has %d ranks; unset WORLD_SIZE to use them",
		size, d.WorldSize)
	return true
}

// coordinator returns the best name for rank 0's host so far, or "".
func (o overrides) coordinator(d *detection) string {
	switch {
	case o.Host.Value != "" && !o.unreachable(d):
		return o.Host.Value
	case d.CoordinatorAddr != "":
		return d.CoordinatorAddr
	}
	return o.Fallback.Value
}

// unreachable reports whether the host is a MASTER_ADDR=localhost that has followed
// a script onto several nodes, where the launcher knows better.
func (o overrides) unreachable(d *detection) bool {
	return o.Host.From == masterAddrVar && address.IsLocalOnly(o.Host.Value) && d.NumNodes != 1 && d.CoordinatorAddr != ""
}

// apply settles the coordinator, the job's identity and the port.
func (o overrides) apply(d *detection) {
	switch {
	case o.unreachable(d):
		d.warnf(fieldCoordinator, "ignored MASTER_ADDR=%s, by which other nodes cannot reach rank 0; unset it", o.Host.Value)
	case o.Host.Value != "":
		d.CoordinatorAddr = o.Host.Value
		d.source(o.Host.From, fieldCoordinator)
	case d.CoordinatorAddr != "":
	case d.NumNodes == 1:
		d.CoordinatorAddr = loopback
		d.source("all ranks are on one node", fieldCoordinator)
	case o.Fallback.Value != "":
		d.CoordinatorAddr = o.Fallback.Value
		d.source(o.Fallback.From, fieldCoordinator)
	}
	if o.Port.Value != 0 {
		d.Port = o.Port.Value
		d.source(o.Port.From, fieldPort)
	}
	switch {
	case o.JobID.Value != "":
		d.JobID = o.JobID.Value
		d.source(o.JobID.From, fieldJobID)
	case d.JobID == "" && d.CoordinatorAddr != "" && (d.plan.gather == nil || !d.env.Offline()):
		d.JobID = d.Launcher + "-" + d.CoordinatorAddr
		if d.Port != 0 {
			d.JobID += "-" + strconv.Itoa(d.Port)
		}
		d.source("the coordinator; set CLUSTERENV_JOB_ID to tell apart jobs that share it", fieldJobID)
	}
	if d.Port == 0 && d.JobID != "" {
		d.derivePort(address.Hash(d.JobID), "a hash of the job's id")
	}
}
