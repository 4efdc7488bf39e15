package detectors

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"strconv"

	"github.com/clusterenv/sdk/internal/launcher/process"
	"github.com/clusterenv/sdk/internal/settings"
)

const (
	masterAddrVar = "MASTER_ADDR"
	masterPortVar = "MASTER_PORT"
	ncclCommVar   = "NCCL_COMM_ID"

	loopback = "127.0.0.1"

	// Derived ports lie in the 4096 at the top, above Linux's ephemeral range.
	firstPort, portCount = 61440, 4096
)

// portFor maps a job's number to its port. The mapping is frozen.
func portFor(n uint64) int { return firstPort + int(n%portCount) }

// hashText is FNV-1a. Ports derive from it, so it is frozen.
func hashText(text string) uint64 {
	h := fnv.New32a()
	h.Write([]byte(text))
	return uint64(h.Sum32())
}

// A choice is a value that the user set, and the variable that held it.
type choice[T any] struct {
	Value T      `json:"v"`
	From  string `json:"f"`
}

// wishes are the user's choices. Where ranks exchange, rank 0's hold for all.
type wishes struct {
	Host  choice[string] `json:"h,omitzero"`
	Port  choice[int]    `json:"p,omitzero"`
	JobID choice[string] `json:"j,omitzero"`
	Hint  choice[string] `json:"n,omitzero"` // a host to use when nothing else names one
}

// An agreement holds this rank's wishes and rank 0's, as they were at the exchange.
type agreement struct{ own, root wishes }

// resolve returns rank 0's wishes, unless the user has chosen anew since.
func (a agreement) resolve(now wishes) wishes {
	if now != a.own {
		return now
	}
	return a.root
}

// readWishes reads the variables by which a user overrides any launcher.
func (c *claim) readWishes() (w wishes) {
	applies := func(name string) bool {
		_, isOption := c.env.source().Overrides.Vars[name]
		return c.env.has(name) && (isOption || !c.fromMarker)
	}
	if applies(process.JobIDVar) {
		w.JobID = choice[string]{c.env.Get(process.JobIDVar), c.env.label(process.JobIDVar)}
	}
	if applies(process.CoordinatorVar) {
		w.read(c, process.CoordinatorVar)
	}
	if !c.ownsMaster && !c.masterIsStale() {
		w.readMaster(c)
	}
	// NCCL reports its own variable's faults.
	if host, _, err := splitAddress(c.env.Get(ncclCommVar)); err == nil {
		w.Hint = choice[string]{host, ncclCommVar}
	}
	return w
}

// read takes what w still lacks from a variable of the form host[:port], and
// returns the port in it.
func (w *wishes) read(c *claim, name string) int {
	if !c.env.has(name) {
		return 0
	}
	host, port := c.address(name)
	if w.Host.Value == "" && host != "" {
		w.Host = choice[string]{host, c.env.label(name)}
	}
	if w.Port.Value == 0 && port != 0 {
		w.Port = choice[int]{port, c.env.label(name)}
	}
	return port
}

func (w *wishes) readMaster(c *claim) {
	if w.Host.Value != "" && w.Port.Value != 0 {
		return
	}
	inAddr := w.read(c, masterAddrVar)
	// Port 0 asks for any free port, which can work only with no peer to tell.
	if !c.env.has(masterPortVar) || c.WorldSize == 1 && c.env.Get(masterPortVar) == "0" {
		return
	}
	switch port := c.port(masterPortVar); {
	case port == 0:
	case inAddr != 0 && inAddr != port:
		c.reject(masterAddrVar, "its port differs from %s=%d; remove one of the two", masterPortVar, port)
	case w.Port.Value == 0:
		w.Port = choice[int]{port, masterPortVar}
	}
}

