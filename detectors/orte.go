package detectors

import (
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"strconv"
	"strings"

	"github.com/clusterenv/sdk/internal/launcher/hostlist"
)

// An orteURI is how Open MPI 4 names a daemon, mpirun being daemon 0:
//
//	1531576320.0;tcp://10.96.0.1,10.148.0.1:34911;tcp6://[fe80::1,fd77::9]:41141
type orteURI struct {
	job    uint64
	daemon int
	addrs  []string // those that another host could use, in order
}

func parseORTEURI(text string) (orteURI, error) {
	parts := strings.Split(strings.Trim(text, `"`), ";")
	jobText, daemonText, _ := strings.Cut(parts[0], ".")
	job, err1 := strconv.ParseUint(jobText, 10, 32)
	daemon, err2 := strconv.ParseUint(daemonText, 10, 24)
	if err1 != nil || err2 != nil {
		return orteURI{}, errors.New("it does not begin with JOB.DAEMON")
	}
	uri := orteURI{job: job, daemon: int(daemon)}
	for _, part := range parts[1:] {
		scheme, endpoint, _ := strings.Cut(part, "://")
		if scheme != "tcp" && scheme != "tcp6" {
			continue
		}
		// Open MPI 3 and 4 may list several ports, and newer ones add netmasks.
		list, _, hasPort := strings.Cut(endpoint, ":")
		if scheme == "tcp6" {
			end := strings.LastIndex(endpoint, "]:")
			list, hasPort = endpoint[:max(end, 0)], end >= 0
		}
		if !hasPort {
			return orteURI{}, fmt.Errorf("%.60q is not a list of addresses and a port", part)
		}
		for field := range strings.SplitSeq(list, ",") {
			addr, err := netip.ParseAddr(strings.Trim(field, "[]"))
			if err != nil {
				return orteURI{}, fmt.Errorf("%.60q is not an IP address", field)
			}
			if addr.IsGlobalUnicast() {
				uri.addrs = append(uri.addrs, addr.String())
			}
		}
	}
	return uri, nil
}

// orteNumbers matches "[2:9-11,40]", which is 09 to 11 and 40, in two digits.
var orteNumbers = regexp.MustCompile(`\[(\d\d?):([\d,-]+)\]`)

// parseORTENodes returns the hosts of Open MPI 4's daemons by daemon number.
// The text is a list of hosts and then their daemons, in runs:
//
//	login,node[1:9],node[2:10-11]@0(4)
func parseORTENodes(text string) ([]string, error) {
	names, numbers, _ := strings.Cut(strings.Trim(text, `"`), "@")
	hosts, err := hostlist.Parse(orteNumbers.ReplaceAllStringFunc(names, func(group string) string {
		match := orteNumbers.FindStringSubmatch(group)
		width, _ := strconv.Atoi(match[1])
		spans := strings.Split(match[2], ",")
		for i, span := range spans {
			first, _, _ := strings.Cut(span, "-")
			spans[i] = strings.Repeat("0", max(0, width-len(first))) + span
		}
		return "[" + strings.Join(spans, ",") + "]"
	}))
	if err != nil {
		return nil, err
	}
	errDaemons := errors.New("the daemons after @ do not match the hosts")
	var daemons []int // by host; negative for a host that has none
	for run := range strings.SplitSeq(numbers, ",") {
		firstText, countText, isRun := strings.Cut(strings.TrimSuffix(run, ")"), "(")
		if !isRun {
			countText = "1"
		}
		first, err1 := strconv.Atoi(firstText)
		count, err2 := strconv.Atoi(countText)
		if err1 != nil || err2 != nil || first >= hosts.Len() || count > hosts.Len()-len(daemons) {
			return nil, errDaemons
		}
		for range count {
			if daemons = append(daemons, first); first >= 0 {
				first++
			}
		}
	}
	if len(daemons) != hosts.Len() {
		return nil, errDaemons
	}
	byDaemon, found := make([]string, len(daemons)), 0
	for host := range hosts.All() {
		if daemon := daemons[0]; daemon >= len(byDaemon) || daemon >= 0 && byDaemon[daemon] != "" {
			return nil, errDaemons
		} else if daemon >= 0 {
			byDaemon[daemon] = host
			found++
		}
		daemons = daemons[1:]
	}
	if strings.Join(byDaemon[found:], "") != "" {
		return nil, errDaemons
	}
	return byDaemon[:found], nil
}
