package nccltune

import (
	"cmp"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const (
	netVar    = "NCCL_NET"
	pluginVar = "NCCL_NET_PLUGIN"

	// defaultPlugin is the network plugin that NCCL opens unless told otherwise.
	defaultPlugin = "libnccl-net.so"
	ncclLibrary   = "libnccl.so.2"
)

// pluginKinds are the kinds of plugin that NCCL opens, the network's first.
var pluginKinds = []string{"net", "tuner", "env", "profiler", "gin"}

// findPlugin returns the name by which NCCL opens its plugin of a kind, and the
// file. Both are empty if there is none.
func (m *machine) findPlugin(kind string) (name, file string) {
	prefix := "libnccl-" + kind
	value, set := m.chosen["NCCL_"+strings.ToUpper(kind)+"_PLUGIN"]
	if !set {
		value.value = prefix + ".so"
	}
	if strings.EqualFold(value.value, "none") {
		return "", ""
	}
	const maxPlugins = 16
	entries := strings.SplitN(value.value, ",", maxPlugins)
	for _, entry := range where(entries, func(entry string) bool { return entry != "" }) {
		for _, name := range []string{entry, prefix + "-" + entry + ".so"} {
			if file := m.findLibrary(name, m.value(libraryPath)); file != "" {
				return name, file
			}
		}
	}
	return "", ""
}

// netPlugin returns the file of the network plugin that NCCL will load, or "".
func (m *machine) netPlugin() string {
	name, file := m.findPlugin("net")
	if file == "" {
		return ""
	}
	l := m.newLoading()
	if l.open(name, ""); len(l.missing) > 0 {
		m.warnf("NCCL cannot load %s, which needs %s; install that, or add its directory to %s", file, strings.Join(l.missing, ", "), libraryPath)
		return ""
	}
	return file
}

// isVendors reports whether file is the plugin of the machine's profile.
func (m *machine) isVendors(file string) bool { return m.sameLibrary(file, m.fabric.facts[pluginFile]) }

// isOFI reports whether file is a build of aws-ofi-nccl, which drives libfabric.
func (m *machine) isOFI(file string) bool {
	return file != "" && (matchWords("ofi", m.Strip(m.Path(file))) ||
		slices.ContainsFunc(m.readLibrary(file).needed, func(name string) bool { return strings.HasPrefix(name, "libfabric.") }))
}

// forcesPlugin reports whether NCCL_NET names a network that only a plugin has.
// NCCL then refuses to start without that plugin.
func (m *machine) forcesPlugin() bool {
	network := m.value(netVar)
	return network != "" && !strings.EqualFold(network, socketNetwork) && !strings.EqualFold(network, ibNetwork)
}

// guardNetwork takes back a vendor's NCCL_NET unless that network will start.
func (m *machine) guardNetwork() {
	if m.chosen[netVar].by != vendor || !m.forcesPlugin() {
		return
	}
	switch plugin := m.netPlugin(); {
	case plugin == "":
		m.withdraw(netVar, "NCCL will not load the plugin that provides it")
	case !m.isVendors(plugin):
		m.withdraw(netVar, "NCCL will load "+plugin+", which is not known to provide it")
	case m.fabric.facts[noDaemon] != "":
		m.withdraw(netVar, "the receive daemon was not found")
	case m.fabric.network == gibNetwork && len(m.ports) > 0 && len(m.selectPorts(m.value(hcaVar))) == 0:
		m.withdraw(netVar, "no RDMA port can be used")
	}
}

// planLoading finds how a running process can open the plugins that lie in the
// directories which the plan adds to the library path.
func (m *machine) planLoading() (preload []string, newProcess bool) {
	if m.value(libraryPath) == m.env[libraryPath] {
		return nil, false
	}
	// What a user's own directories are for cannot be told.
	if m.userExtendsPath {
		return nil, true
	}
	name, file := m.findPlugin("net")
	var inner []string
	if m.isVendors(file) {
		inner = where(m.fabric.opens, func(name string) bool { return m.findLibrary(name, m.value(libraryPath)) != "" })
	}
	// A plugin that opens another is Google's checker, which may object to a variable that it does not expect.
	byPath := file != "" && name != file && len(inner) == 0 && !m.loads(file) && m.canNameByPath(name, file)

	l := m.newLoading()
	for _, kind := range pluginKinds {
		if name, file := m.findPlugin(kind); kind == "net" && byPath {
			l.open(file, "")
		} else if file != "" {
			l.open(name, "")
		}
	}
	for _, name := range inner {
		l.open(name, m.readLibrary(file).runPath)
	}
	if byPath {
		m.replace(Setting{
			Name: pluginVar, Value: file, Source: m.fabric.source,
			Reason: "by its full path, NCCL finds the plugin in a process that is running already",
		})
	}
	return l.preload, false
}

// canNameByPath reports whether NCCL_NET_PLUGIN may be file in place of name.
// If no NCCL is found to tell its version, loading the file first is the surer
// way, provided that name is its soname.
func (m *machine) canNameByPath(name, file string) bool {
	if c, set := m.chosen[pluginVar]; set && (c.by != vendor || c.origin != m.fabric.source) {
		return false
	}
	versions := m.ncclVersions()
	if len(versions) == 0 {
		return m.readLibrary(file).soname != name
	}
	// These take a path for the suffix of a name.
	return !slices.ContainsFunc(versions, func(v int) bool { return v < 22100 || 22700 <= v && v < 22705 })
}

var ncclVersion = regexp.MustCompile(`(?:libnccl\.so\.|nvidia_nccl_cu[0-9]+-)2\.([0-9]+)\.([0-9]+)`)

// ncclVersions returns the versions, as ncclGetVersion gives them, of the NCCL
// that the loader finds and of those that pip installed for a Python on the PATH.
func (m *machine) ncclVersions() []int {
	files := []string{m.Path(m.findLibrary(ncclLibrary, m.value(libraryPath)))}
	prefixes := []string{m.env["VIRTUAL_ENV"], m.env["CONDA_PREFIX"], m.env["HOME"] + "/.local"}
	for _, dir := range splitPath(m.env["PATH"]) {
		prefixes = append(prefixes, path.Dir(dir))
	}
	for _, prefix := range where(prefixes, path.IsAbs) {
		wheels, _ := filepath.Glob(m.Path(prefix) + "/lib/python3*/*-packages/nvidia_nccl_cu*.dist-info")
		files = append(files, wheels...)
	}
	var versions []int
	for _, file := range files {
		if match := ncclVersion.FindStringSubmatch(file); match != nil {
			minor, _ := strconv.Atoi(match[1])
			patch, _ := strconv.Atoi(match[2])
			versions = append(versions, 20000+100*minor+patch)
		}
	}
	return versions
}

// checkPlugin warns if NCCL will not load what the machine's vendor installed.
func (m *machine) checkPlugin(n Network) {
	own, named := m.fabric.facts[pluginFile], m.chosen[pluginVar]
	if m.fabric.idle != "" || own == "" || m.wantsSockets() || m.fabric.network == ofiNetwork {
		return
	}
	switch {
	case strings.EqualFold(named.value, "none") && n.Name != socketNetwork:
	case m.isVendors(n.Plugin):
		theirs, first := path.Join(path.Dir(own), ncclLibrary), m.findLibrary(ncclLibrary, m.value(libraryPath))
		if m.Exists(theirs) && !m.sameLibrary(first, theirs) {
			m.warnf("%s comes before %s, which goes with the network plugin; reorder %s if that is not what you want", first, theirs, libraryPath)
		}
	case named.by != vendor && named.origin != "":
		m.warnf("with %s=%s, set in %s, NCCL will not load %s; unset it", pluginVar, named.value, named.origin, own)
	default:
		m.warnf("NCCL will load %s, not %s; reorder %s, or set %s to the one that you want", cmp.Or(n.Plugin, "no plugin"), own, libraryPath, pluginVar)
	}
}