// masterIsStale reports whether MASTER_ADDR and MASTER_PORT describe another job.
func (c *claim) masterIsStale() bool {
	size, err := strconv.Atoi(c.env.Get(worldSizeVar))
	if err != nil || size == c.WorldSize || c.WorldSize == Unknown || c.firstSet(masterAddrVar, masterPortVar) == "" {
		return false
	}
	c.warnf(fieldCoordinator, "ignored MASTER_ADDR and MASTER_PORT: they come with WORLD_SIZE=%d, and this job has %d ranks; unset WORLD_SIZE to use them",
		size, c.WorldSize)
	return true
}

// complete turns what a launcher said into a whole answer, or an error.
func (c *claim) complete(ctx context.Context, set settings.Settings) error {
	w := c.readWishes()
	if len(c.errs) == 0 {
		c.checkRanges()
	}
	c.deduce()
	exchange := !c.env.Offline() && c.WorldSize > 1 && (c.mustExchange || !c.layoutKnown())
	// A launcher with its own way to exchange finds rank 0 by it.
	if c.gather == nil && c.NumNodes != 1 && c.WorldSize != Unknown && c.coordinatorFor(w) == "" &&
		!c.env.has(masterAddrVar) && !c.env.has(process.CoordinatorVar) && (!c.env.Offline() || c.Launcher == plainName) {
		c.errs = append(c.errs, errNoCoordinator)
	}
	if err := c.err(); err != nil {
		return err
	}
	if exchange {
		if err := c.exchange(ctx, set, w); err != nil {
			return err
		}
	}
	if c.agreed != nil {
		w = c.agreed.resolve(w)
	}
	c.grant(w)
	if c.CoordinatorAddr == "" && !c.env.Offline() {
		return errNoCoordinator
	}
	return nil
}

var errNoCoordinator = errors.New("nothing names rank 0's host: set MASTER_ADDR or CLUSTERENV_COORDINATOR to it on every rank")

// checkRanges refuses numbers that cannot describe any job.
func (c *claim) checkRanges() {
	if c.env.Offline() && (c.WorldSize == Unknown || c.Rank == Unknown) {
		c.failf("the rank and the world size cannot be told offline here; detect without the offline option")
		return
	}
	within := func(name string, n, low, high int, required bool) {
		if (n != Unknown || required) && (n < low || n > high) {
			c.failf("%s is %d: want %d to %d; check the launcher's variables", name, n, low, high)
		}
	}
	if within("WorldSize", c.WorldSize, 1, maxWorld, true); len(c.errs) > 0 {
		return
	}
	within("Rank", c.Rank, 0, c.WorldSize-1, true)
	within("LocalSize", c.LocalSize, 1, c.WorldSize, false)
	within("LocalRank", c.LocalRank, 0, known(c.LocalSize, c.WorldSize)-1, false)
	within("NumNodes", c.NumNodes, 1, c.WorldSize, false)
	within("NodeRank", c.NodeRank, 0, known(c.NumNodes, c.WorldSize)-1, false)
	within("Port", c.Port, 0, 65535, true)
	if len(c.errs) == 0 && c.LocalSize != Unknown && c.NumNodes != Unknown &&
		(c.LocalSize+c.NumNodes-1 > c.WorldSize || c.NumNodes == 1 && c.LocalSize != c.WorldSize) {
		c.failf("%d ranks on this node (%s) and %d nodes (%s) cannot make a world of %d (%s); correct them, or unset what %s left behind",
			c.LocalSize, c.sourceOf(fieldLocalSize), c.NumNodes, c.sourceOf(fieldNumNodes), c.WorldSize, c.sourceOf(fieldWorldSize), c.origin())
	}
}

func (c *claim) sourceOf(field string) string {
	for _, note := range c.Notes {
		if note.Kind == NoteSource && note.Subject == field {
			return note.Text
		}
	}
	return "the " + c.Launcher + " detector"
}

