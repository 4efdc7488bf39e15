// Package numa chooses the cores that are next to a rank's GPU.
package numa

import (
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/clusterenv/sdk/internal/sys/gpus"
)

// A Host is what the choice depends on.
type Host struct {
	Root      fs.FS // the root of the file system
	LookupEnv func(string) (string, bool)
	Allowed   []int // the CPUs that the launcher may use
}

// Cores returns the CPUs for each of a node's ranks: the allowed ones of its GPU's
// NUMA node. With no GPUs, the ranks are spread in order over the NUMA nodes. A
// rank keeps all allowed CPUs if its GPU has none of them nearby.
func (h Host) Cores(ranks int) ([][]int, error) {
	node := h.gpus()
	view := gpus.Visible(node, h.LookupEnv)
	domains := h.domains()
	cores := make([][]int, ranks)
	for rank := range cores {
		if len(view.Devices) > 0 {
			ordinal, err := view.Ordinal(rank)
			if err != nil {
				return nil, err
			}
			cores[rank] = h.allowedIn(path.Join("sys/bus/pci/devices", node.GPUs[view.Devices[ordinal].GPU].PCIBusID, "local_cpulist"))
		} else if len(domains) > 0 {
			cores[rank] = domains[rank*len(domains)/ranks]
		}
		if len(cores[rank]) == 0 {
			cores[rank] = h.Allowed
		}
	}
	return cores, nil
}

// gpus returns the GPUs that this process may open, in the order of the bus.
func (h Host) gpus() gpus.Node {
	node := gpus.Node{Driver: gpus.Driver()}
	files, _ := fs.Glob(h.Root, "proc/driver/nvidia/gpus/*/information")
	for _, file := range files {
		text, _ := fs.ReadFile(h.Root, file)
		facts := map[string]string{}
		for line := range strings.Lines(string(text)) {
			name, value, _ := strings.Cut(line, ":")
			facts[name] = strings.TrimSpace(value)
		}
		// Slurm and container runtimes hide a GPU by denying its device file.
		if device, err := h.Root.Open("dev/nvidia" + facts["Device Minor"]); err == nil {
			device.Close()
			node.GPUs = append(node.GPUs, gpus.GPU{UUID: facts["GPU UUID"], Model: facts["Model"], PCIBusID: strings.ToLower(path.Base(path.Dir(file)))})
		}
	}
	return node
}

// domains returns the allowed CPUs of each NUMA node that has some.
func (h Host) domains() (domains [][]int) {
	files, _ := fs.Glob(h.Root, "sys/devices/system/node/node*/cpulist")
	for _, file := range files {
		if cpus := h.allowedIn(file); len(cpus) > 0 {
			domains = append(domains, cpus)
		}
	}
	slices.SortFunc(domains, slices.Compare)
	return domains
}

// allowedIn returns the allowed CPUs of a list such as 0-23,48-71.
func (h Host) allowedIn(file string) (cpus []int) {
	text, _ := fs.ReadFile(h.Root, file)
	for span := range strings.SplitSeq(strings.TrimSpace(string(text)), ",") {
		first, last, _ := strings.Cut(span, "-")
		low, err := strconv.Atoi(first)
		high, _ := strconv.Atoi(last)
		for _, cpu := range h.Allowed {
			if err == nil && cpu >= low && cpu <= max(low, high) {
				cpus = append(cpus, cpu)
			}
		}
	}
	return cpus
}
