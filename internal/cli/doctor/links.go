package doctor

import (
	"cmp"
	"errors"
	"math"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/clusterenv/sdk/internal/cli/doctor/network"
	"github.com/clusterenv/sdk/internal/settings"
	"github.com/clusterenv/sdk/internal/transport/shm"
)

// A LinkKind says what a link runs over.
type LinkKind string

// The kinds of link.
const (
	SharedMemory LinkKind = "shared memory"
	LocalTCP     LinkKind = "local TCP"
	Network      LinkKind = "network"
)

// A Link is one direction between two ranks of a host, or between the first ranks of two hosts.
type Link struct {
	From           int      `json:"from"`
	To             int      `json:"to"`
	Kind           LinkKind `json:"kind"`
	BytesPerSecond float64  `json:"bytes_per_second"`
	// RoundTrip is set only between hosts.
	RoundTrip float64 `json:"round_trip_us,omitempty"`
	Slow      bool    `json:"slow"`
}

var rateSyntax = regexp.MustCompile(`^([0-9.]+(?:[eE]\+?[0-9]+)?) *([kKmMgGtT]?)(i?)(B|b|[bB]it)(?:/s|ps)$`)

// ParseRate returns the bytes a second of a rate such as 500MB/s, 2GiB/s, 100Gbit/s or 25Gbps.
func ParseRate(text string) (float64, error) {
	bad := errors.New("want a positive rate with its unit, such as 500MB/s or 100Gbit/s")
	m := rateSyntax.FindStringSubmatch(strings.TrimSpace(text))
	if m == nil {
		return 0, bad
	}
	value, err := strconv.ParseFloat(m[1], 64)
	prefix, binary, unit := m[2], m[3] != "", m[4]
	if unit == "b" && prefix != "k" && prefix != strings.ToUpper(prefix) {
		return 0, errors.New("in lower case it could mean bits or bytes; write MB/s or Mbit/s, GB/s or Gbit/s")
	}
	if step := 1000.0; prefix != "" {
		if binary {
			step = 1024
		}
		value *= math.Pow(step, float64(1+strings.Index("KMGT", strings.ToUpper(prefix))))
	}
	if unit != "B" {
		value /= 8
	}
	if err != nil || value <= 0 || math.IsInf(value, 0) {
		return 0, bad
	}
	return value, nil
}

// addNetwork adds the result of the tests between r.Hosts. A host that is lost has a finding of its own.
func (r *Report) addNetwork(result network.Result, minRate float64, lost func(host int) bool) {
	r.paths = result.Paths
	for _, l := range result.Links {
		r.Links = append(r.Links, Link{r.Hosts[l.From].Ranks[0], r.Hosts[l.To].Ranks[0], Network, l.Rate, l.RoundTrip, l.Slow})
	}
	if minRate > 0 && len(r.Hosts) < 2 {
		r.skip(sectionLinks, "--min-bandwidth, which is for links between hosts")
	}
	if result.Everywhere != network.Good {
		p := r.faultProblem(network.Fault{State: result.Everywhere}, result.Usual, minRate)
		p.Text = "every path between the hosts " + p.Text
		r.add(Finding{Section: sectionLinks, Problem: p, Ranks: r.ranks, located: true})
	}
	slices.SortStableFunc(result.Faults, func(a, b network.Fault) int { return cmp.Compare(a.Rate, b.Rate) })
	for _, fault := range result.Faults {
		if slices.ContainsFunc(fault.Hosts, lost) {
			continue
		}
		p, first := r.faultProblem(fault, result.Usual, minRate), r.Hosts[fault.Hosts[0]]
		ranks, subject := first.Ranks, "the link of "+first.label
		if len(fault.Hosts) == 2 {
			second := r.Hosts[fault.Hosts[1]]
			ranks, subject = slices.Concat(ranks, second.Ranks), "the path between "+first.label+" and "+second.label
			if fault.State == network.Slow && fault.Rate >= leastEngineRate { // it may be other jobs' traffic in a switch
				p.Severity = Warning
			}
		}
		p.Text = subject + " " + p.Text
		r.add(Finding{Section: sectionLinks, Problem: p, Ranks: ranks, blames: true, severs: fault.Rate < leastEngineRate, located: true})
	}
}

// faultProblem returns a Problem whose text lacks its subject.
func (r *Report) faultProblem(fault network.Fault, usual, minRate float64) Problem {
	const speedRemedy = "check the cable, the negotiated speed (ethtool), the switch port and other traffic"
	switch fault.State {
	case network.Unreachable:
		return newProblem(Error, "check the routes, the firewalls and the switch; "+settings.InterfacesVar+" chooses another interface",
			"is cut: no connection can be made")
	case network.DropsLarge:
		mtu := r.Hosts[append(fault.Hosts, 0)[0]].Interface.MTU
		return newProblem(Error, "give the interfaces and every switch port between them the same MTU; try it with ping -M do -s SIZE",
			"drops large packets and passes small ones: suspect the MTU, which is %d on the host", mtu)
	case network.Stalls:
		return newProblem(Error, speedRemedy, "is so slow that it barely moves")
	case network.BelowMinimum:
		return newProblem(Error, speedRemedy, "is slow: %s, below --min-bandwidth, %s", rate(fault.Rate), rate(minRate))
	}
	return newProblem(Error, speedRemedy, "is slow: %s, where others reach %s", rate(fault.Rate), rate(usual))
}

// diagnoseSharing finds ranks of one node that could not share memory.
func (r *Report) diagnoseSharing() {
	askedForTCP := func(v Value) bool { return strings.EqualFold(strings.TrimSpace(v.Value), "tcp") }
	if runtime.GOOS != "linux" || slices.ContainsFunc(r.Settings[settings.TransportVar], askedForTCP) {
		return
	}
	var ranks []int
	for _, l := range r.Links {
		// A host with more ranks than one memory holds joins its groups by TCP.
		if l.Kind == LocalTCP && len(r.host(l.From).Ranks) <= shm.MaxMembers {
			ranks = append(ranks, l.From, l.To)
		}
	}
	r.find(sectionLinks, ranks, newProblem(Warning, "run a host's ranks as one user and in one container",
		"ranks of one host cannot share memory, and use TCP, which is slower"))
}
