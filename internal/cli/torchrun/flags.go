package torchrun

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// ErrHelp is what Parse returns for -h and --help.
var ErrHelp = errors.New("help was asked for")

// A flag is one of torchrun's. Its variable is PET_ and its name in upper case.
type flag struct {
	name, short string
	argument    string // "" for a switch
	preset      string
	noVariable  bool
}

var flags = []flag{
	{name: "nnodes", argument: "N", preset: "1:1"},
	{name: "nproc-per-node", argument: "N|gpu|cpu|auto", preset: "1"},
	{name: "standalone"},
	{name: "rdzv-backend", argument: "static|c10d", preset: "static"},
	{name: "rdzv-endpoint", argument: "HOST[:PORT]"},
	{name: "rdzv-id", argument: "ID", preset: "none"},
	{name: "rdzv-conf", argument: "KEY=VALUE,..."},
	{name: "node-rank", argument: "INDEX", preset: "0"},
	{name: "master-addr", argument: "HOST", preset: "127.0.0.1"},
	{name: "master-port", argument: "PORT", preset: "29500"},
	{name: "local-addr", argument: "HOST"},
	{name: "max-restarts", argument: "N", preset: "0"},
	{name: "monitor-interval", argument: "SECONDS", preset: "0.1"},
	{name: "shutdown-timeout", argument: "SECONDS"},
	{name: "signals-to-handle", argument: "NAME,...", preset: "SIGTERM,SIGINT,SIGHUP,SIGQUIT"},
	{name: "start-method", argument: "spawn|fork|forkserver", preset: "spawn"},
	{name: "event-log-handler", argument: "null", preset: "null"},
	{name: "role", argument: "NAME", preset: "default"},
	{name: "module", short: "m"},
	{name: "no-python"},
	{name: "run-path"},
	{name: "log-dir", argument: "DIR"},
	{name: "redirects", short: "r", argument: "STREAMS", preset: "0"},
	{name: "tee", short: "t", argument: "STREAMS", preset: "0"},
	{name: "local-ranks-filter", argument: "RANK,..."},
	{name: "duplicate-stdout-filters", argument: "TEXT,..."},
	{name: "duplicate-stderr-filters", argument: "TEXT,..."},
	{name: "logs-specs", argument: "default", preset: "default", noVariable: true},
	{name: "numa-binding", argument: "node", noVariable: true},
	{name: "virtual-local-rank"},
	{name: "no-tune", noVariable: true},
	{name: "help", short: "h", noVariable: true},
}

// Usage lists the flags.
func Usage() string {
	lines := []string{"torchrun's flags:"}
	for _, f := range flags {
		if f.name == "no-tune" || f.name == "help" {
			continue
		}
		line := strings.TrimSpace("--" + f.name + " " + f.argument)
		if f.short != "" {
			line = "-" + f.short + ", " + line
		}
		lines = append(lines, "  "+line)
	}
	return strings.Join(lines, "\n")
}

// A value is a flag's text, and where it came from. A switch's is a number.
type value struct{ text, source string }

// values holds each flag's value by name, and the faults found in them.
type values struct {
	byName map[string]value
	errs   []error
}

// scan reads a command line as Python's argparse does, and returns what follows the flags.
func scan(args []string, lookupEnv func(string) (string, bool)) (v *values, rest []string, err error) {
	v = &values{byName: map[string]value{}}
	for _, f := range flags {
		v.byName[f.name] = value{f.preset, "--" + f.name}
		variable := "PET_" + strings.ToUpper(strings.ReplaceAll(f.name, "-", "_"))
		if text, set := lookupEnv(variable); set && !f.noVariable {
			v.byName[f.name] = value{text, variable}
		}
	}
	for len(args) > 0 && strings.HasPrefix(args[0], "-") && args[0] != "-" {
		word := args[0]
		if args = args[1:]; word == "--" {
			return v, args, nil
		}
		f, text, attached, err := find(word)
		switch {
		case err != nil:
			return nil, nil, err
		case f.name == "help":
			return nil, nil, ErrHelp
		case f.argument == "" && attached:
			return nil, nil, fmt.Errorf("--%s takes no value", f.name)
		case f.argument == "":
			text = "1"
		case !attached && (len(args) == 0 || strings.HasPrefix(args[0], "--")):
			return nil, nil, fmt.Errorf("--%s needs a value, %s", f.name, f.argument)
		case !attached:
			text, args = args[0], args[1:]
		}
		v.byName[f.name] = value{text, "--" + f.name}
	}
	if len(args) > 1 && args[1] == "--" {
		args = slices.Delete(slices.Clone(args), 1, 2)
	}
	return v, args, nil
}

// find returns the flag that a word names, in either spelling or by any prefix that
// is unambiguous, and the value that is attached to it.
func find(word string) (_ flag, text string, attached bool, err error) {
	long, isLong := strings.CutPrefix(word, "--")
	long, text, attached = strings.Cut(long, "=")
	long = strings.ReplaceAll(long, "_", "-")
	var matches []flag
	var names []string
	for _, f := range flags {
		switch {
		case !isLong && f.short == word[1:2]:
			return f, strings.TrimPrefix(word[2:], "="), len(word) > 2, nil
		case isLong && f.name == long:
			return f, text, attached, nil
		case isLong && strings.HasPrefix(f.name, long):
			matches, names = append(matches, f), append(names, "--"+f.name)
		}
	}
	switch len(matches) {
	case 0:
		return flag{}, "", false, fmt.Errorf("torchrun has no flag %q", word)
	case 1:
		return matches[0], text, attached, nil
	}
	return flag{}, "", false, fmt.Errorf("%q could be %s", word, strings.Join(names, " or "))
}

func (v *values) text(name string) string { return v.byName[name].text }

func (v *values) reject(name, format string, args ...any) {
	v.errs = append(v.errs, fmt.Errorf("%s=%q: %s", v.byName[name].source, v.text(name), fmt.Sprintf(format, args...)))
}

func (v *values) number(name string, low, high int) int {
	n, err := strconv.Atoi(strings.TrimSpace(v.text(name)))
	if err != nil || n < low || n > high {
		v.reject(name, "want a number from %d to %d", low, high)
	}
	return n
}

func (v *values) isSet(name string) bool {
	n, err := strconv.Atoi(strings.TrimSpace(v.text(name)))
	if err != nil && v.text(name) != "" {
		v.reject(name, "want 0 or 1")
	}
	return n != 0
}

// choice refuses all values but the given ones.
func (v *values) choice(name string, allowed ...string) string {
	if !slices.Contains(allowed, v.text(name)) {
		v.reject(name, "not supported; want %s", strings.Join(slices.DeleteFunc(allowed, func(s string) bool { return s == "" }), " or "))
	}
	return v.text(name)
}
