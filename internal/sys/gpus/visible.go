package gpus

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// ErrOrderUnknown reports that the number of devices is certain, but not which is which.
var ErrOrderUnknown = errors.New("this node has GPUs of several models, which CUDA numbers in an order of its own; " +
	"set CUDA_DEVICE_ORDER=PCI_BUS_ID, or list UUIDs in " + VisibleVar)

// A Node is what the driver says of the GPUs that this process may open.
type Node struct {
	GPUs   []GPU
	Driver string // its version, or ""
}

// A GPU is one physical device.
type GPU struct {
	UUID, Model, PCIBusID string
	Instances             []Instance // if MIG partitions it
}

// An Instance is a MIG device: one compute instance of a GPU instance.
type Instance struct {
	UUID        string
	GPUInstance int // the id, which the compute instances of one GPU instance share
}

// A Device is what CUDA gives an ordinal: a whole GPU, or an instance of one.
type Device struct {
	GPU      int      // an index of Node.GPUs
	Instance Instance // zero for a whole GPU
}

// IsInstance reports whether d is only a part of its GPU.
func (d Device) IsInstance() bool { return d.Instance.UUID != "" }

// A View is what CUDA shows a process of its node.
type View struct {
	Devices []Device // by ordinal
	// Guessed says that Devices rests on an order that CUDA may not use.
	Guessed bool

	total int
	list  string
}

// Visible returns what CUDA shows of node to a process that has these variables.
func Visible(node Node, lookupEnv func(string) (string, bool)) View {
	byBus := make([]int, len(node.GPUs))
	for i := range byBus {
		byBus[i] = i
	}
	slices.SortStableFunc(byBus, func(a, b int) int { return cmp.Compare(node.GPUs[a].PCIBusID, node.GPUs[b].PCIBusID) })
	order, _ := lookupEnv("CUDA_DEVICE_ORDER")
	mixed := order != "PCI_BUS_ID" && slices.ContainsFunc(node.GPUs, func(g GPU) bool { return g.Model != node.GPUs[0].Model })

	list, set := lookupEnv(VisibleVar)
	entries := parseList(list)
	if !set {
		for i := range byBus {
			entries = append(entries, entry{index: i})
		}
	}
	v := View{total: len(node.GPUs), list: list}
	var named []Device
	for _, e := range entries {
		d, ok := node.find(e, byBus)
		if !ok {
			break
		}
		if slices.Contains(named, d) {
			return v // CUDA refuses a list that repeats itself
		}
		named = append(named, d)
		v.Guessed = v.Guessed || mixed && e.uuid == ""
	}
	v.Devices = node.enumerate(named)
	return v
}

// find returns the one device that e names.
func (n Node) find(e entry, byBus []int) (Device, bool) {
	if e.uuid == "" {
		if e.index >= len(byBus) {
			return Device{}, false
		}
		return Device{GPU: byBus[e.index]}, true
	}
	// Drivers before 470 name an instance MIG-<GPU's UUID>/<GPU instance>/<compute instance>.
	if parts := strings.Split(e.uuid, "/"); e.isMIG() && len(parts) == 3 {
		d, ok := n.findUUID(strings.TrimPrefix(parts[0], migPrefix))
		id, err := strconv.Atoi(parts[1])
		d.Instance = Instance{UUID: e.uuid, GPUInstance: id}
		return d, ok && err == nil
	}
	return n.findUUID(e.uuid)
}

func (n Node) findUUID(prefix string) (Device, bool) {
	matches := func(uuid string) bool { return strings.HasPrefix(strings.ToLower(uuid), strings.ToLower(prefix)) }
	var found []Device
	for i, g := range n.GPUs {
		if matches(g.UUID) {
			found = append(found, Device{GPU: i})
		}
		for _, instance := range g.Instances {
			if matches(instance.UUID) {
				found = append(found, Device{i, instance})
			}
		}
	}
	if len(found) != 1 {
		return Device{}, false
	}
	return found[0], true
}

// enumerate puts the instances of a partitioned GPU in its place, and keeps
// those that one process can see.
func (n Node) enumerate(named []Device) []Device {
	var all []Device
	for _, d := range named {
		instances := n.GPUs[d.GPU].Instances
		if d.IsInstance() || len(instances) == 0 {
			instances = []Instance{d.Instance}
		}
		for _, instance := range instances {
			all = append(all, Device{d.GPU, instance})
		}
	}
	var (
		devices   []Device
		instances int
	)
	for _, d := range all {
		if d.IsInstance() {
			if !seesSeveralInstances(n.Driver) {
				return []Device{d}
			}
			sibling := func(other Device) bool {
				return other.GPU == d.GPU && other.Instance.GPUInstance == d.Instance.GPUInstance
			}
			if instances == maxInstances || slices.ContainsFunc(devices, sibling) {
				continue
			}
			instances++
		}
		devices = append(devices, d)
	}
	return devices
}

// CheckNotEmpty returns an error that says why v has no device, or nil.
func (v View) CheckNotEmpty() error {
	switch {
	case v.total == 0:
		return errors.New("the driver shows this process no GPU; ask the launcher or the container runtime for some")
	case len(v.Devices) == 0:
		return fmt.Errorf("%s=%q hides all %d GPUs; unset it, or list each index or UUID once", VisibleVar, v.list, v.total)
	}
	return nil
}

// Ordinal returns the ordinal of a rank's device, or an error unless it is
// certain which of v.Devices that is.
func (v View) Ordinal(localRank int) (int, error) {
	if err := v.CheckNotEmpty(); err != nil {
		return 0, err
	}
	if v.Guessed {
		return 0, ErrOrderUnknown
	}
	return Ordinal(localRank, len(v.Devices))
}

// Ordinal returns the ordinal of a rank's device, among those that its process
// sees. Local ranks take them in turn: a rank that its launcher gave one device
// gets 0, and ranks share devices when there are too few.
func Ordinal(localRank, visible int) (int, error) {
	switch {
	case visible < 1:
		return 0, fmt.Errorf("no GPU is visible; ask the scheduler for some, and check %s", VisibleVar)
	case visible == 1:
		return 0, nil
	case localRank < 0:
		return 0, errors.New("the local rank is unknown; detect without the offline option")
	}
	return localRank % visible, nil
}
