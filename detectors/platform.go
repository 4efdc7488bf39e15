package detectors

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"unicode"

	"github.com/clusterenv/sdk/internal/launcher/process"
)

// This file holds what the detectors of platforms and batch systems share:
// lists of hosts, JSON values and small files.

// byteOrderMark is what some editors put at the start of a file.
const byteOrderMark = "\uFEFF"

// readSmallFile reads a regular file that a launcher wrote. It refuses a pipe
// or a device, which might never end.
func readSmallFile(path string) ([]byte, error) {
	const largest = 64 << 20
	if info, err := os.Stat(path); err == nil && (!info.Mode().IsRegular() || info.Size() > largest) {
		return nil, fmt.Errorf("%s is not a regular file of at most %d MiB", path, largest>>20)
	}
	return os.ReadFile(path)
}

// decodeJSON reads a required variable into value, and reports whether it
// could. The example shows the form in a message.
func (c *claim) decodeJSON(name string, value any, example string) bool {
	text := c.text(name)
	if text == "" {
		return false
	}
	err := json.Unmarshal([]byte(text), value)
	if err != nil {
		c.reject(name, "want JSON such as %s; check how it was quoted: %w", example, err)
	}
	return err == nil
}

// listItems splits a list at commas and white space.
func listItems(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
}

// bareHosts checks each address and strips it of brackets and port.
func bareHosts(addresses []string) ([]string, error) {
	if len(addresses) == 0 {
		return nil, errors.New("it lists no host")
	}
	hosts := make([]string, len(addresses))
	for i, address := range addresses {
		var err error
		if hosts[i], _, err = splitAddress(strings.TrimSpace(address)); err != nil {
			return nil, fmt.Errorf("entry %d is %.80q: %w", i+1, address, err)
		}
	}
	return hosts, nil
}

// readHostFile reads a file with a host on each line. It skips blank lines and comments.
func readHostFile(path string) ([]string, error) {
	data, err := readSmallFile(path)
	if err != nil {
		return nil, err
	}
	var lines []string
	text := strings.TrimPrefix(string(data), byteOrderMark)
	for line := range strings.Lines(strings.ReplaceAll(text, "\r", "\n")) {
		line, _, _ = strings.Cut(line, "#")
		if line = strings.TrimSpace(line); line != "" {
			lines = append(lines, line)
		}
	}
	return bareHosts(lines)
}

// distinctHosts returns each host once, in order of first appearance.
func distinctHosts(hosts []string) []string {
	seen := map[string]bool{}
	return slices.DeleteFunc(slices.Clone(hosts), func(host string) bool {
		again := seen[host]
		seen[host] = true
		return again
	})
}

// ownPosition returns the index of this host in hosts, or Unknown. Names match
// with or without their domain.
func (c *claim) ownPosition(hosts []string) int {
	own := firstLabel(c.env.Hostname())
	return slices.IndexFunc(hosts, func(host string) bool { return strings.EqualFold(firstLabel(host), own) })
}

func firstLabel(host string) string {
	if _, err := netip.ParseAddr(host); err == nil {
		return host
	}
	label, _, _ := strings.Cut(host, ".")
	return label
}

// layOutByHost fills the size, the layout and the coordinator from the host of
// each rank. Rank must be an index of hosts.
func (c *claim) layOutByHost(hosts []string, from string) {
	nodes := distinctHosts(hosts)
	c.WorldSize, c.NumNodes, c.NodeRank = len(hosts), len(nodes), slices.Index(nodes, hosts[c.Rank])
	c.LocalSize = 0
	for rank, host := range hosts {
		if rank == c.Rank {
			c.LocalRank = c.LocalSize
		}
		if host == hosts[c.Rank] {
			c.LocalSize++
		}
	}
	c.CoordinatorAddr, c.NodeAddrs = hosts[0], slices.Collect(slices.Chunk(nodes, 1))
	c.source(from, fieldWorldSize, fieldLocalRank, fieldLocalSize, fieldNodeRank, fieldNumNodes, fieldCoordinator)
}

// readCoordinator fills CoordinatorAddr, and Port if it is there, from a
// variable of the form host[:port]. It does nothing if the variable is unset.
func (c *claim) readCoordinator(name string) {
	if c.env.has(name) {
		c.CoordinatorAddr, c.Port = c.address(name)
		c.source(name, fieldCoordinator, fieldPort)
	}
}

// userNamesCoordinator reports whether complete will find a coordinator among the user's wishes.
func (c *claim) userNamesCoordinator() bool {
	return c.firstSet(process.CoordinatorVar, masterAddrVar, ncclCommVar) != ""
}

// joinJobID makes JobID of the launcher's name and those of the variables that
// are set. It leaves JobID empty, to be derived, unless the first is.
func (c *claim) joinJobID(names ...string) {
	if !c.env.has(names[0]) {
		return
	}
	names = slices.DeleteFunc(names, func(name string) bool { return !c.env.has(name) })
	c.JobID = c.Launcher
	for _, name := range names {
		c.JobID += "-" + c.env.Get(name)
	}
	c.source(strings.Join(names, ", "), fieldJobID)
}

// hintAtLauncher leaves the notes of a batch script that runs the program by itself.
func (c *claim) hintAtLauncher(system, commands string, hosts []string) {
	c.Notes = append(c.Notes, Note{Kind: NotePassedOver, Subject: c.Launcher,
		Text: fmt.Sprintf("this process is in %s job, but %s did not start it", system, commands)})
	if n := len(distinctHosts(hosts)); n > 1 {
		c.warnf(c.Launcher, "the job has %d hosts, but this is a world of one; put %s before the command to use them all", n, commands)
	}
}
