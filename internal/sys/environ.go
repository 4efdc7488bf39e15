package sys

import (
	"slices"
	"strings"
)

// LookupEnv returns the value of name in env, a list in the form of os.Environ.
// As in os/exec, the last entry wins.
func LookupEnv(env []string, name string) (string, bool) {
	for _, entry := range slices.Backward(env) {
		if key, value, _ := strings.Cut(entry, "="); key == name {
			return value, true
		}
	}
	return "", false
}

// Getenv is like LookupEnv, with "" for a name that is not set.
func Getenv(env []string, name string) string {
	value, _ := LookupEnv(env, name)
	return value
}

// MergeEnv returns a new list of base's entries and then those of over, which
// replace any of the same name.
func MergeEnv(base []string, over ...string) []string {
	kept := EnvWithout(base, func(name string) bool {
		_, replaced := LookupEnv(over, name)
		return replaced
	})
	return append(kept, over...)
}

// EnvWithout returns a copy of env without the variables that match.
func EnvWithout(env []string, match func(name string) bool) []string {
	return slices.DeleteFunc(slices.Clone(env), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return match(name)
	})
}
