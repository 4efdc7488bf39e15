package nccltune

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/clusterenv/sdk/detectors"
	"github.com/clusterenv/sdk/internal/launcher/process"
	"github.com/clusterenv/sdk/internal/sys"
)

// ErrNeedsNewProcess reports that a plan cannot do without a longer library path,
// which the loader reads only when a process starts.
var ErrNeedsNewProcess = errors.New("the library path takes effect only in a new process")

const libraryPath = "LD_LIBRARY_PATH"

// A Plan holds the settings for one machine. Later releases may add fields.
type Plan struct {
	// Provider is "modal", "aws", "gcp", "azure", "oci" or, for any other
	// machine, "generic".
	Provider string `json:"provider"`
	// Machine is the instance type, and GPU the model of the first GPU. Each
	// is empty where local files do not tell.
	Machine string `json:"machine"`
	GPU     string `json:"gpu"`
	// Profiles names the profiles that matched, the strongest first.
	Profiles []string `json:"profiles"`
	// Settings is in order of precedence. At most one setting of each name
	// is applied.
	Settings []Setting `json:"settings"`
	// NeedsNewProcess is true if only a process started with [Plan.Environ]
	// gets all of the plan, because a user's profile extends the library path.
	// Otherwise a running process gets it by setting the variables and opening
	// the libraries of Preload in order, under their base names, as Apply does.
	NeedsNewProcess bool     `json:"needs_new_process"`
	Preload         []string `json:"preload"`
	// Network is what NCCL will use between hosts.
	Network Network `json:"network"`
	// Mounts lists what a container needs from this machine.
	Mounts []Mount `json:"mounts"`
	// Warnings says what looks wrong, each with its remedy. The text is for
	// people; its wording may change.
	Warnings []string `json:"warnings"`
}

// A Setting is one environment variable that a profile advises.
type Setting struct {
	Name string `json:"name"`
	// Value is the advised value. For LD_LIBRARY_PATH and PATH it is the
	// whole list: the user's directories, then those that the plan adds.
	Value string `json:"value"`
	// Reason says what the setting is for, and Source who advises it.
	Reason string `json:"reason"`
	Source string `json:"source"`
	// Applied is true if Apply and Environ use the setting. Otherwise
	// PassedOver says why they do not.
	Applied    bool   `json:"applied"`
	PassedOver string `json:"passed_over,omitempty"`
	// NeedsLibraryPath marks a setting with which NCCL refuses to start unless
	// the process began with the plan's library path, or has opened Preload.
	NeedsLibraryPath bool `json:"needs_library_path,omitempty"`
}

// NewPlan returns the plan for this machine. It changes nothing and never
// waits for other ranks. It reads local files, runs the vendor's settings
// script if there is one, and on Modal looks up the container's own address.
//
// A machine that it does not recognise gets a plan with no settings. The error
// is for bad options; what is wrong with the machine becomes a warning.
func NewPlan(info detectors.ClusterInfo, opts ...Option) (Plan, error) {
	o, err := newOptions(opts)
	if err != nil {
		return Plan{}, fmt.Errorf("nccltune: %w", err)
	}
	return makePlan(newMachine(info, o)), nil
}

// Apply puts the plan into effect in this process. It opens the libraries of
// Preload, and sets each variable that has not been set since the plan was made.
//
// If the plan needs a new process, Apply leaves LD_LIBRARY_PATH alone and returns
// an error that wraps [ErrNeedsNewProcess]. It sets all else with which NCCL can
// still start.
func (p Plan) Apply() error {
	pathErr := p.loadLibraries()
	errs := []error{pathErr}
	for _, s := range p.Settings {
		value, changed := s.over(os.LookupEnv(s.Name))
		if !changed || pathErr != nil && (s.NeedsLibraryPath || s.Name == libraryPath) {
			continue
		}
		if err := os.Setenv(s.Name, value); err != nil {
			errs = append(errs, fmt.Errorf("nccltune: set %s: %w", s.Name, err))
		}
	}
	return errors.Join(errs...)
}

// loadLibraries makes up for the library path that this process did not start with.
func (p Plan) loadLibraries() error {
	i := slices.IndexFunc(p.Settings, func(s Setting) bool { return s.Applied && s.Name == libraryPath })
	if i < 0 {
		return nil
	}
	value, changed := p.Settings[i].over(os.LookupEnv(libraryPath))
	if !changed {
		return nil
	}
	remedy := fmt.Errorf("%w: start this program with `clusterenv exec --`, or with %s=%s", ErrNeedsNewProcess, libraryPath, value)
	if p.NeedsNewProcess {
		return fmt.Errorf("nccltune: %w", remedy)
	}
	for _, file := range p.Preload {
		if err := preload(file); err != nil {
			return fmt.Errorf("nccltune: %w, and %w", err, remedy)
		}
	}
	return nil
}

// Environ returns a copy of base, a list in the form of os.Environ, with the
// plan's variables added. What base sets stands; its LD_LIBRARY_PATH and PATH
// gain the plan's directories at the end.
func (p Plan) Environ(base []string) []string {
	have, replaced := process.Parse(base), map[string]bool{}
	var added []string
	for _, s := range p.Settings {
		old, set := have[s.Name]
		if value, changed := s.over(old, set); changed {
			added = append(added, s.Name+"="+value)
			have[s.Name], replaced[s.Name] = value, true
		}
	}
	return append(sys.EnvWithout(base, func(name string) bool { return replaced[name] }), added...)
}

// over returns what s makes of a variable whose present value is old.
func (s Setting) over(old string, set bool) (value string, changed bool) {
	switch {
	case !s.Applied:
		return old, false
	case isPathList(s.Name):
		value = extendPath(old, s.Value)
		return value, value != old
	case set:
		return old, false
	}
	return s.Value, true
}

// isPathList reports whether a plan adds to the variable in place of setting it.
func isPathList(name string) bool { return name == libraryPath || name == "PATH" }

// extendPath appends to list the directories of more that it lacks. It adds no
// empty entry, which would stand for the working directory.
func extendPath(list, more string) string {
	have := map[string]bool{}
	for _, dir := range splitPath(list) {
		have[strings.TrimRight(dir, "/")] = true
	}
	var dirs []string
	if list != "" {
		dirs = []string{list}
	}
	for _, dir := range splitPath(more) {
		if key := strings.TrimRight(dir, "/"); !have[key] {
			have[key], dirs = true, append(dirs, dir)
		}
	}
	return strings.Join(dirs, ":")
}

func splitPath(list string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return r == ':' })
}

func hasDir(dirs []string, dir string) bool {
	return slices.ContainsFunc(dirs, func(d string) bool {
		return strings.TrimRight(d, "/") == strings.TrimRight(dir, "/")
	})
}
