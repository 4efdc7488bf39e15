package nccltune

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/clusterenv/sdk/nccltune/internal/vocabulary"
)

// A Profile is a user's own settings for some machines; see [WithProfiles].
// Later releases may add fields, so build one with field names.
type Profile struct {
	// Name, Reason and Source are shown in the plan. All are optional.
	Name, Reason, Source string

	// Providers, Machines and GPUs choose the machines by the fields of
	// [Plan]. Each list that is not empty must have an entry that matches.
	//
	// Letter case does not count. An entry of Machines or GPUs matches whole
	// words anywhere in the name, and * stands for any text: "H100" matches
	// "NVIDIA H100 80GB HBM3", and "p5" matches "p5.48xlarge" but, unlike
	// "p5*", not "p5en.48xlarge".
	Providers, Machines, GPUs []string

	// Settings holds variables by name. The directories of LD_LIBRARY_PATH
	// and PATH are added to the environment's.
	Settings map[string]string
}

// name returns what to call the profile, which has index i among the user's.
func (p Profile) name(i int) string { return cmp.Or(p.Name, "user-"+strconv.Itoa(i+1)) }

func (p Profile) validate() error {
	var errs []error
	for _, provider := range p.Providers {
		errs = append(errs, vocabulary.CheckProvider(provider))
	}
	for _, name := range slices.Sorted(maps.Keys(p.Settings)) {
		errs = append(errs, vocabulary.CheckSetting(name, p.Settings[name]))
	}
	return errors.Join(errs...)
}

func (p Profile) matches(plan Plan) bool {
	return matchesAny(p.Providers, plan.Provider) && matchesAny(p.Machines, plan.Machine) && matchesAny(p.GPUs, plan.GPU)
}

func matchesAny(patterns []string, name string) bool {
	return len(patterns) == 0 || slices.ContainsFunc(patterns, func(p string) bool { return matchWords(p, name) })
}

// matchWords reports whether pattern, in which * stands for any text, matches
// whole words of name.
func matchWords(pattern, name string) bool {
	parts, name := strings.Split(strings.ToLower(strings.TrimSpace(pattern)), "*"), strings.ToLower(name)
	inWord := func(i int) bool {
		return 0 <= i && i < len(name) && ('a' <= name[i] && name[i] <= 'z' || '0' <= name[i] && name[i] <= '9')
	}
	// find returns where part ends, at its first place from start that fits, or -1.
	find := func(part string, start int, first, last bool) int {
		for i := start; i+len(part) <= len(name); i++ {
			if strings.HasPrefix(name[i:], part) && (!first || !inWord(i-1)) && (!last || !inWord(i+len(part))) {
				return i + len(part)
			}
		}
		return -1
	}
	end := 0
	for i, part := range parts {
		if end = find(part, end, i == 0, i == len(parts)-1); end < 0 {
			return false
		}
	}
	return name != ""
}

// maxLabel bounds the text that a plan repeats for each setting.
const maxLabel = 500

func label(text string) string {
	if len(text) <= maxLabel {
		return text
	}
	return strings.ToValidUTF8(text[:maxLabel], "") + "..."
}

// settings returns the profile's settings in order of name.
func (p Profile) settings(i int) []Setting {
	source, reason := "profile "+label(p.name(i)), label(cmp.Or(p.Reason, "your profile sets it"))
	if p.Source != "" {
		source += " in " + label(p.Source)
	}
	var settings []Setting
	for _, name := range slices.Sorted(maps.Keys(p.Settings)) {
		settings = append(settings, Setting{Name: name, Value: p.Settings[name], Reason: reason, Source: source})
	}
	return settings
}
