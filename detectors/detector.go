package detectors

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"

	"github.com/clusterenv/sdk/internal/launcher/process"
)

// ErrNotPresent is how a [Detector] says that its launcher did not start this process.
var ErrNotPresent = errors.New("launcher not present")

// A Detector recognises one launcher. The interface will never gain a method.
type Detector interface {
	// Name becomes ClusterInfo.Launcher, and selects the detector in CLUSTERENV_LAUNCHER.
	Name() string

	// Detect returns ErrNotPresent if the launcher is absent. Any other error
	// ends detection, so it should name the cause and the remedy.
	//
	// Rank and WorldSize are required, and CoordinatorAddr too unless the job
	// has one node or the user names it. Other fields may be left zero: JobID
	// and Port are then derived, and if LocalSize or NumNodes is zero the
	// ranks exchange at the coordinator to learn their layout.
	Detect(ctx context.Context, env Env) (ClusterInfo, error)
}

// Env is a detector's view of the process. The zero Env has no variables and
// is offline.
type Env process.Handle

// NewEnv returns an Env that holds only the given variables, each of the form
// "NAME=value". It is for testing a Detector.
func NewEnv(vars ...string) Env {
	return Env((&process.Source{Vars: process.Parse(vars)}).Handle())
}

// WithHostname returns a copy of e on a host of that name.
func (e Env) WithHostname(name string) Env {
	s := *e.source()
	s.Hostname = name
	return Env(s.Handle())
}

// WithOffline returns a copy of e that is offline.
func (e Env) WithOffline() Env {
	s := *e.source()
	s.Offline = true
	return Env(s.Handle())
}

// Lookup returns a variable without the white space around it. An empty
// variable counts as unset, and an option replaces its CLUSTERENV_ variable.
func (e Env) Lookup(name string) (value string, ok bool) {
	value = strings.TrimSpace(e.raw(name))
	return value, value != ""
}

// Get is like Lookup, and returns "" for a variable that is unset.
func (e Env) Get(name string) string {
	value, _ := e.Lookup(name)
	return value
}

// Hostname returns this host's name, which other hosts may share or fail to resolve.
func (e Env) Hostname() string {
	if name := e.source().Hostname; name != "" {
		return name
	}
	if name, err := os.Hostname(); err == nil && name != "" {
		return name
	}
	return "localhost"
}

// Offline reports whether the detector must talk to nobody. It then returns
// Unknown, or "", for what the variables and local files cannot tell.
func (e Env) Offline() bool { return e.source().Offline }

func (e Env) source() *process.Source { return process.Handle(e).Source() }

func (e Env) has(name string) bool { return e.Get(name) != "" }

// firstSet returns the first of names that is set, or "".
func (e Env) firstSet(names ...string) string {
	if i := slices.IndexFunc(names, e.has); i >= 0 {
		return names[i]
	}
	return ""
}

func (e Env) raw(name string) string {
	s := e.source()
	value, ok := s.Overrides.Vars[name]
	if !ok {
		value, _ = s.Variable(name)
	}
	return value
}

// label names a variable in a message, or the option that replaced it.
func (e Env) label(name string) string {
	if _, ok := e.source().Overrides.Vars[name]; ok {
		return "the option for " + name
	}
	return name
}
