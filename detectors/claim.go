package detectors

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// The subjects of NoteSource notes: the keys of `clusterenv detect --json`.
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

// A claim is what one launcher says about this process. It starts with every
// number Unknown; a detector fills what it can, and complete does the rest.
//
// The methods that read a variable do not return errors. They add to the
// claim's list and return Unknown or "", so that the user hears of every bad
// variable at once.
type claim struct {
	ClusterInfo
	env  Env
	errs []error

	// ownsMaster says that the launcher's coordinator and port are final:
	// MASTER_ADDR and MASTER_PORT are its own, or it has weighed them already.
	ownsMaster bool
	// ownsLayout says that the local and node ranks stand, whatever an exchange finds.
	ownsLayout bool
	// fromMarker says that a parent has completed the answer, with the
	// variables that this process inherits.
	fromMarker bool
	// gather, if set, is the launcher's way to exchange records. Without it
	// the ranks meet at the coordinator.
	gather func(ctx context.Context, m meeting) ([]member, error)
	// mustExchange asks for an exchange even if this rank knows everything,
	// because other ranks may not.
	mustExchange bool
	// onlineOnly says that nothing is wrong, but the rank cannot be told offline.
	onlineOnly bool
	// agreed is set by a launcher that has already run an exchange of its own.
	agreed *agreement
	// meetingKey, if set, identifies the job in the exchange in place of JobID.
	meetingKey string
}

func newClaim(launcher string, env Env) *claim {
	return &claim{env: env, ClusterInfo: ClusterInfo{
		Launcher: launcher,
		Rank:     Unknown, WorldSize: Unknown,
		LocalRank: Unknown, LocalSize: Unknown,
		NodeRank: Unknown, NumNodes: Unknown,
	}}
}

// err joins everything that was wrong.
func (c *claim) err() error { return errors.Join(c.errs...) }

// failf adds an error.
func (c *claim) failf(format string, args ...any) {
	c.errs = append(c.errs, fmt.Errorf(format, args...))
}

// reject adds an error that shows a variable and its value, then the remedy.
func (c *claim) reject(name, format string, args ...any) {
	const longest = 120
	value := c.env.raw(name)
	if len(value) > longest {
		value = value[:longest] + "..."
	}
	c.failf("%s=%q: %w", c.env.label(name), value, fmt.Errorf(format, args...))
}

// source records where fields came from, replacing what was said of them before.
func (c *claim) source(text string, fields ...string) {
	c.Notes = slices.DeleteFunc(c.Notes, func(n Note) bool {
		return n.Kind == NoteSource && slices.Contains(fields, n.Subject)
	})
	for _, field := range fields {
		c.Notes = append(c.Notes, Note{Kind: NoteSource, Subject: field, Text: text})
	}
}

// warnf records something that looks wrong. The text should end with the remedy.
func (c *claim) warnf(subject, format string, args ...any) {
	c.Notes = append(c.Notes, Note{Kind: NoteWarning, Subject: subject, Text: fmt.Sprintf(format, args...)})
}

// text reads a required variable.
func (c *claim) text(name string) string {
	value, ok := c.env.Lookup(name)
	if !ok {
		c.failf("%s is not set: pass it on to this process, or unset the rest of what %s left behind", name, c.origin())
	}
	return value
}

func (c *claim) origin() string {
	if c.Launcher == plainName {
		return "an outer job"
	}
	return "an outer " + c.Launcher + " job"
}

// number reads a required variable that lies between low and high.
func (c *claim) number(name string, low, high int) int {
	text := c.text(name)
	if text == "" {
		return Unknown
	}
	n, err := strconv.Atoi(text)
	if err != nil || n < low || n > high {
		c.reject(name, "want a whole number from %d to %d; correct it, or unset it if %s left it behind", low, high, c.origin())
		return Unknown
	}
	return n
}

// count reads a required variable that is at least 1.
func (c *claim) count(name string) int { return c.number(name, 1, maxWorld) }

// index reads a required variable that is below size, which may be Unknown.
func (c *claim) index(name string, size int) int { return c.number(name, 0, known(size, maxWorld)-1) }

