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
	// depth counts the ancestors, from the parent up, that have the same
	// values. The next one, the origin, set them or passed them on.
	depth  int
	origin process.Ancestor // zero if ancestry ends first
	// setter says that origin is this launcher's daemon, and relayed that it
	// is another launcher's.
	setter, relayed bool
}

// nesting returns the launchers seen in env, the innermost first.
func nesting(env Env, all []launcher) []layer {
	var nest []layer
	for _, l := range all {
		if l.seenIn(env) {
			nest = append(nest, layer{launcher: l})
		}
	}
	if len(nest) == 0 {
		return nil
	}
	depth, open := 0, len(nest)
	for ancestor := range env.source().Lineage() {
		isDaemon := slices.ContainsFunc(all, func(l launcher) bool { return slices.Contains(l.programs, ancestor.Program) })
		for i := range nest {
			switch l := &nest[i]; {
			case l.depth < depth:
			case l.inheritedFrom(ancestor, env):
				l.depth++
			default:
				l.origin = ancestor
				l.setter = slices.Contains(l.programs, ancestor.Program)
				l.relayed = isDaemon && !l.setter
				open--
			}
		}
		if depth++; open == 0 {
			break
		}
	}
	slices.SortStableFunc(nest, func(a, b layer) int {
		return cmp.Or(cmp.Compare(a.depth, b.depth), compareBools(b.setter, a.setter))
	})
	return nest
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
	return !slices.ContainsFunc(l.marks, func(name string) bool {
		return strings.TrimSpace(ancestor.Variable(name)) != env.Get(name)
	})
}

// stale reports whether the variables belong to a job that did not start this process.
func (l layer) stale() bool {
	// Any daemon may have set generic variables, except that of a batch script.
	return l.transient && l.relayed && (!l.generic || isBatchScript(l.origin))
}

// innermost returns the claim of the first layer that is really present, or
// that of a world of one.
func innermost(ctx context.Context, env Env, nest []layer) *claim {
	for i, l := range nest {
		if l.stale() || l.name == plainName && plainDefers(ctx, env, nest[i+1:]) {
			continue
		}
		c, err := l.read(ctx, env)
		if errors.Is(err, ErrNotPresent) {
			continue
		}
		if err == nil {
			c = preferMarker(ctx, c, nest)
		}
		c.passOver(ctx, nest, &l, "")
		return c
	}
	c, _ := localLauncher().read(ctx, env)
	c.passOver(ctx, nest, nil, "")
	if len(nest) == 0 {
		c.warnOfLostVariables()
	}
	return c
}

// passOver notes the launchers that were seen and not used. The winner is nil
// if nesting did not choose it; why then gives the reason.
func (c *claim) passOver(ctx context.Context, nest []layer, winner *layer, why string) {
	for _, l := range nest {
		if l.generic || l.name == c.Launcher || winner != nil && l.name == winner.name {
			continue
		}
		other, err := l.read(ctx, c.env.WithOffline())
		if errors.Is(err, ErrNotPresent) {
			// A launcher that is absent may still have a hint, as Slurm does for a missing srun.
			if winner == nil && why == "" {
				c.Notes = append(c.Notes, slices.DeleteFunc(other.Notes, func(n Note) bool { return n.Kind == NoteSource })...)
			}
			continue
		}
		if other.Launcher == c.Launcher {
			continue
		}
		says := "its variables are incomplete or malformed"
		readable := other.Rank != Unknown && other.WorldSize != Unknown
		if readable {
			says = fmt.Sprintf("it says rank %d of %d", other.Rank, other.WorldSize)
		} else if other.onlineOnly {
			says = "only its server knows the rank, and was not asked"
		}
		agrees := other.Rank == c.Rank && other.WorldSize == c.WorldSize
		reason := why
		switch {
		case agrees && l.name == plainName:
			reason = c.Launcher + " says the same, and more"
		case why != "":
		case l.relayed:
			reason = l.origin.Program + " only passed its variables on"
		case winner == nil:
			reason = "it did not start this process"
		case winner.depth < l.depth || winner.setter:
			reason = c.Launcher + " runs inside it"
		default:
			reason = c.Launcher + " comes first in the fixed order"
			if readable && !agrees && winner.depth == l.depth {
				c.warnf(l.name, "%s says rank %d of %d and %s says rank %d of %d, and ancestry does not show which is inside; if %s is, set %s=%s",
					c.Launcher, c.Rank, c.WorldSize, l.name, other.Rank, other.WorldSize, l.name, process.LauncherVar, l.name)
			}
		}
		c.Notes = append(c.Notes, Note{Kind: NotePassedOver, Subject: l.name, Text: says + "; " + reason})
	}
}
