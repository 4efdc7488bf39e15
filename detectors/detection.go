package detectors

import (
	"fmt"
	"slices"
	"strings"

	"github.com/clusterenv/sdk/internal/launcher/address"
	"github.com/clusterenv/sdk/internal/launcher/layout"
)

// The subjects of notes on a field: the keys of `clusterenv detect --json`.
const (
	fieldJobID       = "job_id"
	fieldRank        = "rank"
	fieldWorldSize   = "world_size"
	fieldLocalRank   = "local_rank"
	fieldLocalSize   = "local_size"
	fieldNodeRank    = "node_rank"
	fieldNumNodes    = "num_nodes"
	fieldCoordinator = "coordinator_addr"
	fieldPort        = "port"
)

// A detection is what one launcher says about this process. It starts with
// every number Unknown; a detector fills what it can, and complete does the rest.
type detection struct {
	ClusterInfo
	reader
	plan exchangePlan

	// ownsMaster says that the launcher's coordinator and port are final:
	// MASTER_ADDR and MASTER_PORT are its own, or it has weighed them already.
	ownsMaster bool
	// fromMarker says that a parent has completed the answer, with the
	// variables that this process inherits.
	fromMarker bool
	// onlineOnly says that nothing is wrong, but the rank cannot be told offline.
	onlineOnly bool
}

func newDetection(launcher string, env Env) *detection {
	outerJob := "an outer " + launcher + " job"
	if launcher == plainName {
		outerJob = "an outer job"
	}
	return &detection{reader: reader{env: env, outerJob: outerJob}, ClusterInfo: ClusterInfo{
		Launcher: launcher,
		Rank:     Unknown, WorldSize: Unknown,
		LocalRank: Unknown, LocalSize: Unknown,
		NodeRank: Unknown, NumNodes: Unknown,
	}}
}

// source records where fields came from, replacing what was said of them before.
func (d *detection) source(text string, fields ...string) {
	d.Notes = slices.DeleteFunc(d.Notes, func(n Note) bool {
		return n.Kind == NoteSource && slices.Contains(fields, n.Subject)
	})
	for _, field := range fields {
		d.Notes = append(d.Notes, Note{Kind: NoteSource, Subject: field, Text: text})
	}
}

func (d *detection) sourceOf(field string) string {
	for _, note := range d.Notes {
		if note.Kind == NoteSource && note.Subject == field {
			return note.Text
		}
	}
	return "the " + d.Launcher + " detector"
}

// derivePort sets the port from a number of the job's. Package launch reads the note.
func (d *detection) derivePort(n uint64, from string) {
	d.Port = address.PortFor(n)
	d.source(address.DerivedFrom+from, fieldPort)
}

// warnf records something that looks wrong. The text should end with the remedy.
func (d *detection) warnf(subject, format string, args ...any) {
	d.Notes = append(d.Notes, Note{Kind: NoteWarning, Subject: subject, Text: fmt.Sprintf(format, args...)})
}

// readWorld fills Rank and WorldSize from two required variables.
func (d *detection) readWorld(rankVar, sizeVar string) {
	d.WorldSize = d.count(sizeVar)
	d.Rank = d.index(rankVar, d.WorldSize)
	d.source(d.env.label(rankVar), fieldRank)
	d.source(d.env.label(sizeVar), fieldWorldSize)
}

// readLocal fills LocalRank and LocalSize from whichever of the variables is
// set. Either name may be "". Call it after readWorld.
func (d *detection) readLocal(rankVar, sizeVar string) {
	d.readPart(&d.LocalRank, &d.LocalSize, rankVar, sizeVar, fieldLocalRank, fieldLocalSize)
}

// readNode is like readLocal, for NodeRank and NumNodes.
func (d *detection) readNode(rankVar, sizeVar string) {
	d.readPart(&d.NodeRank, &d.NumNodes, rankVar, sizeVar, fieldNodeRank, fieldNumNodes)
}

func (d *detection) readPart(rank, size *int, rankVar, sizeVar, rankField, sizeField string) {
	if d.env.has(sizeVar) {
		*size = d.number(sizeVar, 1, known(d.WorldSize, maxWorld))
		d.source(d.env.label(sizeVar), sizeField)
	}
	if d.env.has(rankVar) {
		*rank = d.index(rankVar, known(*size, d.WorldSize))
		d.source(d.env.label(rankVar), rankField)
	}
}

// readCoordinator fills CoordinatorAddr, and Port if it is there, from a
// variable of the form host[:port]. It does nothing if the variable is unset.
func (d *detection) readCoordinator(name string) {
	if d.env.has(name) {
		d.CoordinatorAddr, d.Port = d.hostPort(name)
		d.source(name, fieldCoordinator, fieldPort)
	}
}

// readPort fills Port from a variable, if that is set.
func (d *detection) readPort(name string) {
	if d.env.has(name) {
		d.Port = d.port(name)
		d.source(name, fieldPort)
	}
}

// joinJobID makes JobID of the launcher's name and those of the variables that
// are set. It leaves JobID empty, to be derived, unless the first is.
func (d *detection) joinJobID(names ...string) {
	if !d.env.has(names[0]) {
		return
	}
	names = slices.DeleteFunc(names, func(name string) bool { return !d.env.has(name) })
	d.JobID = d.Launcher
	for _, name := range names {
		d.JobID += "-" + d.env.Get(name)
	}
	d.source(strings.Join(names, ", "), fieldJobID)
}

// onePerNode fills the layout of a launcher that starts one process on each
// node. Call it once Rank and WorldSize are filled.
func (d *detection) onePerNode() {
	d.LocalRank, d.LocalSize, d.NodeRank, d.NumNodes = 0, 1, d.Rank, d.WorldSize
	d.source("one process on each node", fieldLocalRank, fieldLocalSize, fieldNodeRank, fieldNumNodes)
}

// layOut fills the layout from an identity of each rank's host, and returns
// each node's lowest rank. Rank must be an index of hosts.
func (d *detection) layOut(hosts []string, from string) (leaders []int) {
	nodes := layout.Of(hosts)
	d.LocalRank, d.LocalSize, d.NodeRank, d.NumNodes = nodes.Place(d.Rank)
	d.source(from, fieldLocalRank, fieldLocalSize, fieldNodeRank, fieldNumNodes)
	return nodes.Leaders
}

// layOutByHost is layOut for a launcher that lists the address of each rank's
// host. It fills the size, the coordinator and NodeAddrs too.
func (d *detection) layOutByHost(hosts []string, from string) {
	d.WorldSize, d.CoordinatorAddr, d.NodeAddrs = len(hosts), hosts[0], nil
	d.source(from, fieldWorldSize, fieldCoordinator)
	for _, rank := range d.layOut(hosts, from) {
		d.NodeAddrs = append(d.NodeAddrs, []string{hosts[rank]})
	}
}
