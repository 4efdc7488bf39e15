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
		// The grace lets an exchange that times out say who was missing.
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, set.Timeout+min(set.Timeout, timeoutGrace))
		defer cancel()
	}
	d, err := choose(ctx, env, custom)
	if err == nil {
		if d.env.source().Hidden[settings.RendezvousVar] {
			set, _ = settings.Load(d.env.source().Variable, d.env.source().Overrides) // it only has less to refuse
		}
		if err = complete(ctx, d, set); err != nil {
			err = fmt.Errorf("%s: %w", d.Launcher, err)
		}
	}
	if err = errors.Join(badSettings, err); err != nil {
		return ClusterInfo{}, fmt.Errorf("detect: %w", err)
	}
	report(ctx, d, set)
	return d.ClusterInfo, nil
}

// choose returns what the launcher that started this process says. That may hold errors.
func choose(ctx context.Context, env Env, custom []Detector) (*detection, error) {
	var own []launcher
	for _, detector := range custom {
		own = append(own, adapt(detector))
	}
	nest := nesting(env, launchers())
	inherited := inheritanceOf(env, nest)
	if name := env.Get(process.LauncherVar); name != "" && !strings.EqualFold(name, "auto") {
		d, err := force(ctx, inherited.viewFor(env, strings.ToLower(name), false), name, append(own, launchers()...))
		if err == nil {
			passOver(ctx, d, nest, nil, env.label(process.LauncherVar)+" names another")
		}
		return d, err
	}
	for _, l := range own {
		if d, err := l.read(ctx, inherited.viewFor(env, l.name, false)); !errors.Is(err, ErrNotPresent) {
			passOver(ctx, d, nest, nil, "a custom detector comes first")
			return d, nil
		}
	}
	return innermost(ctx, env, nest, inherited), nil
}

// force runs the detector that the user named.
func force(ctx context.Context, env Env, name string, all []launcher) (*detection, error) {
	var names []string
	for _, l := range all {
		if !strings.EqualFold(l.name, name) {
			if !slices.Contains(names, l.name) {
				names = append(names, l.name)
			}
			continue
		}
		if d, err := l.read(ctx, env); (len(l.signature) == 0 || l.generic || l.seenIn(env)) && !errors.Is(err, ErrNotPresent) {
			return d, nil
		}
	}
	setting := fmt.Sprintf("%s=%q", env.label(process.LauncherVar), name)
	i := slices.IndexFunc(all, func(l launcher) bool { return strings.EqualFold(l.name, name) })
	switch {
	case i < 0:
		return nil, fmt.Errorf("%s: want one of %s", setting, strings.Join(names, ", "))
	case len(all[i].signature) > 0:
		setting += " (which sets " + strings.Join(all[i].signature, ", ") + ")"
	}
	return nil, fmt.Errorf("%s: that launcher did not start this process; launch with it, or unset the variable", setting)
}

// report gives every known field a source, and logs the result.
func report(ctx context.Context, d *detection, set settings.Settings) {
	for _, f := range []struct {
		name  string
		known bool
	}{
		{fieldJobID, d.JobID != ""}, {fieldRank, true}, {fieldWorldSize, true},
		{fieldLocalRank, d.LocalRank != Unknown}, {fieldLocalSize, d.LocalSize != Unknown},
		{fieldNodeRank, d.NodeRank != Unknown}, {fieldNumNodes, d.NumNodes != Unknown},
		{fieldCoordinator, d.CoordinatorAddr != ""}, {fieldPort, d.Port != 0},
	} {
		if f.known {
			d.source(d.sourceOf(f.name), f.name)
		} else {
			d.source("cannot be told offline", f.name)
		}
	}
	for _, note := range d.Notes {
		if note.Kind == NoteWarning {
			set.Log.WarnContext(ctx, note.Text, "about", note.Subject, "rank", d.Rank)
		}
	}
	set.Log.DebugContext(ctx, "detected", "launcher", d.Launcher, "job", d.JobID,
		"rank", d.Rank, "world_size", d.WorldSize, "coordinator", d.Coordinator())
}
