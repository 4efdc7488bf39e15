package detectors

import (
	"maps"
	"slices"
	"strings"

	"github.com/clusterenv/sdk/internal/launcher/marker"
)

// An inheritance is what an earlier process exported for its own job, as its
// marker lists it. A rank that submits or launches a job passes all that on.
type inheritance struct {
	names map[string]bool
	// stale says that the marker is not this job's, wherever it stands in the nest.
	stale bool
}

// inheritanceOf also corrects the nest, since the marker tells more than its ancestry does.
func inheritanceOf(env Env, nest []layer) inheritance {
	m, err := marker.Parse(env.Get(marker.Var))
	i := slices.IndexFunc(nest, func(l layer) bool { return l.name == runName })
	if err != nil || i < 0 {
		return inheritance{}
	}
	// `clusterenv exec` becomes its command, so its marker seems to come from the
	// launcher's daemon, just as one left by an earlier job would.
	l := &nest[i]
	if l.forwarded && m.Daemon == l.origin.ID() {
		l.forwarded, l.setter = false, true
	}
	l.superseded = m.OfAnotherJob(env.Get)
	h := inheritance{names: m.Inherited(env.Get), stale: l.stale()}
	sortNest(nest)
	return h
}

// viewFor returns env as the named launcher should read it, without what is
// another job's. inside says that the launcher is nested in the marker's job.
func (h inheritance) viewFor(env Env, name string, inside bool) Env {
	// torchrun sets all its variables anew, often to the same values. A program
	// that sets only RANK and WORLD_SIZE for its children relies on the rest.
	if name == torchrunName || name == runName || !h.stale && (!inside || name == plainName) {
		return env
	}
	view := *env.source()
	view.Hidden = h.names
	if name == plainName && (!h.names[rankVar] || !h.names[worldSizeVar]) {
		// Ranks that were set by hand since may have kept any of their variables.
		view.Hidden = maps.Clone(h.names)
		maps.DeleteFunc(view.Hidden, func(name string, _ bool) bool { return !strings.HasPrefix(name, "CLUSTERENV_") })
	}
	return Env(view.Handle())
}
