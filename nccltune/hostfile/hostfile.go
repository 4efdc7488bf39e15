// Package hostfile puts a job's hosts in the order of the network that joins
// them, so that a ring crosses each switch as seldom as it can.
package hostfile

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/clusterenv/sdk/nccltune/internal/vocabulary"
)

// A Host is one of a job's hosts. Later releases may add fields.
type Host struct {
	// Name is its hostname, and SlurmName what Slurm calls it, if anything.
	Name      string `json:"name"`
	SlurmName string `json:"slurm_name,omitempty"`
	// Addr is its address, if Name does not lead the other hosts to it: they
	// cannot resolve it, or another host has the same name.
	Addr string `json:"addr,omitempty"`
	// Position is its place in the network, from the top down, with "/" or
	// "." between the levels. It is empty if unknown.
	Position string `json:"position"`
	// Slots is the number of the job's ranks on it.
	Slots int `json:"slots"`
}

// Options governs [Gather]. Later releases may add fields.
type Options struct {
	// Label is this host's position, such as "spine1/leaf3". With none, a
	// host whose firmware names Compute Engine asks its metadata server, or
	// the one that GCE_METADATA_HOST names.
	Label string
	// Root is the directory under which to read the firmware's strings, if
	// not "/".
	Root string
}

// order lists depth first the tree of hosts whose positions agree above level.
// Branches come in order of first appearance.
func order(hosts []Host, level int) []Host {
	var names []string
	branches := map[string][]Host{}
	for _, h := range hosts {
		name := "" // for hosts whose position ends here
		if levels := strings.FieldsFunc(h.Position, func(r rune) bool { return r == '/' || r == '.' }); level < len(levels) {
			name = strings.ToLower(strings.TrimSpace(levels[level]))
		}
		if branches[name] == nil {
			names = append(names, name)
		}
		branches[name] = append(branches[name], h)
	}
	var ordered []Host
	for _, name := range names {
		if name == "" {
			ordered = append(ordered, branches[name]...)
		} else {
			ordered = append(ordered, order(branches[name], level+1)...)
		}
	}
	return ordered
}

// Names returns the hosts' names, for collective.WithHostOrder.
func Names(hosts []Host) []string {
	names := make([]string, len(hosts))
	for i, h := range hosts {
		names[i] = h.Name
	}
	return names
}

// Write writes hosts in a launcher's format: "slurm", a line for each slot, as
// SLURM_HOSTFILE wants; or "openmpi", a line for each host with its slots.
// A host that has an Addr is written by that, unless Slurm has a name for it.
func Write(w io.Writer, format string, hosts []Host) error {
	if err := vocabulary.Check("format", format, "slurm", "openmpi"); err != nil {
		return fmt.Errorf("hostfile: %w", err)
	}
	var b bytes.Buffer
	for _, h := range hosts {
		switch {
		case h.Slots < 1:
			return errors.New("hostfile: host " + h.Name + " has no slot; give it at least one")
		case strings.EqualFold(format, "slurm"):
			b.WriteString(strings.Repeat(cmp.Or(h.SlurmName, h.Addr, h.Name)+"\n", h.Slots))
		default:
			fmt.Fprintf(&b, "%s slots=%d\n", cmp.Or(h.Addr, h.Name), h.Slots)
		}
	}
	_, err := b.WriteTo(w)
	return err
}
