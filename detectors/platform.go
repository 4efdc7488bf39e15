package detectors

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"unicode"

	"github.com/clusterenv/sdk/internal/launcher/address"
	"github.com/clusterenv/sdk/internal/launcher/process"
)

// This file holds what the detectors of platforms and batch systems share:
// lists of hosts, small files and hints.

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
	for i, entry := range addresses {
		var err error
		if hosts[i], _, err = address.Split(strings.TrimSpace(entry)); err != nil {
			return nil, fmt.Errorf("entry %d is %.80q: %w", i+1, entry, err)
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
func ownPosition(env Env, hosts []string) int {
	own := address.FirstLabel(env.Hostname())
	return slices.IndexFunc(hosts, func(host string) bool { return strings.EqualFold(address.FirstLabel(host), own) })
}

// exchangeAtLikelyHost has the ranks check in at a host that most likely runs
// one of them, unless the user names the coordinator.
func exchangeAtLikelyHost(d *detection, host string) {
	d.plan.gather = func(ctx context.Context, x exchange) ([]member, error) {
		if x = x.keyedByUser(); x.host != "" {
			return x.atCoordinator(ctx)
		}
		remedy := fmt.Sprintf("if no rank is on %s, set %s to rank 0's host", host, process.CoordinatorVar)
		return x.withRemedy(remedy, func(x exchange) ([]member, error) {
			return x.at(ctx, rendezvous{hosts: []string{host}, standby: x.LocalRank <= 0})
		})
	}
}

// hintAtLauncher leaves the notes of a batch script that runs the program by itself.
func hintAtLauncher(d *detection, system, commands string, hosts int) {
	d.Notes = append(d.Notes, Note{Kind: NotePassedOver, Subject: d.Launcher,
		Text: fmt.Sprintf("this process is in %s job, but %s did not start it", system, commands)})
	if hosts > 1 {
		d.warnf(fieldWorldSize, "the job has %d hosts, but this is a world of one; put %s before the command to use them all", hosts, commands)
	}
}
