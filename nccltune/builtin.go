package nccltune

import (
	"regexp"
	"slices"
	"strings"
)

// builtins are tried in order. The first that recognises the machine is its
// fabric's; those marked as extra are added to it.
var builtins = []*builtin{
	modalProfile, ofiTunerProfile, imexProfile,
	efaProfile, efaLegacyProfile,
	tcpxoProfile, tcpxProfile, gcpPluginsProfile, gibProfile,
	ndv5Profile, ndv4Profile, ndv2Profile, ncv4Profile,
	ociProfile, crusoeProfile, coreWeaveProfile, slingshotProfile,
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

	// network is the name of the plugin's network, if the profile rests on a
	// plugin, and opens the libraries that the plugin opens by name.
	network string
	opens   []string

	// The vendor's script or, failing that, its file takes the place of
	// settings. The script gets its library directory from the fact pluginDir.
	script, conf string
	loading      []advice // what the vendor leaves to the job, even with a script
	settings     []advice
	mounts       []Mount
}

// A match is a builtin that has recognised the machine.
type match struct {
	*builtin
	facts facts
	idle  string // why none of its settings is applied, if so
}

// facts are what a profile has learnt of a machine, by name. An empty fact is
// unknown, or does not hold.
type facts map[string]string

// The facts that planning itself reads.
const (
	machineType = "machine type" // becomes Plan.Machine
	pluginDir   = "plugin directory"
	pluginFile  = "plugin"
	dataNICs    = "data NICs"
	noDaemon    = "no receive daemon"
)

// holds records a fact that is a condition.
func (f facts) holds(name string, condition bool) {
	if condition {
		f[name] = "yes"
	}
}

// meets reports whether one of the conditions or machine types in list holds.
func (f facts) meets(list string) bool {
	return list == "" || slices.ContainsFunc(strings.Split(list, ", "), func(name string) bool {
		return f[name] != "" || f[machineType] == name
	})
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
	when                string // facts or machine types with ", " between, of which one must hold
}

// on returns list for these machine types alone.
func on(types []string, list ...advice) []advice {
	list = slices.Clone(list)
	for i := range list {
		list[i].when = strings.Join(types, ", ")
	}
	return list
}

const needsSight = "only the machine itself can tell; start the rank there with `clusterenv exec`"

// advise returns the settings that list makes on m.
func (b *match) advise(m *machine, list []advice) []Setting {
	var settings []Setting
	for _, a := range list {
		s := Setting{Name: a.name, Value: b.facts.fill(a.value), Reason: a.reason, Source: b.source, PassedOver: b.idle}
		if isPathList(a.name) && !m.unseen() {
			s.Value = strings.Join(where(splitPath(s.Value), m.Exists), ":")
		}
		switch {
		case m.unseen() && b.idle == "" && (a.name == libraryPath || b.facts.meets(a.when) && (s.Value == "" || canStopNCCL(a.name))):
			s.Value, s.PassedOver = a.value, needsSight
		case s.Value == "" || !b.facts.meets(a.when):
			continue
		case strings.HasPrefix(s.Value, "/") && !isPathList(a.name) && !m.unseen() && !m.Exists(s.Value):
			continue
		case b.idle == "" && !m.unseen():
			m.vet(&s)
		}
		settings = append(settings, s)
	}
	return settings
}

// canStopNCCL reports whether a value that does not fit the machine is fatal.
func canStopNCCL(name string) bool { return name == netVar || name == ifnameVar }

// vet passes over a vendor's setting that would break NCCL here, or would load
// code that others can write.
func (m *machine) vet(s *Setting) {
	m.dropUntrusted(s, m.CheckTrusted)
	switch {
	case s.Name == pluginVar && m.fabric.network == "" && m.forcesPlugin():
		s.PassedOver = m.chosen[netVar].origin + " asks for a plugin's network"
	case s.Name == ifnameVar && len(m.selectInterfaces(s.Value)) == 0:
		s.PassedOver = "it would leave NCCL no interface on this machine"
	case s.Name == hcaVar:
		s.PassedOver = m.whyNotCards(s.Value)
	case s.Name == "NCCL_IB_GID_INDEX":
		// The table holds zeros where a card has no address, as in a pod with its own.
		ports := m.selectPorts("")
		if len(ports) > 0 && !slices.ContainsFunc(ports, func(p port) bool {
			gid := m.Value(p.dir() + "/gids/" + s.Value)
			return gid == "" || strings.Trim(gid, "0:") != ""
		}) {
			s.PassedOver = "no card has an address at that index"
		}
	}
}

// whyNotCards says why a vendor's list of cards is not for this machine, or
// returns "". With virtual functions the names differ, or cannot be opened.
func (m *machine) whyNotCards(list string) string {
	f := parseFilter(list)
	for _, e := range f.entries {
		if !f.negated && !slices.ContainsFunc(m.ports, func(p port) bool { return p.openable && e.matches(p.card, p.number) }) {
			return "this machine has no " + e.name + " that can be opened"
		}
	}
	if len(m.selectPorts(list)) == 0 {
		return "it would leave NCCL no active port"
	}
	return ""
}
