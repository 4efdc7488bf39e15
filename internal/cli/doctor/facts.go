package doctor

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"net/netip"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/clusterenv/sdk/detectors"
	"github.com/clusterenv/sdk/internal/cli/doctor/node"
	"github.com/clusterenv/sdk/internal/cli/secrets"
	"github.com/clusterenv/sdk/internal/settings"
	"github.com/clusterenv/sdk/internal/sys"
	"github.com/clusterenv/sdk/nccltune"
)

// facts is what one rank says of itself.
type facts struct {
	Rank      int
	Host      string
	Node      int
	Interface Interface
	Limits    Limits
	CPUs      cpuShare
	Hardware  node.Result
	NCCL      string     // the network that it will pick
	Gloo      string     // the interface that it will pick
	Listeners []listener // where those two will listen
	Versions  map[string]string
	Settings  map[string]string
	Findings  []Finding // without their ranks
	// CannotJoin says that the engine would refuse this rank's settings.
	CannotJoin bool
}

// collectInTime is collect for a host on which even a read may hang, as of a home directory.
func (e *examiner) collectInTime(ctx context.Context, planErr, interfaceErr error) facts {
	f, err := before(ctx, e.factsBy().Add(e.margin), func(ctx context.Context) (facts, error) {
		return e.collect(ctx, planErr, interfaceErr), nil
	})
	if err != nil {
		f = facts{
			Rank: e.info.Rank, Host: hostName(e.Environ, e.info.Launcher), Node: e.info.NodeRank,
			Limits: Limits{OpenFiles: node.Unlimited}, CPUs: readCPUShare(), Versions: map[string]string{},
		}
		f.Hardware.Problems = []node.Problem{{Problem: newProblem(Error,
			"look for a hung mount with dmesg, or raise --time-limit", "the host's files could not be read in time")}}
	}
	return f
}

// collect returns this rank's facts, with no secret in them.
func (e *examiner) collect(ctx context.Context, planErr, interfaceErr error) facts {
	ctx, cancel := context.WithDeadline(ctx, e.factsBy())
	defer cancel()
	env := e.plan.Environ(e.Environ)
	f := facts{
		Rank: e.info.Rank, Host: hostName(e.Environ, e.info.Launcher), Node: e.info.NodeRank,
		Limits: readLimits(e.Root), CPUs: readCPUShare(), Versions: e.readVersions(), Settings: readSettings(env),
	}
	hardware := make(chan node.Result, 1)
	go func() {
		if e.info.LocalRank > 0 {
			hardware <- node.CheckGPUs(ctx)
		} else {
			hardware <- node.Check(ctx, e.Root)
		}
	}()
	for _, note := range e.info.Notes {
		if note.Kind == detectors.NoteWarning {
			f.report(sectionJob, newProblem(Warning, "`clusterenv detect` shows where each value comes from", "%s", note.Text))
		}
	}
	if interfaceErr != nil && e.info.NumNodes != 1 {
		f.CannotJoin = true
		f.report(sectionNetwork, newProblem(Error, "name an interface that every host has, or unset it", "%v", interfaceErr))
	}
	if planErr != nil {
		f.report(sectionTuning, newProblem(Error, "mend that, and try it with `clusterenv tune`", "no tuning plan: %v", planErr))
	}
	for _, warning := range e.plan.Warnings {
		f.report(sectionTuning, newProblem(Warning, "`clusterenv tune` on that host shows the whole plan", "%s", warning))
	}
	f.checkNCCL(e.info, e.plan.Network, env)
	f.checkGloo(ctx, e.info, env)
	f.Hardware = <-hardware
	f.hideSecrets(e.plan, e.Environ)
	return f
}

// factsAt returns the facts of this rank, which the others reach at addr.
func (e *examiner) factsAt(addr netip.Addr) facts {
	f := e.facts()
	f.Interface = interfaceWith(addr, e.Root)
	return f
}

func (f *facts) report(section string, p Problem) {
	f.Findings = append(f.Findings, Finding{Section: section, Problem: p})
}

func (f *facts) hideSecrets(plan nccltune.Plan, env []string) {
	redactor := secrets.NewRedactor(plan, env)
	f.NCCL, f.Gloo = redactor.Text(f.NCCL), redactor.Text(f.Gloo)
	for name, value := range f.Settings {
		f.Settings[name] = redactor.Value(name, value)
	}
	for i := range f.Findings {
		p := &f.Findings[i]
		p.Text, p.Remedy = redactor.Text(p.Text), redactor.Text(p.Remedy)
	}
}

func (e *examiner) readVersions() map[string]string {
	module := func(name string) string { return node.ReadText(e.Root, "sys/module", name, "version") }
	versions := map[string]string{
		"clusterenv":    e.Version,
		"Go":            runtime.Version(),
		"platform":      runtime.GOOS + "/" + runtime.GOARCH,
		"kernel":        kernelRelease(),
		"NVIDIA driver": module("nvidia"),
		"OFED":          module("mlx5_core"),
		"EFA driver":    module("efa"),
		"machine":       e.plan.Machine,
		"GPU":           e.plan.GPU,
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
		if text := node.ReadText(file); text != "" {
			values[name] = fmt.Sprintf("sha256:%.4x", sha256.Sum256([]byte(text)))
		}
	}
	return values
}
