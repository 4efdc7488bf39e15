package nccltune

import "strings"

// dropUntrusted takes out of s the code that check refuses, with a warning: a
// directory from its list, or else the whole setting.
func (m *machine) dropUntrusted(s *Setting, check func(name string) error) {
	trusted := func(name string) bool {
		err := check(name)
		if err != nil {
			m.warnf("%s is left out of %s, since %v", name, s.Name, err)
		}
		return err == nil
	}
	if isPathList(s.Name) {
		present := splitPath(m.env[s.Name])
		s.Value = strings.Join(where(splitPath(s.Value), func(dir string) bool { return hasDir(present, dir) || trusted(dir) }), ":")
		return
	}
	for _, file := range librariesOf(*s) {
		if strings.Contains(file, "/") && !trusted(file) {
			s.PassedOver = "another user could replace that file"
		}
	}
}

// librariesOf returns the libraries that s has NCCL or the loader open.
func librariesOf(s Setting) []string {
	switch {
	case s.Name == "LD_PRELOAD":
		return strings.FieldsFunc(s.Value, func(r rune) bool { return r == ':' || r == ' ' })
	case strings.HasPrefix(s.Name, "NCCL_") && (strings.HasSuffix(s.Name, "_PLUGIN") || strings.HasSuffix(s.Name, "_LIB")):
		return strings.Split(s.Value, ",")
	}
	return nil
}

// dropUntrustedOwn is dropUntrusted for the user's profiles, which may name one directory many times.
func (m *machine) dropUntrustedOwn(settings []Setting) {
	if m.unseen() {
		return
	}
	checked := map[string]error{}
	for i := range settings {
		m.dropUntrusted(&settings[i], func(name string) error {
			if _, done := checked[name]; !done {
				root, file := m.userFile(name)
				checked[name] = root.CheckOwn(file)
			}
			return checked[name]
		})
	}
}
