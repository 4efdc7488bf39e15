// Package address reads the host names and ports that launchers and users give,
// and derives a job's port where they give none.
package address

import (
	"errors"
	"hash/fnv"
	"net"
	"net/netip"
	"strconv"
	"strings"
)

// Derived ports lie in the PortCount at the top, above Linux's ephemeral range.
const (
	firstPort = 61440
	PortCount = 4096
)

// PortFor maps a job's number to its port. The mapping is frozen.
func PortFor(n uint64) int { return firstPort + int(n%PortCount) }

// MayBeDerived reports whether PortFor can return port.
func MayBeDerived(port int) bool { return port >= firstPort }

// DerivedFrom begins the note on the source of a port that came from PortFor.
const DerivedFrom = "derived from "

// Hash is FNV-1a. Ports derive from it, so it is frozen.
func Hash(text string) uint64 {
	h := fnv.New32a()
	h.Write([]byte(text))
	return uint64(h.Sum32())
}

// ParsePort parses a port other than 0.
func ParsePort(text string) (int, error) {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil || port == 0 {
		return 0, errors.New("want a port from 1 to 65535, the same on every rank")
	}
	return int(port), nil
}

// Split parses a host name, an IP address with or without brackets, or any of
// these with a port. The port is 0 if there is none.
func Split(text string) (host string, port int, err error) {
	if strings.Contains(text, "://") {
		return "", 0, errors.New("want host or host:port; remove the scheme")
	}
	host = text
	if h, p, splitErr := net.SplitHostPort(text); splitErr == nil {
		if port, err = ParsePort(p); err != nil {
			return "", 0, err
		}
		host = h
	} else if len(text) > 2 && text[0] == '[' && text[len(text)-1] == ']' {
		host = text[1 : len(text)-1]
	}
	if !IsHost(host) {
		return "", 0, errors.New("want one host name or IP address, with no quotes, as in node1, node1:29500 or [fd00::1]:29500")
	}
	return host, port, nil
}

// IsHost reports whether text is a host name or an IP address, with no port and no brackets.
func IsHost(text string) bool {
	const longest = 254
	if addr, err := netip.ParseAddr(text); err == nil {
		return addr.Zone() == "" || isName(addr.Zone())
	}
	return len(text) <= longest && isName(text)
}

func isName(text string) bool {
	return text != "" && !strings.ContainsFunc(text, func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && !strings.ContainsRune("-_.", r)
	})
}

// IsLocalOnly reports whether host means "this machine" to whoever dials it.
func IsLocalOnly(host string) bool {
	addr, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || err == nil && (addr.IsLoopback() || addr.IsUnspecified())
}

// NamesLoopback reports whether host is localhost or a loopback address, so that
// ranks that meet there are all on this machine.
func NamesLoopback(host string) bool {
	addr, _ := netip.ParseAddr(host)
	return host == "localhost" || addr.IsLoopback()
}

// FirstLabel returns a host's name without its domain, or its IP address whole.
func FirstLabel(host string) string {
	if _, err := netip.ParseAddr(host); err == nil {
		return host
	}
	label, _, _ := strings.Cut(host, ".")
	return label
}
