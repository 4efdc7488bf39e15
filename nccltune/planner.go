package nccltune

import (
	"cmp"
	"slices"
	"strings"

	"github.com/clusterenv/sdk/internal/settings"
	"github.com/clusterenv/sdk/nccltune/internal/vocabulary"
)

// makePlan gathers all advice for m, the strongest first, and settles it against
// what is set already.
func makePlan(m *machine) Plan {
	plan := Plan{Provider: m.provider, Machine: m.productName(), GPU: m.gpu, Profiles: []string{}, Preload: []string{}}
	matches := m.matchBuiltins()
	if m.target == nil || m.target.machine == "" {
		plan.Machine = cmp.Or(m.fabric.facts[machineType], plan.Machine)
	}
	var fromUser []Setting
	for i, p := range slices.Backward(m.profiles) {
		if p.matches(plan) {
			plan.Profiles = append(plan.Profiles, p.name(i))
			fromUser = append(fromUser, p.settings(i)...)
		}
	}
	m.dropUntrustedOwn(fromUser)
	if file := m.env[vocabulary.ConfigVar]; file != "" && !m.hasProfiles {
		m.warnf("%s names %s, but this plan was made without it; pass the options from config.Load to NewPlan",
			vocabulary.ConfigVar, file)
	}
	m.settlement = settlement{chosen: m.readOverrides(fromUser), settings: []Setting{}, advised: map[[2]string]author{}}
	m.settle(userProfile, append(m.jobInterface(), fromUser...))

	m.fabric.idle = m.whyIdle()
	fromVendor, complete := m.vendorSettings()
	var fromTables []Setting
	for _, b := range matches {
		plan.Profiles = append(plan.Profiles, b.name)
		fromTables = append(fromTables, b.advise(m, b.loading)...)
		if b.extra || !complete {
			fromTables = append(fromTables, b.advise(m, b.settings)...)
		}
	}
	m.settle(vendor, append(fromVendor, fromTables...))
	m.keepPluginOut()
	m.guardNetwork()

	preload, newProcess := m.planLoading()
	plan.Preload, plan.NeedsNewProcess = append(plan.Preload, preload...), newProcess
	if m.chosen[netVar].by == vendor && m.forcesPlugin() {
		m.settings[m.applied(netVar)].NeedsLibraryPath = newProcess || len(preload) > 0
	}
	m.checkValues()
	plan.Network = m.pickNetwork()
	m.checkNetwork(plan.Network)
	plan.Settings, plan.Mounts, plan.Warnings = m.settings, m.mountsOf(matches), m.warnings
	return plan
}

// jobInterface hands on to NCCL the interfaces that the user chose for the job.
func (m *machine) jobInterface() []Setting {
	filter := m.env[settings.InterfacesVar]
	if filter == "" {
		return nil
	}
	s := Setting{Name: ifnameVar, Value: filter, Reason: "keeps NCCL on the job's own network", Source: settings.InterfacesVar}
	if !m.unseen() {
		m.vet(&s)
	}
	return []Setting{s}
}

// matchBuiltins returns the built-in profiles for m, and sets m.fabric.
func (m *machine) matchBuiltins() []*match {
	var matches []*match
	for _, b := range builtins {
		if b.optIn && !slices.ContainsFunc(m.optIn, func(name string) bool { return strings.EqualFold(name, b.name) }) {
			continue
		}
		var f facts
		if m.unseen() && !b.extra {
			f = m.target.assume(b)
		} else {
			f = b.recognise(m)
		}
		switch {
		case f == nil:
		case b.extra:
			matches = append(matches, &match{builtin: b, facts: f})
		default:
			m.fabric = match{builtin: b, facts: f}
			return append(matches, &m.fabric)
		}
	}
	if m.target.machine != "" {
		m.warnf("no built-in profile is for the type %q of %s; check its spelling, or plan on that machine", m.target.machine, m.provider)
	}
	m.fabric.builtin = &builtin{}
	return matches
}

const oneNode = "a job on one node needs no network plugin"

// whyIdle says why the plugin of the machine's profile is not to be loaded, or
// returns "".
func (m *machine) whyIdle() string {
	dir, file := m.fabric.facts[pluginDir], m.fabric.facts[pluginFile]
	switch named := m.value(pluginVar); {
	case m.fabric.network == "":
		return ""
	case m.onOneNode() && !m.forcesPlugin() && (named == "" || strings.EqualFold(named, "none")):
		return oneNode
	case dir == "" || file != "" && m.loads(file):
		return "" // the plan has no say in it
	case m.fabric.facts[noDaemon] != "" && !m.forcesPlugin():
		return "the plugin cannot start without its receive daemon"
	}
	if err := m.CheckTrusted(dir); err != nil {
		m.warnf("the network plugin in %s is not used, since %v", dir, err)
		return "another user could replace the plugin"
	}
	return ""
}

// keepPluginOut stops a job on one node from loading Google's plugin by itself.
// The plugin would wait for a daemon that was not started, or refuse to run
// without the settings that the plan has left out.
func (m *machine) keepPluginOut() {
	if _, set := m.chosen[pluginVar]; set || m.fabric.idle != oneNode || m.fabric.network == ofiNetwork {
		return
	}
	if _, file := m.findPlugin("net"); m.isVendors(file) {
		m.replace(Setting{Name: pluginVar, Value: "none", Reason: oneNode, Source: m.fabric.source})
	}
}
