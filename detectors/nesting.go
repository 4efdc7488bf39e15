package detectors

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/clusterenv/sdk/internal/launcher/process"
)

// A layer is a launcher whose variables this process has.
type layer struct {
	launcher
	priority int // its index among the built-in launchers
	// depth counts the ancestors, from the parent up, that have the same
	// values. The next one, the origin, set them or passed them on.
	depth  int
	origin process.Ancestor // zero if ancestry ends first
	// setter says that origin is this launcher's daemon, and forwarded that it
	// is another launcher's.
	setter, forwarded bool
	// superseded says that the variables themselves show a later job.
	superseded bool
}

// nesting returns the launchers seen in env, the innermost first.
func nesting(env Env, all []launcher) []layer {
	var nest []layer
	for i, l := range all {
		if l.seenIn(env) {
			nest = append(nest, layer{launcher: l, priority: i})
		}
	}
	if len(nest) == 0 {
		return nil
	}
	depth, open := 0, len(nest)
	for ancestor := range env.source().Lineage() {
		for i := range nest {
			switch l := &nest[i]; {
			case l.depth < depth:
			case l.inheritedFrom(ancestor, env):
				l.depth++
			default:
				l.origin = ancestor
				l.setter = slices.Contains(l.programs, ancestor.Program)
				l.forwarded = ancestor.IsDaemon() && !l.setter
				open--
			}
		}
		if depth++; open == 0 {
			break
		}
	}
	sortNest(nest)
	return nest
}

func sortNest(nest []layer) {
	slices.SortFunc(nest, func(a, b layer) int {
		return cmp.Or(cmp.Compare(a.depth, b.depth), compareBools(b.setter, a.setter), cmp.Compare(a.priority, b.priority))
	})
}

func compareBools(a, b bool) int {
	switch {
	case a == b:
		return 0
	case b:
		return -1
	}
	return 1
}

func (l launcher) inheritedFrom(ancestor process.Ancestor, env Env) bool {
	return !slices.ContainsFunc(l.signature, func(name string) bool {
		return strings.TrimSpace(ancestor.Variable(name)) != env.Get(name)
	})
}

// stale reports whether the variables belong to a job that did not start this process.
func (l layer) stale() bool {
	// Any daemon may have set generic variables, except that of a batch script.
	return l.superseded || l.transient && l.forwarded && (!l.generic || isBatchScript(l.origin))
}

// innermost returns what the first layer that is really present says, or else
// a world of one.
func innermost(ctx context.Context, env Env, nest []layer, inherited inheritance) *detection {
	for i, l := range nest {
		view := inherited.viewFor(env, l.name, true)
		if l.stale() || !l.seenIn(view) || l.name == plainName && plainYields(ctx, view, nest, i) {
			continue
		}
		if d, err := l.read(ctx, view); !errors.Is(err, ErrNotPresent) {
			passOver(ctx, d, nest, &l, "")
			return d
		}
	}
	view := inherited.viewFor(env, "", false)
	d, err := nodeRankLauncher().read(ctx, view)
	if !errors.Is(err, ErrNotPresent) {
		passOver(ctx, d, nest, nil, "it gives this process no rank")
		return d
	}
	d, _ = localLauncher().read(ctx, view)
	passOver(ctx, d, nest, nil, "")
	checkAlone(d)
	return d
}

// passOver notes the launchers that were seen and not used. The winner is nil
// if nesting did not choose it; why then gives the reason.
func passOver(ctx context.Context, d *detection, nest []layer, winner *layer, why string) {
	for _, l := range nest {
		if l.generic || !l.seenIn(d.env) || l.name == d.Launcher || winner != nil && l.name == winner.name {
			continue
		}
		other, err := l.read(ctx, d.env.WithOffline())
		if errors.Is(err, ErrNotPresent) {
			// A launcher that is absent may still have a hint, as Slurm does for a missing srun.
			if winner == nil && why == "" {
				d.Notes = append(d.Notes, slices.DeleteFunc(other.Notes, func(n Note) bool { return n.Kind == NoteSource })...)
			}
			continue
		}
		if other.Launcher == d.Launcher {
			continue
		}
		says := "its variables are incomplete or malformed"
		readable := other.Rank != Unknown && other.WorldSize != Unknown
		if readable {
			says = fmt.Sprintf("it says rank %d of %d", other.Rank, other.WorldSize)
		} else if other.onlineOnly {
			says = "only its server knows the rank, and was not asked"
		}
		agrees := other.Rank == d.Rank && other.WorldSize == d.WorldSize
		reason := why
		switch {
		case agrees && l.name == plainName:
			reason = d.Launcher + " says the same, and more"
		case why != "":
		case l.superseded:
			reason = "it is an earlier job's"
		case l.forwarded:
			reason = l.origin.Program + " only passed its variables on"
		case winner == nil:
			reason = "it did not start this process"
		case winner.depth < l.depth || winner.setter:
			reason = d.Launcher + " runs inside it"
		default:
			reason = d.Launcher + " comes first in the fixed order"
			if readable && !agrees && winner.depth == l.depth {
				d.warnf(l.name, "%s says rank %d of %d and %s says rank %d of %d, and ancestry does not show which is inside; if %s is, set %s=%s",
					d.Launcher, d.Rank, d.WorldSize, l.name, other.Rank, other.WorldSize, l.name, process.LauncherVar, l.name)
			}
		}
		d.Notes = append(d.Notes, Note{Kind: NotePassedOver, Subject: l.name, Text: says + "; " + reason})
	}
}
