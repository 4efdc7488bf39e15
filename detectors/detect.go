package detectors

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/clusterenv/sdk/internal/launcher/process"
	"github.com/clusterenv/sdk/internal/settings"
)

const timeoutGrace = 2 * time.Second

// Detect asks the custom detectors in order, then the built-in ones from the
// innermost launcher outwards, and completes the first answer. It is the work
// behind clusterenv.DetectContext, which programs should call instead.
func Detect(ctx context.Context, env Env, custom ...Detector) (ClusterInfo, error) {
	if ctx.Err() != nil {
		return ClusterInfo{}, fmt.Errorf("detect: %w", context.Cause(ctx))
	}
	if slices.Contains(custom, nil) {
		return ClusterInfo{}, errors.New("detect: a custom detector is nil")
	}
	set, badSettings := settings.Load(env.source().Variable, env.source().Overrides)
	if badSettings != nil {
		env = env.WithOffline() // only to list the launcher's bad variables as well
	} else {
		// The grace lets a meeting that times out say who was missing.
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, set.Timeout+min(set.Timeout, timeoutGrace))
		defer cancel()
	}
	c, err := choose(ctx, env, custom)
	if err == nil {
		if err = c.complete(ctx, set); err != nil {
			err = fmt.Errorf("%s: %w", c.Launcher, err)
		}
	}
	if err = errors.Join(badSettings, err); err != nil {
		return ClusterInfo{}, fmt.Errorf("detect: %w", err)
	}
	c.report(ctx, set)
	return c.ClusterInfo, nil
}

// choose returns the claim of the launcher that started this process. The
// claim may hold errors.
func choose(ctx context.Context, env Env, custom []Detector) (*claim, error) {
	var own []launcher
	for _, d := range custom {
		own = append(own, adapt(d))
	}
	nest := nesting(env, launchers())
	if name := env.Get(process.LauncherVar); name != "" && !strings.EqualFold(name, "auto") {
		c, err := force(ctx, env, name, append(own, launchers()...))
		if err == nil {
			c.passOver(ctx, nest, nil, env.label(process.LauncherVar)+" names another")
		}
		return c, err
	}
	for _, l := range own {
		if c, err := l.read(ctx, env); !errors.Is(err, ErrNotPresent) {
			c.passOver(ctx, nest, nil, "a custom detector comes first")
			return c, nil
		}
	}
	return innermost(ctx, env, nest), nil
}

// force runs the detector that the user named.
func force(ctx context.Context, env Env, name string, all []launcher) (*claim, error) {
	var names []string
	for _, l := range all {
		if !strings.EqualFold(l.name, name) {
			if !slices.Contains(names, l.name) {
				names = append(names, l.name)
			}
			continue
		}
		if c, err := l.read(ctx, env); (len(l.marks) == 0 || l.generic || l.seenIn(env)) && !errors.Is(err, ErrNotPresent) {
			return c, nil
		}
	}
	setting := fmt.Sprintf("%s=%q", env.label(process.LauncherVar), name)
	i := slices.IndexFunc(all, func(l launcher) bool { return strings.EqualFold(l.name, name) })
	switch {
	case i < 0:
		return nil, fmt.Errorf("%s: want one of %s", setting, strings.Join(names, ", "))
	case len(all[i].marks) > 0:
		setting += " (which sets " + strings.Join(all[i].marks, ", ") + ")"
	}
	return nil, fmt.Errorf("%s: that launcher did not start this process; launch with it, or unset the variable", setting)
}

// report gives every known field a source, and logs the result.
func (c *claim) report(ctx context.Context, set settings.Settings) {
	for _, f := range []struct {
		name  string
		known bool
	}{
		{fieldJobID, c.JobID != ""}, {fieldRank, true}, {fieldWorldSize, true},
		{fieldLocalRank, c.LocalRank != Unknown}, {fieldLocalSize, c.LocalSize != Unknown},
		{fieldNodeRank, c.NodeRank != Unknown}, {fieldNumNodes, c.NumNodes != Unknown},
		{fieldCoordinator, c.CoordinatorAddr != ""}, {fieldPort, c.Port != 0},
	} {
		if f.known {
			c.source(c.sourceOf(f.name), f.name)
		} else {
			c.source("cannot be told offline", f.name)
		}
	}
	for _, note := range c.Notes {
		if note.Kind == NoteWarning {
			set.Log.WarnContext(ctx, note.Text, "about", note.Subject, "rank", c.Rank)
		}
	}
	set.Log.DebugContext(ctx, "detected", "launcher", c.Launcher, "job", c.JobID,
		"rank", c.Rank, "world_size", c.WorldSize, "coordinator", c.Coordinator())
}
