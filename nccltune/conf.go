package nccltune

import (
	"os/user"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/clusterenv/sdk/nccltune/internal/vocabulary"
)

const (
	confVar    = "NCCL_CONF_FILE"
	userConf   = ".nccl.conf"
	systemConf = "/etc/nccl.conf"

	maxConfValue = 1023 // NCCL drops the rest
)

// readOverrides returns what the environment and NCCL's own files set. As in
// NCCL, the first to set a variable wins, even with an empty value.
func (m *machine) readOverrides(fromUser []Setting) map[string]choice {
	chosen := map[string]choice{}
	for name, value := range m.env {
		chosen[name] = choice{value: value, origin: "the environment", by: environment}
	}
	for _, file := range m.userConfFiles(fromUser) {
		root, name := m.userFile(file)
		m.readConf(chosen, file, root.Read(name), userFile)
	}
	m.readConf(chosen, systemConf, m.Read(systemConf), systemFile)
	return chosen
}

// userConfFiles returns the files that NCCL may read ahead of the system's.
// Recent versions find the home directory in HOME, and older ones in the user
// database; a plan must override neither.
func (m *machine) userConfFiles(fromUser []Setting) []string {
	file, set := m.env[confVar]
	if i := slices.IndexFunc(fromUser, func(s Setting) bool { return s.Name == confVar }); i >= 0 && !set {
		file = fromUser[i].Value
	}
	if file != "" {
		return []string{file}
	}
	var files []string
	for _, home := range []string{m.env["HOME"], m.passwdHome()} {
		if home != "" {
			files = append(files, path.Join(home, userConf))
		}
	}
	return slices.Compact(files)
}

func passwdHome() string {
	if u, err := user.Current(); err == nil {
		return u.HomeDir
	}
	return ""
}

// shellHabits are what a shell would understand in a value, and NCCL does not.
var shellHabits = []struct {
	pattern *regexp.Regexp
	format  string // takes the variable's name
}{
	{regexp.MustCompile(`^["'“‘]`), "NCCL keeps the quotes in the value of %s; remove them"},
	{regexp.MustCompile(`(^|\s)#`), "NCCL takes the comment for part of the value of %s; put it on a line of its own"},
	{regexp.MustCompile(`^~|\$[A-Za-z_{(]`), "NCCL expands no ~ or $ in the value of %s; write it out in full"},
	{regexp.MustCompile(`[\s;]NCCL_\w+=`), "NCCL takes the rest of the line for the value of %s; give each variable a line"},
}

// readConf adds the settings of one file to chosen. It reads as NCCL does, and
// warns of lines that do not do what they seem to.
func (m *machine) readConf(chosen map[string]choice, file, text string, by author) {
	if strings.ContainsRune(text, 0) {
		m.warnf("%s has no effect, since NCCL cannot read UTF-16; save it as UTF-8", file)
		return
	}
	first := map[string]string{}
	for i, line := range strings.Split(text, "\n") {
		line, hadCR := strings.CutSuffix(line, "\r")
		name, value, ok := strings.Cut(line, "=")
		if strings.ContainsRune(line, '\r') {
			m.warnf("%s has carriage returns with no line feed, and NCCL reads on past them; save it with LF", file)
		}
		switch bare := strings.Trim(line, " \t\u00a0\ufeff"); {
		case bare == "" || bare[0] == '#':
			continue
		case !ok:
			m.warnf("%s:%d has no effect, since it has no \"=\"; write NAME=value, or begin a comment with #", file, i+1)
			continue
		case !vocabulary.ValidName(name):
			m.warnf("%s:%d has no effect, since NCCL takes %.100q for the name; write NAME=value, with no spaces, export or byte-order mark",
				file, i+1, name)
			continue
		}
		c := choice{value: value[:min(len(value), maxConfValue)], origin: file, by: by}
		for _, habit := range shellHabits {
			if !c.warned && habit.pattern.MatchString(value) {
				m.warnf("%s:%d: "+habit.format, file, i+1, name)
				c.warned = true
			}
		}
		switch earlier, repeated := first[name]; {
		case repeated && earlier != value:
			m.warnf("%s:%d has no effect, since NCCL takes the first line that sets %s; keep one", file, i+1, name)
			continue
		case len(value) > maxConfValue:
			m.warnf("%s:%d: NCCL reads only %d bytes of the value of %s; set it in the environment", file, i+1, maxConfValue, name)
		case hadCR && !vocabulary.IsInteger(name):
			m.warnf("%s has Windows line ends, and NCCL before 2.30 keeps the CR in each value; save it with LF", file)
		}
		first[name] = value
		// By the time NCCL reads its files, the loader has read its path.
		if _, set := chosen[name]; !set && name != libraryPath {
			chosen[name] = c
		}
	}
}
