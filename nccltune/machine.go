package nccltune

import (
	"cmp"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"sync"

	"github.com/clusterenv/sdk/detectors"
	"github.com/clusterenv/sdk/internal/launcher/process"
	"github.com/clusterenv/sdk/internal/sys/sysroot"
)

// maxWarnings bounds the work, and the output, for a file with many mistakes.
const maxWarnings = 50

// A machine is what planning knows of the host, and what it has decided so far.
type machine struct {
	*options
	sysroot.Root
	info detectors.ClusterInfo
	env  map[string]string

	provider    string
	gpu         string
	nics        []nic
	ports       []port
	loaderCache func() string

	fabric match // the built-in profile of the machine's network
	settlement
	warnings []string
}

func newMachine(info detectors.ClusterInfo, o *options) *machine {
	m := &machine{options: o, Root: sysroot.Root(o.root), info: info, env: process.Parse(o.environ), warnings: []string{}}
	m.nics, m.ports, m.gpu = readNICs(m.Root), readPorts(m.Root), readGPU(m.Root)
	m.loaderCache = sync.OnceValue(func() string { return m.Read("/etc/ld.so.cache") })
	m.provider = m.findProvider()
	if m.gpu == "" && m.target != nil {
		m.gpu = m.target.lookUp().gpu
	}
	return m
}

// unseen reports whether the plan is for a machine whose files cannot be read.
func (m *machine) unseen() bool { return m.Root == sysroot.Empty }

func (m *machine) warnf(format string, args ...any) {
	switch text := fmt.Sprintf(format, args...); {
	case len(m.warnings) > maxWarnings || slices.Contains(m.warnings, text):
	case len(m.warnings) == maxWarnings:
		m.warnings = append(m.warnings, "there are more warnings than these; mend these and look again")
	default:
		m.warnings = append(m.warnings, text)
	}
}

// findProvider asks for Modal first, since Modal runs on the other clouds. Their
// devices give them away where a sandbox hides the firmware, or there is none.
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
	case slices.ContainsFunc(m.nics, func(n nic) bool { return n.vendor == vendorGoogle }), hasPCIDevice(m.Root, "vendor", vendorGoogle):
		return "gcp"
	}
	return "generic"
}

// productName returns the caller's name for the machine, or else the firmware's.
// Google's and Azure's firmware says nothing of the instance type.
func (m *machine) productName() string {
	if m.target != nil && m.target.machine != "" {
		return m.target.machine
	}
	if cloud := m.Cloud(); cloud == "gcp" || cloud == "azure" {
		return ""
	}
	return m.DMI("product_name")
}

func (m *machine) hasGPU(models ...string) bool { return matchesAny(models, m.gpu) }

// onOneNode reports whether the job is known to have one node. A process with
// no launcher, or a batch script, may yet start a job of any size.
func (m *machine) onOneNode() bool {
	allocated := m.env["SLURM_JOB_NUM_NODES"]
	switch {
	case m.info.NumNodes > 1:
		return false
	case m.info.WorldSize <= 1 && allocated != "":
		return allocated == "1"
	}
	return m.info.NumNodes == 1 && (m.info.WorldSize > 1 || m.info.Launcher != "local")
}

// mayHaveOtherNodes reports whether the job has several ranks or nodes, and is
// not known to stay on this one.
func (m *machine) mayHaveOtherNodes() bool {
	return !m.onOneNode() && (m.info.NumNodes > 1 || m.info.WorldSize > 1 || m.env["SLURM_JOB_NUM_NODES"] != "")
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
	if m.unseen() || path.IsAbs(name) && m.Exists(name) {
		return m.Root, name
	}
	abs, _ := filepath.Abs(name)
	return "/", cmp.Or(abs, name)
}
