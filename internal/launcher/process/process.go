// Package process holds what detection may know about a process: its
// variables, its host, its ancestors, and the caller's options.
package process

import (
	"os"
	"strings"

	"github.com/clusterenv/sdk/internal/settings"
)

// The variables that only detection reads. Package settings has those that it
// shares with the engine.
const (
	LauncherVar    = "CLUSTERENV_LAUNCHER"
	CoordinatorVar = "CLUSTERENV_COORDINATOR"
	JobIDVar       = "CLUSTERENV_JOB_ID"
	NumNodesVar    = "CLUSTERENV_NUM_NODES"
)

// Source is where detection reads from. The zero Source is this process.
type Source struct {
	Vars      map[string]string // if not nil, replaces the process's variables
	Hostname  string            // if not empty, replaces the machine's name
	Hidden    map[string]bool   // variables that count as unset
	Offline   bool
	Overrides settings.Overrides
	// Ancestors stands in for the process's own when Vars is not nil.
	Ancestors []Ancestor
}

// Parse indexes entries of the form "NAME=value". The last entry for a name wins.
func Parse(entries []string) map[string]string {
	vars := make(map[string]string, len(entries))
	for _, entry := range entries {
		if name, value, ok := strings.Cut(entry, "="); ok {
			vars[name] = value
		}
	}
	return vars
}

// Live reports whether the variables are this process's own, so that the
// descriptors and servers that they name are there to be used.
func (s *Source) Live() bool { return s.Vars == nil }

// Variable returns a variable as it was exported, whatever the options say.
func (s *Source) Variable(name string) (string, bool) {
	if s.Hidden[name] {
		return "", false
	}
	if s.Live() {
		return os.LookupEnv(name)
	}
	value, ok := s.Vars[name]
	return value, ok
}

// Handle hides a Source. The public type detectors.Env is defined by it, which
// lets this module convert between the two while users see no field.
type Handle struct{ source *Source }

// Handle wraps s.
func (s *Source) Handle() Handle { return Handle{s} }

// Source unwraps h. The zero Handle has no variables and is offline.
func (h Handle) Source() *Source {
	if h.source == nil {
		return &Source{Vars: map[string]string{}, Offline: true}
	}
	return h.source
}
