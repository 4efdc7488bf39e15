// Package netif matches network interfaces in the syntax of NCCL_SOCKET_IFNAME.
package netif

import (
	"slices"
	"strings"
)

// Match reports whether filter selects the interface called name.
//
// A filter is a comma-separated list of prefixes. A leading "^" negates the
// whole list, and a "=" after it makes the names exact. The empty filter
// selects everything.
func Match(filter, name string) bool {
	list, negated := strings.CutPrefix(filter, "^")
	list, exact := strings.CutPrefix(list, "=")
	entries := strings.FieldsFunc(list, func(r rune) bool { return r == ',' })
	listed := len(entries) == 0 || slices.ContainsFunc(entries, func(entry string) bool {
		return name == entry || !exact && strings.HasPrefix(name, entry)
	})
	return listed != negated
}
