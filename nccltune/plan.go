package nccltune

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/clusterenv/sdk/detectors"
)

// ErrNeedsNewProcess reports that a plan extends the library path, which the
// loader reads only when a process starts.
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
	// NeedsNewProcess is true if the plan extends LD_LIBRARY_PATH, so that
	// only a process started with [Plan.Environ] gets all of it.
	NeedsNewProcess bool `json:"needs_new_process"`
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

// Apply sets the plan's variables in this process, except for any that has
// been set since the plan was made.
//
// It cannot change the library path of a running process. If the plan needs
// that, Apply leaves LD_LIBRARY_PATH alone and returns an error that wraps
// [ErrNeedsNewProcess]. It sets the rest, except for a vendor's NCCL_NET: NCCL
// would refuse to start without that network's plugin.
func (p Plan) Apply() error {
	lacksPlugin := slices.ContainsFunc(p.Settings, func(s Setting) bool {
		_, changed := s.over(os.LookupEnv(s.Name))
		return changed && s.Name == libraryPath
	})
	var errs []error
	for _, s := range p.Settings {
		value, changed := s.over(os.LookupEnv(s.Name))
		switch {
		case !changed, lacksPlugin && s.demandsPlugin():
		case s.Name == libraryPath:
			errs = append(errs, fmt.Errorf("nccltune: %w: start this program with `clusterenv exec --`, or with %s=%s",
				ErrNeedsNewProcess, s.Name, value))
		default:
			if err := os.Setenv(s.Name, value); err != nil {
				errs = append(errs, fmt.Errorf("nccltune: set %s: %w", s.Name, err))
			}
		}
	}
	return errors.Join(errs...)
}

// Environ returns a copy of base, a list in the form of os.Environ, with the
// plan's variables added. What base sets stands; its LD_LIBRARY_PATH and PATH
// gain the plan's directories at the end.
func (p Plan) Environ(base []string) []string {
	env := slices.Clone(base)
	have := parseEnviron(base)
	for _, s := range p.Settings {
		old, set := have[s.Name]
		if value, changed := s.over(old, set); changed {
			env = slices.DeleteFunc(env, func(entry string) bool { return strings.HasPrefix(entry, s.Name+"=") })
			env = append(env, s.Name+"="+value)
			have[s.Name] = value
		}
	}
	return env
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

// demandsPlugin reports whether s is a vendor's choice of network, which forbids
// NCCL to fall back to another.
func (s Setting) demandsPlugin() bool { return s.Name == "NCCL_NET" && !isUsers(s.Source) }

// isPathList reports whether a plan adds to the variable in place of setting it.
func isPathList(name string) bool { return name == libraryPath || name == "PATH" }

// extendPath appends to list the directories of more that it lacks. It adds no
// empty entry, which would stand for the working directory.
func extendPath(list, more string) string {
	for _, dir := range splitPath(more) {
		if hasDir(splitPath(list), dir) {
			continue
		}
		if list != "" {
			list += ":"
		}
		list += dir
	}
	return list
}

func splitPath(list string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return r == ':' })
}

func hasDir(dirs []string, dir string) bool {
	return slices.ContainsFunc(dirs, func(d string) bool {
		return strings.TrimRight(d, "/") == strings.TrimRight(dir, "/")
	})
}

// parseEnviron lets the last of two entries win, as os/exec does.
func parseEnviron(environ []string) map[string]string {
	env := make(map[string]string, len(environ))
	for _, entry := range environ {
		if name, value, ok := strings.Cut(entry, "="); ok {
			env[name] = value
		}
	}
	return env
}
