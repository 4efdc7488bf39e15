package nccltune

import (
	"fmt"
	"slices"
	"strings"
)

// An author is the kind of party that set a variable.
type author int

const (
	nobody      author = iota
	environment        // of the process
	systemFile         // /etc/nccl.conf
	userFile           // the user's own file for NCCL
	userProfile
	vendor // a vendor's script or file, or a built-in profile
)

// A choice is the value that NCCL will see for a variable.
type choice struct {
	value  string
	origin string // where it was set, for messages
	by     author
	warned bool // its line in a file has a warning already
}

// A settlement decides between those who set or advise a variable. The first to
// do so wins, so advice must come in order of precedence.
type settlement struct {
	chosen          map[string]choice
	settings        []Setting
	advised         map[[2]string]author // by name and value
	userExtendsPath bool
}

func (s *settlement) value(name string) string { return s.chosen[name].value }

// settle adds advice to the settings, applied or passed over. Advice that only
// repeats stronger advice is dropped.
func (s *settlement) settle(by author, advice []Setting) {
	lists := map[string][]Setting{}
	for _, a := range advice {
		if isPathList(a.Name) && a.PassedOver == "" {
			lists[a.Name] = append(lists[a.Name], a)
		}
	}
	for _, a := range advice {
		key := [2]string{a.Name, a.Value}
		old, set := s.chosen[a.Name]
		switch {
		case isPathList(a.Name) && a.PassedOver == "":
			s.extend(by, lists[a.Name])
			delete(lists, a.Name)
			continue
		case s.advised[key] != nobody:
			continue
		case set && a.Value == old.value:
			a.PassedOver = old.origin + " has it already"
		case set && !isPathList(a.Name):
			a.PassedOver = old.origin + " sets it"
			// A user's profile may name any variable, a token too.
			if (strings.HasPrefix(a.Name, "NCCL_") || strings.HasPrefix(a.Name, "FI_")) && len(old.value) <= maxLabel {
				a.PassedOver += fmt.Sprintf(" to %q", old.value)
			}
		case a.PassedOver == "":
			a.Applied = true
			s.chosen[a.Name] = choice{value: a.Value, origin: a.Source, by: by}
		}
		s.advised[key] = by
		s.settings = append(s.settings, a)
	}
}

// extend adds the directories of all of advice, which is for one variable, to the
// one setting that holds the whole list.
func (s *settlement) extend(by author, advice []Setting) {
	var dirs, reasons, sources []string
	for _, a := range advice {
		dirs, reasons, sources = append(dirs, a.Value), append(reasons, a.Reason), append(sources, a.Source)
	}
	more := strings.Join(dirs, ":")
	if len(splitPath(more)) == 0 {
		return
	}
	name := advice[0].Name
	old := s.chosen[name]
	list := Setting{
		Name: name, Value: extendPath(old.value, more), Applied: true,
		Reason: strings.Join(slices.Compact(reasons), "; "), Source: strings.Join(slices.Compact(sources), "; "),
	}
	switch i := s.applied(name); {
	case list.Value == old.value && i >= 0:
		return
	case list.Value == old.value:
		list.Applied, list.PassedOver = false, old.origin+" has it already"
		s.settings = append(s.settings, list)
		return
	case i >= 0:
		list.Reason, list.Source = s.settings[i].Reason+"; "+list.Reason, s.settings[i].Source+"; "+list.Source
		s.settings[i] = list
	default:
		s.settings = append(s.settings, list)
	}
	s.chosen[name] = choice{value: list.Value, origin: list.Source, by: by}
	s.userExtendsPath = s.userExtendsPath || by == userProfile && name == libraryPath
}

// applied returns the index of the applied setting of a name, or -1.
func (s *settlement) applied(name string) int {
	return slices.IndexFunc(s.settings, func(t Setting) bool { return t.Applied && t.Name == name })
}

// withdraw passes over a setting that was applied.
func (s *settlement) withdraw(name, why string) {
	t := &s.settings[s.applied(name)]
	t.Applied, t.PassedOver = false, why
	delete(s.chosen, name)
}

// replace applies a vendor's setting, in place of any of the same name.
func (s *settlement) replace(t Setting) {
	t.Applied = true
	if i := s.applied(t.Name); i >= 0 {
		s.settings[i] = t
	} else {
		s.settings = append(s.settings, t)
	}
	s.chosen[t.Name] = choice{value: t.Value, origin: t.Source, by: vendor}
}