// deduce fills the layout where the counts leave only one. It uses only what
// every rank can see alike, so that all agree on whether to exchange.
func (c *claim) deduce() {
	fill := func(why string, localRank, localSize, nodeRank, numNodes int) {
		for _, f := range []struct {
			name  string
			field *int
			value int
		}{
			{fieldLocalRank, &c.LocalRank, localRank}, {fieldLocalSize, &c.LocalSize, localSize},
			{fieldNodeRank, &c.NodeRank, nodeRank}, {fieldNumNodes, &c.NumNodes, numNodes},
		} {
			if *f.field == Unknown {
				*f.field = f.value
				c.source(why, f.name)
			}
		}
	}
	switch {
	case c.WorldSize == Unknown:
	case c.WorldSize == 1 || c.NumNodes == 1 || c.LocalSize == c.WorldSize:
		if c.LocalRank != Unknown && c.LocalRank != c.Rank && len(c.errs) == 0 {
			c.warnLocalRank(c.LocalRank, c.Rank)
			c.LocalRank = Unknown
		}
		fill("all ranks are on one node", c.Rank, c.WorldSize, 0, 1)
	case c.NumNodes == c.WorldSize:
		fill("as many nodes as ranks", 0, 1, c.Rank, c.WorldSize)
	}
}

func (c *claim) warnLocalRank(given, actual int) {
	c.warnf(fieldLocalRank, "%s says %d, but this is rank %d of those on its host; choose devices by the latter",
		c.sourceOf(fieldLocalRank), given, actual)
}

func (c *claim) layoutKnown() bool {
	return c.LocalRank != Unknown && c.LocalSize != Unknown && c.NodeRank != Unknown && c.NumNodes != Unknown
}

// coordinatorFor returns the best name for rank 0's host so far, or "".
func (c *claim) coordinatorFor(w wishes) string {
	if c.unreachable(w.Host) {
		return c.CoordinatorAddr
	}
	return cmp.Or(w.Host.Value, c.CoordinatorAddr, w.Hint.Value)
}

// unreachable reports whether host is a MASTER_ADDR=localhost that has followed
// a script onto several nodes, where the launcher knows better.
func (c *claim) unreachable(host choice[string]) bool {
	return host.From == masterAddrVar && isLocalOnly(host.Value) && c.NumNodes != 1 && c.CoordinatorAddr != ""
}

// grant settles the coordinator, the job's identity and the port.
func (c *claim) grant(w wishes) {
	switch {
	case c.unreachable(w.Host):
		c.warnf(fieldCoordinator, "ignored MASTER_ADDR=%s, by which other nodes cannot reach rank 0; unset it", w.Host.Value)
	case w.Host.Value != "":
		c.CoordinatorAddr = w.Host.Value
		c.source(w.Host.From, fieldCoordinator)
	case c.CoordinatorAddr != "":
	case c.NumNodes == 1:
		c.CoordinatorAddr = loopback
		c.source("all ranks are on one node", fieldCoordinator)
	case w.Hint.Value != "":
		c.CoordinatorAddr = w.Hint.Value
		c.source(w.Hint.From, fieldCoordinator)
	}
	if w.Port.Value != 0 {
		c.Port = w.Port.Value
		c.source(w.Port.From, fieldPort)
	}
	switch {
	case w.JobID.Value != "":
		c.JobID = w.JobID.Value
		c.source(w.JobID.From, fieldJobID)
	case c.JobID == "" && c.CoordinatorAddr != "" && (c.gather == nil || !c.env.Offline()):
		c.JobID = fmt.Sprintf("%s-%s", c.Launcher, c.CoordinatorAddr)
		if c.Port != 0 {
			c.JobID += fmt.Sprintf("-%d", c.Port)
		}
		c.source("the coordinator; set CLUSTERENV_JOB_ID to tell apart jobs that share it", fieldJobID)
	}
	if c.Port == 0 && c.JobID != "" {
		c.Port = portFor(hashText(c.JobID))
		c.source("a hash of the job's id", fieldPort)
	}
}
