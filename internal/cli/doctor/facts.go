package doctor

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/detectors"
	"github.com/clusterenv/sdk/internal/settings"
	"github.com/clusterenv/sdk/internal/sys"
	"github.com/clusterenv/sdk/nccltune"
)

// facts is what one rank says of itself.
type facts struct {
	JobID     string
	Host      string
	Node      int
	Interface Interface
	Limits    Limits
	CPUs      cpuShare
	Plan      nccltune.Plan
	Versions  map[string]string
	Settings  map[string]string
	Summaries []Summary // without their ranks
	Findings  []Finding // likewise
}

func collect(cfg Config, self collective.Peer) facts {
	f := facts{
		JobID:     cfg.Info.JobID,
		Host:      self.Host,
		Node:      cfg.Info.NodeRank,
		Interface: interfaceWith(self.Addr),
		Limits:    readLimits(),
		CPUs:      readCPUShare(),
		Plan:      cfg.Plan,
		Versions:  readVersions(cfg),
		Settings:  readSettings(cfg.Plan.Environ(cfg.Environ)),
	}
	for _, note := range cfg.Info.Notes {
		if note.Kind == detectors.NoteWarning {
			f.report(sectionJob, splitRemedy(Warning, note.Text, "see where each value came from with `clusterenv detect`"))
		}
	}
	if cfg.PlanErr != nil {
		f.report(sectionTuning, Problem{Error, "no tuning plan: " + cfg.PlanErr.Error(), "mend that, and try it with `clusterenv tune`"})
	}
	for _, warning := range cfg.Plan.Warnings {
		f.report(sectionTuning, splitRemedy(Warning, warning, "see the plan on that host with `clusterenv tune`"))
	}
	return f
}

func (f *facts) report(section string, p Problem) {
	f.Findings = append(f.Findings, Finding{Section: section, Problem: p})
}

func (f *facts) add(section string, o Outcome) {
	if o.Summary != "" {
		f.Summaries = append(f.Summaries, Summary{Section: section, Text: o.Summary})
	}
	maps.Copy(f.Versions, o.Versions)
	for _, p := range o.Problems {
		f.report(section, p)
	}
}

// splitRemedy takes apart a message that ends with "; " and its remedy, as
// those of this module do.
func splitRemedy(severity Severity, message, otherwise string) Problem {
	if i := strings.LastIndex(message, "; "); i >= 0 {
		return Problem{severity, message[:i], message[i+2:]}
	}
	return Problem{severity, message, otherwise}
}

func readVersions(cfg Config) map[string]string {
	versions := map[string]string{
		"clusterenv":    cfg.Version,
		"Go":            runtime.Version(),
		"platform":      runtime.GOOS + "/" + runtime.GOARCH,
		"kernel":        kernelRelease(),
		"NVIDIA driver": readText("/sys/module/nvidia/version"),
		"OFED":          readText("/sys/module/mlx5_core/version"),
		"EFA driver":    readText("/sys/module/efa/version"),
		"machine":       cfg.Plan.Machine,
		"GPU":           cfg.Plan.GPU,
	}
	maps.DeleteFunc(versions, func(_, version string) bool { return version == "" })
	return versions
}

// What should be set alike on every rank. Of this module's own variables, those
// that ranks must agree on in order to join, or that describe one rank, are absent.
var (
	comparedPrefixes = []string{"NCCL_", "TORCH_NCCL_", "FI_", "OFI_NCCL_", "UCX_", "GLOO_"}
	comparedNames    = []string{
		settings.InterfacesVar, settings.PortRangeVar, settings.TimeoutVar, settings.PeerTimeoutVar,
		settings.TransportVar, settings.SecretVar, "CLUSTERENV_CONFIG",
		"CUDA_DEVICE_ORDER", "CUDA_DEVICE_MAX_CONNECTIONS", "CUDA_LAUNCH_BLOCKING",
	}
	differentByDesign = []string{"NCCL_HOSTID", "NCCL_DEBUG_FILE", "NCCL_TOPO_DUMP_FILE", "NCCL_GRAPH_DUMP_FILE"}
)

// readSettings returns the variables to compare, and a digest of each of NCCL's own files.
func readSettings(env []string) map[string]string {
	values := map[string]string{}
	for _, entry := range env {
		name, value, _ := strings.Cut(entry, "=")
		hasPrefix := func(prefix string) bool { return strings.HasPrefix(name, prefix) }
		compared := slices.ContainsFunc(comparedPrefixes, hasPrefix) || slices.Contains(comparedNames, name)
		if compared && value != "" && !slices.Contains(differentByDesign, name) {
			values[name] = value
		}
	}
	files := map[string]string{"/etc/nccl.conf": "/etc/nccl.conf"}
	if named := sys.Getenv(env, "NCCL_CONF_FILE"); named != "" {
		files[named] = named
	} else if home := sys.Getenv(env, "HOME"); home != "" {
		files["~/.nccl.conf"] = filepath.Join(home, ".nccl.conf")
	}
	for name, file := range files {
		if text := readText(file); text != "" {
			values[name] = fmt.Sprintf("sha256:%.4x", sha256.Sum256([]byte(text)))
		}
	}
	return values
}

// readText returns a regular file's trimmed text, or "" if it cannot.
func readText(file string) string {
	if stat, err := os.Stat(file); err != nil || !stat.Mode().IsRegular() {
		return ""
	}
	text, _ := os.ReadFile(file)
	return strings.TrimSpace(string(text))
}
