// Package envformat writes environment variables for a shell or another
// program to read back, so that no value can be taken for code.
package envformat

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"
)

// A Format is one way to write variables. A pointer to one is a pflag.Value.
type Format string

// The formats.
const (
	Sh     Format = "sh"     // any POSIX shell
	Fish   Format = "fish"   // the fish shell
	Dotenv Format = "dotenv" // a .env file, which a POSIX shell can read too
	Docker Format = "docker" // docker run --env-file, which knows no quoting
	JSON   Format = "json"   // one object
)

// Names lists the formats.
func Names() []string { return []string{"sh", "fish", "dotenv", "docker", "json"} }

// Set chooses a format by its name, or by that of a shell that reads it.
func (f *Format) Set(name string) error {
	name = strings.ToLower(name)
	if name == "bash" || name == "zsh" {
		name = string(Sh)
	}
	if !slices.Contains(Names(), name) {
		return fmt.Errorf("want one of %s", strings.Join(Names(), ", "))
	}
	*f = Format(name)
	return nil
}

func (f *Format) String() string { return string(*f) }

// Type names the value in a command's help.
func (f *Format) Type() string { return "FORMAT" }

var (
	validName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)
	bareValue = regexp.MustCompile(`^[A-Za-z0-9_.,:/@%+-]*$`)

	shEscaper     = strings.NewReplacer(`'`, `'\''`)
	fishEscaper   = strings.NewReplacer(`\`, `\\`, `'`, `\'`)
	dotenvEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`, `$`, `\$`, "`", "\\`")
)

// Encode writes vars, a list in the form of os.Environ, sorted by name. It
// fails rather than write something that would read back differently.
func (f Format) Encode(vars []string) ([]byte, error) {
	values := map[string]string{}
	for _, entry := range vars {
		name, value, _ := strings.Cut(entry, "=")
		if err := f.check(name, value); err != nil {
			return nil, err
		}
		values[name] = value
	}
	if f == JSON {
		text, err := json.Marshal(values)
		return append(text, '\n'), err
	}
	var text []byte
	for _, name := range slices.Sorted(maps.Keys(values)) {
		text = fmt.Appendln(text, f.line(name, values[name]))
	}
	return text, nil
}

func (f Format) check(name, value string) error {
	switch {
	case !validName.MatchString(name):
		return fmt.Errorf("%q cannot name a variable: want letters, digits and underscores", name)
	case strings.ContainsRune(value, 0):
		return fmt.Errorf("%s holds a NUL byte, which no variable can", name)
	case (f == JSON || f == Docker) && !utf8.ValidString(value):
		return fmt.Errorf("%s is not UTF-8, which the format %s needs; use sh", name, f)
	case f == Docker && strings.ContainsAny(value, "\r\n"):
		return fmt.Errorf("%s holds a line break, which the format %s cannot; use sh or json", name, f)
	}
	return nil
}

func (f Format) line(name, value string) string {
	switch {
	case f == Sh:
		return "export " + name + "='" + shEscaper.Replace(value) + "'"
	case f == Fish: // eval (...) joins lines with spaces, hence the semicolon
		return "set -gx " + name + " '" + fishEscaper.Replace(value) + "';"
	case f == Docker || bareValue.MatchString(value):
		return name + "=" + value
	case !strings.ContainsAny(value, `'\`): // readers disagree on escapes between single quotes
		return name + "='" + value + "'"
	}
	return name + `="` + dotenvEscaper.Replace(value) + `"`
}
