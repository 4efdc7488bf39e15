package nccltune

import (
	"cmp"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/clusterenv/sdk/detectors"
	"github.com/clusterenv/sdk/nccltune/internal/sysroot"
)

// A machine is what planning knows of the host, and what it has found wrong.
type machine struct {
	*options
	sysroot.Root
	info detectors.ClusterInfo
	env  map[string]string

	provider string
	gpu      string
	nics     []nic
	rdma     []rdmaDevice
	cached   []string // the libraries in the loader's cache

	warnings []string
}

func newMachine(info detectors.ClusterInfo, o *options) *machine {
	m := &machine{options: o, Root: sysroot.Root(o.root), info: info, env: parseEnviron(o.environ), warnings: []string{}}
	m.nics, m.rdma, m.gpu = readNICs(m.Root), readRDMA(m.Root), readGPU(m.Root)
	m.provider = m.findProvider()
	for entry := range strings.SplitSeq(m.Read("/etc/ld.so.cache"), "\x00") {
		if path.IsAbs(entry) {
			m.cached = append(m.cached, entry)
		}
	}
	return m
}

func (m *machine) warnf(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(m.warnings, text) {
		m.warnings = append(m.warnings, text)
	}
}

// findProvider asks for Modal first, since Modal runs on the other clouds. Their
// network cards give them away where a sandbox hides the firmware.
func (m *machine) findProvider() string {
	switch cloud := m.Cloud(); {
	case m.target != nil:
		return m.target.provider
	case m.info.Launcher == "modal" || m.env["MODAL_TASK_ID"] != "" || m.env["MODAL_CLOUD_PROVIDER"] != "":
		return "modal"
	case cloud != "":
		return cloud
	case m.hasRDMA(efa):
		return "aws"
	case slices.ContainsFunc(m.nics, func(n nic) bool { return n.vendor == vendorGoogle }):
		return "gcp"
	}
	return "generic"
}

// productName returns the firmware's name for the machine. Google's and Azure's
// say nothing of the instance type.
func (m *machine) productName() string {
	if m.target != nil {
		return m.target.machine
	}
	if cloud := m.Cloud(); cloud == "gcp" || cloud == "azure" {
		return ""
	}
	return m.DMI("product_name")
}

func (m *machine) hasRDMA(kind fabric) bool {
	return slices.ContainsFunc(m.rdma, func(d rdmaDevice) bool { return d.fabric == kind })
}

func (m *machine) hasGPU(models ...string) bool { return matchesAny(models, m.gpu) }

// nicNames returns the interfaces that NCCL would consider.
func (m *machine) nicNames() []string {
	var names []string
	for _, n := range m.nics {
		if n.usable {
			names = append(names, n.name)
		}
	}
	return names
}

// systemLibraryDirs are searched by the loader even if it has no cache.
var systemLibraryDirs = []string{
	"/usr/lib/x86_64-linux-gnu", "/usr/lib/aarch64-linux-gnu", "/lib/x86_64-linux-gnu", "/lib/aarch64-linux-gnu",
	"/usr/lib64", "/lib64", "/usr/lib", "/lib",
}

// findLibrary returns the files that the loader might open for name, given the
// value of LD_LIBRARY_PATH. There are several only if its cache has several.
func (m *machine) findLibrary(name, searchPath string) []string {
	if strings.Contains(name, "/") {
		return m.existing(name)
	}
	if found := m.existing(inDirs(splitPath(searchPath), name)...); found != nil {
		return found[:1]
	}
	cached := slices.DeleteFunc(slices.Clone(m.cached), func(file string) bool { return path.Base(file) != name })
	if found := m.existing(cached...); found != nil {
		return found
	}
	return m.existing(m.First(inDirs(systemLibraryDirs, name)...))
}

// loads reports whether the loader finds file by its base name with no help
// from the plan.
func (m *machine) loads(file string) bool {
	found := m.findLibrary(path.Base(file), m.env[libraryPath])
	return len(found) == 1 && m.Path(found[0]) == m.Path(file)
}

// existing returns those of names that exist.
func (m *machine) existing(names ...string) []string {
	var found []string
	for _, name := range names {
		if name != "" && m.Exists(name) {
			found = append(found, name)
		}
	}
	return found
}

// inDirs returns each of names in each of dirs, by directory.
func inDirs(dirs []string, names ...string) []string {
	var files []string
	for _, dir := range dirs {
		for _, name := range names {
			files = append(files, path.Join(dir, name))
		}
	}
	return files
}

// userFile returns where to read a file that the user named. Such a file, in
// the home directory say, need not lie under the root.
func (m *machine) userFile(name string) (sysroot.Root, string) {
	if path.IsAbs(name) && m.Exists(name) {
		return m.Root, name
	}
	abs, _ := filepath.Abs(name)
	return "/", cmp.Or(abs, name)
}
