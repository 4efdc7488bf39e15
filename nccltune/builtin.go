package nccltune

import (
	"regexp"
	"slices"
	"strings"

	"github.com/clusterenv/sdk/internal/sys/netif"
)

// builtins are tried in order. The first that recognises the machine is its
// fabric's; those marked as extra are added to it.
var builtins = []builtin{
	modalProfile, ofiTunerProfile,
	efaProfile, efaLegacyProfile,
	tcpxoProfile, tcpxProfile, gibProfile,
	azureProfile("ndv5"), azureProfile("ndv4"),
	ociProfile,
	infiniBandProfile, roceProfile, tcpProfile,
}

// A builtin is one of this package's profiles. All but recognise is data, from
// which the manual's table is generated.
type builtin struct {
	name     string
	evidence string // what recognise looks for
	source   string // who advises the settings, and where
	extra    bool
	optIn    bool

	// recognise returns nil if the profile is not for this machine.
	recognise func(*machine) facts

	// script is the vendor's script, which gets its library directory from
	// the fact "plugin directory".
	script   string
	settings []advice
	mounts   []Mount
}

// facts are what a profile has learnt of a machine, by name. An empty fact is
// unknown, or does not hold.
type facts map[string]string

// machineType is the fact that becomes Plan.Machine.
const machineType = "machine type"

// holds records a fact that is a condition.
func (f facts) holds(name string, condition bool) {
	if condition {
		f[name] = "yes"
	}
}

var placeholder = regexp.MustCompile(`\{[^}]+\}`)

// fill replaces each {fact} of text. It returns "" if one is unknown.
func (f facts) fill(text string) string {
	known := true
	text = placeholder.ReplaceAllStringFunc(text, func(name string) string {
		value := f[strings.Trim(name, "{}")]
		known = known && value != ""
		return value
	})
	if !known {
		return ""
	}
	return text
}

// An advice is a setting of a builtin. It is left out if its value names a fact
// that is unknown, or a file that is absent.
type advice struct {
	name, value, reason string
	when                string // a fact that must hold, if any
}

// advise returns the settings of b for a machine with the facts f.
func (b builtin) advise(m *machine, f facts) []Setting {
	var settings []Setting
	for _, a := range b.settings {
		value := f.fill(a.value)
		if isPathList(a.name) {
			value = strings.Join(m.existing(splitPath(value)...), ":")
		} else if strings.HasPrefix(value, "/") && !m.Exists(value) {
			continue
		}
		if value != "" && (a.when == "" || f[a.when] != "") {
			settings = append(settings, Setting{
				Name: a.name, Value: value, Reason: a.reason, Source: b.source, PassedOver: m.misfit(a.name, value),
			})
		}
	}
	return settings
}

// misfit says why a vendor's usual value would break NCCL here, or returns "".
func (m *machine) misfit(name, value string) string {
	switch name {
	case "NCCL_SOCKET_IFNAME":
		if len(m.selectNICs(value)) == 0 {
			return "it would leave NCCL no interface on this machine"
		}
	case "NCCL_IB_HCA":
		for card := range strings.SplitSeq(strings.TrimPrefix(value, "="), ",") {
			if !slices.ContainsFunc(m.rdma, func(d rdmaDevice) bool { return d.name == card }) {
				return "this machine has no " + card
			}
		}
	}
	return ""
}

// selectNICs returns the interfaces that NCCL_SOCKET_IFNAME=filter leaves.
func (m *machine) selectNICs(filter string) []string {
	return slices.DeleteFunc(m.nicNames(), func(name string) bool { return !netif.Match(filter, name) })
}

var rdmaMount = Mount{Path: "/dev/infiniband", Device: true, Reason: "the RDMA devices"}

var infiniBandProfile = builtin{
	name:      "infiniband",
	evidence:  "an InfiniBand port in `/sys/class/infiniband`",
	source:    "NVIDIA/nccl docs/userguide/source/env.rst",
	recognise: func(m *machine) facts { return onlyIf(m.hasRDMA(infiniBand)) },
	mounts:    []Mount{rdmaMount},
}

// RoCE needs no GID index since NCCL 2.21, and its traffic class is the site's.
var roceProfile = builtin{
	name:      "roce",
	evidence:  "an Ethernet port in `/sys/class/infiniband`",
	source:    "NVIDIA/nccl docs/userguide/source/troubleshooting/networking_troubleshooting.rst",
	recognise: func(m *machine) facts { return onlyIf(m.hasRDMA(roce)) },
	mounts:    []Mount{rdmaMount},
}

var tcpProfile = builtin{
	name:      "tcp",
	evidence:  "no other fabric",
	source:    "NVIDIA/nccl docs/userguide/source/env.rst",
	recognise: func(*machine) facts { return facts{} },
}

func onlyIf(recognised bool) facts {
	if !recognised {
		return nil
	}
	return facts{}
}