// known returns n, or fallback if n is Unknown.
func known(n, fallback int) int {
	if n == Unknown {
		return fallback
	}
	return n
}

// firstSet returns the first of names that is set, or "".
func (c *claim) firstSet(names ...string) string {
	if i := slices.IndexFunc(names, c.env.has); i >= 0 {
		return names[i]
	}
	return ""
}

// readWorld fills Rank and WorldSize from two required variables.
func (c *claim) readWorld(rankVar, sizeVar string) {
	c.WorldSize = c.count(sizeVar)
	c.Rank = c.index(rankVar, c.WorldSize)
	c.source(c.env.label(rankVar), fieldRank)
	c.source(c.env.label(sizeVar), fieldWorldSize)
}

// readLocal fills LocalRank and LocalSize from whichever of the variables is
// set. Either name may be "". Call it after readWorld.
func (c *claim) readLocal(rankVar, sizeVar string) {
	c.readPart(&c.LocalRank, &c.LocalSize, rankVar, sizeVar, fieldLocalRank, fieldLocalSize)
}

// readNode is like readLocal, for NodeRank and NumNodes.
func (c *claim) readNode(rankVar, sizeVar string) {
	c.readPart(&c.NodeRank, &c.NumNodes, rankVar, sizeVar, fieldNodeRank, fieldNumNodes)
}

func (c *claim) readPart(rank, size *int, rankVar, sizeVar, rankField, sizeField string) {
	if c.env.has(sizeVar) {
		*size = c.number(sizeVar, 1, known(c.WorldSize, maxWorld))
		c.source(c.env.label(sizeVar), sizeField)
	}
	if c.env.has(rankVar) {
		*rank = c.index(rankVar, known(*size, c.WorldSize))
		c.source(c.env.label(rankVar), rankField)
	}
}

// onePerNode fills the layout of a launcher that starts one process on each
// node. Call it once Rank and WorldSize are filled.
func (c *claim) onePerNode() {
	c.LocalRank, c.LocalSize, c.NodeRank, c.NumNodes = 0, 1, c.Rank, c.WorldSize
	c.source("one process on each node", fieldLocalRank, fieldLocalSize, fieldNodeRank, fieldNumNodes)
}

// address reads a required variable of the form host or host:port. The port
// is 0 if there is none.
func (c *claim) address(name string) (host string, port int) {
	text := c.text(name)
	if text == "" {
		return "", 0
	}
	host, port, err := splitAddress(text)
	if err != nil {
		c.reject(name, "%w", err)
	}
	return host, port
}

// port reads a required variable that holds a port, and returns 0 if it is bad.
func (c *claim) port(name string) int {
	text := c.text(name)
	if text == "" {
		return 0
	}
	port, err := parsePort(text)
	if err != nil {
		c.reject(name, "%w", err)
	}
	return port
}

func parsePort(text string) (int, error) {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil || port == 0 {
		return 0, errors.New("want a port from 1 to 65535, the same on every rank")
	}
	return int(port), nil
}

// splitAddress parses a host name, an IP address with or without brackets, or
// any of these with a port.
func splitAddress(text string) (host string, port int, err error) {
	if strings.Contains(text, "://") {
		return "", 0, errors.New("want host or host:port; remove the scheme")
	}
	host = text
	if h, p, splitErr := net.SplitHostPort(text); splitErr == nil {
		if port, err = parsePort(p); err != nil {
			return "", 0, err
		}
		host = h
	} else if len(text) > 2 && text[0] == '[' && text[len(text)-1] == ']' {
		host = text[1 : len(text)-1]
	}
	if _, err := netip.ParseAddr(host); err != nil && !isHostname(host) {
		return "", 0, errors.New("want one host name or IP address, with no quotes, as in node1, node1:29500 or [fd00::1]:29500")
	}
	return host, port, nil
}

func isHostname(text string) bool {
	const longest = 254
	return text != "" && len(text) <= longest && !strings.ContainsFunc(text, func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && !strings.ContainsRune("-_.", r)
	})
}

// isLocalOnly reports whether host means "this machine" to whoever dials it.
func isLocalOnly(host string) bool {
	addr, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || err == nil && (addr.IsLoopback() || addr.IsUnspecified())
}
