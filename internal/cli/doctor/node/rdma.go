package node

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/clusterenv/sdk/internal/cli/doctor/problem"
)

const (
	rdmaClass   = "sys/class/infiniband"
	cableRemedy = "check the cable and the switch port (ibstat, mlxlink)"
)

// errorCounters gives the total at which each counter is a warning. The counters
// run from boot, and a healthy link shows a few from when it came up.
var errorCounters = map[string]float64{
	"counters/link_downed":                     5,
	"counters/link_error_recovery":             5,
	"counters/symbol_error":                    100,
	"counters/port_rcv_errors":                 100,
	"counters/local_link_integrity_errors":     5,
	"counters/excessive_buffer_overrun_errors": 5,
	"hw_counters/rx_drops":                     100, // EFA
	"hw_counters/retrans_timeout_events":       100, // EFA
}

// A port is one port of an RDMA card. Each file is read apart, since a driver
// may lack or refuse any of them.
type port struct {
	name, dir, cardDir string
	layer, model       string // ports that agree on both are siblings
	state, physical    string // empty if unreadable
	gbps               float64
}

func (p port) active() bool { return strings.HasPrefix(p.state, "ACTIVE") }

func readPorts(root string) (ports []port, err error) {
	cards, err := os.ReadDir(filepath.Join(root, rdmaClass))
	if err != nil {
		return nil, unreadable("/"+rdmaClass, err)
	}
	for _, card := range cards {
		cardDir := filepath.Join(root, rdmaClass, card.Name())
		numbers, _ := os.ReadDir(filepath.Join(cardDir, "ports"))
		if len(numbers) == 0 {
			ports = append(ports, port{name: card.Name(), cardDir: cardDir, dir: cardDir})
		}
		for _, number := range numbers {
			dir := filepath.Join(cardDir, "ports", number.Name())
			named := func(file string) string { // as in "4: ACTIVE"
				text := ReadText(dir, file)
				return strings.TrimSpace(text[strings.Index(text, ":")+1:])
			}
			ports = append(ports, port{
				name: card.Name() + ":" + number.Name(), dir: dir, cardDir: cardDir,
				layer: ReadText(dir, "link_layer"), model: ReadText(cardDir, "board_id"),
				state: named("state"), physical: named("phys_state"), gbps: leadingNumber(dir, "rate"),
			})
		}
	}
	return ports, nil
}

func checkRDMA(root string, r *Result) (string, error) {
	all, err := readPorts(root)
	if err != nil {
		return "", err
	}
	var ports []port
	for _, p := range all {
		if p.state == "" {
			r.skip("RDMA port "+p.name, errors.New("its state cannot be read"))
		} else {
			ports = append(ports, p)
		}
	}
	if len(ports) == 0 && len(all) > 0 {
		return "", errors.New("no port can be read")
	}
	active, gbps, firmware := 0, 0.0, map[string]bool{}
	for _, p := range ports {
		r.checkPort(p, ports)
		if p.active() {
			active, gbps, firmware[ReadText(p.cardDir, "fw_ver")] = active+1, gbps+p.gbps, true
		}
	}
	if len(ports) == len(all) {
		r.amount("the number of active RDMA ports", float64(active))
		r.amount("the RDMA ports' mean rate in Gbit/s", math.Round(gbps/float64(max(active, 1))))
	}
	if len(ports) == 0 {
		return "no cards", nil
	}
	if versions := strings.Join(slices.Sorted(maps.Keys(firmware)), " "); versions != "" {
		r.Traits["the RDMA firmware"] = Trait{Value: versions}
	}
	return fmt.Sprintf("%d of %d ports active, %g Gbit/s", active, len(ports), gbps), nil
}

func (r *Result) checkPort(p port, all []port) {
	var rates []float64 // of the active siblings
	down := 0
	for _, other := range all {
		switch {
		case other.layer != p.layer || other.model != p.model:
		case other.active():
			rates = append(rates, other.gbps)
		default:
			down++
		}
	}
	if !p.active() {
		r.reportOdd(p.downSeverity(down < len(rates)), p.downRemedy(), "RDMA port %s is %s (%s), so NCCL will not use it",
			p.name, p.state, cmp.Or(p.physical, "physical state unknown"))
		return
	}
	if p.gbps == 0 {
		r.skip("the rate of "+p.name, errors.New("it cannot be read"))
	} else if p.gbps < usual(rates) {
		r.reportOdd(problem.Error, cableRemedy, "RDMA port %s runs at %g Gbit/s, and its siblings at %g", p.name, p.gbps, usual(rates))
	}
	if now, most := leadingNumber(p.cardDir, "device/current_link_width"), leadingNumber(p.cardDir, "device/max_link_width"); 0 < now && now < most {
		r.reportOdd(problem.Warning, "reseat the card, or move it to a wider slot", "the PCIe link of %s is x%g, and could be x%g", p.name, now, most)
	}
	r.checkCounters(p)
}

// downSeverity tells a failed port from one that is not in use, as the second
// port of a card often is.
func (p port) downSeverity(mostSiblingsActive bool) problem.Severity {
	disabled := p.physical == "Disabled" // also how Ethernet shows a lost link
	switch {
	case mostSiblingsActive && (!disabled || p.layer == "Ethernet"),
		!disabled && leadingNumber(p.dir, "counters/link_downed") > 0:
		return problem.Error
	case disabled && !mostSiblingsActive:
		return problem.Note
	}
	return problem.Warning
}

func (p port) downRemedy() string {
	if p.physical == "LinkUp" {
		return "check that a subnet manager is running (sminfo)"
	}
	return "if the port should be in use, " + cableRemedy
}

func (r *Result) checkCounters(p port) {
	var counts []string
	severity, readable := problem.Note, false
	for _, file := range slices.Sorted(maps.Keys(errorCounters)) {
		readable = readable || ReadText(p.dir, file) != ""
		if n := leadingNumber(p.dir, file); n > 0 {
			if counts = append(counts, fmt.Sprintf("%s %.0f", filepath.Base(file), n)); n >= errorCounters[file] {
				severity = problem.Warning
			}
		}
	}
	if !readable {
		r.skip("RDMA error counters", errors.New("some ports have none"))
	} else if counts != nil {
		r.report(severity, "if they go on rising, "+cableRemedy, "RDMA port %s has counted errors: %s", p.name, strings.Join(counts, ", "))
	}
}

// WatchCounters reads the RDMA ports' error counters, and returns a function
// that reports those that have risen since.
func WatchCounters(root string) (risen func() []Problem) {
	read := func() map[string]float64 {
		counts := map[string]float64{}
		ports, _ := readPorts(root)
		for _, p := range ports {
			for file := range errorCounters {
				counts[filepath.Base(file)+" of RDMA port "+p.name] = leadingNumber(p.dir, file)
			}
		}
		return counts
	}
	before := read()
	return func() []Problem {
		var r Result
		after := read()
		for _, name := range slices.Sorted(maps.Keys(before)) {
			if rise := after[name] - before[name]; rise > 0 {
				r.report(problem.Warning, cableRemedy, "%s rose by %.0f during the tests", name, rise)
			}
		}
		return r.Problems
	}
}
