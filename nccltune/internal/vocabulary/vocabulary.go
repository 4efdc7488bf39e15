// Package vocabulary knows the words of a plan: NCCL's variables, how NCCL reads
// their values, and what a profile may name. For a misspelt word it suggests one.
package vocabulary

import (
	"fmt"
	"slices"
	"strings"
)

// ConfigVar names the file that holds the user's profiles.
const ConfigVar = "CLUSTERENV_CONFIG"

// OFITuner is the name of the one opt-in profile.
const OFITuner = "aws-ofi-tuner"

// CheckProvider reports an error unless a plan can have this provider.
func CheckProvider(name string) error {
	return Check("provider", name, "aws", "azure", "gcp", "modal", "oci", "generic")
}

// CheckOptIn reports an error unless name is that of an opt-in profile.
func CheckOptIn(name string) error { return Check("opt-in profile", name, OFITuner) }

// CheckSetting reports an error unless an environment can hold the variable.
func CheckSetting(name, value string) error {
	if !ValidName(name) {
		return fmt.Errorf("%q cannot name a variable; use letters, digits and _", name)
	}
	if strings.ContainsRune(value, 0) {
		return fmt.Errorf("the value of %s holds a NUL; remove it", name)
	}
	return nil
}

// Check reports an error unless word, in any letter case, is one of known.
func Check(kind, word string, known ...string) error {
	if slices.ContainsFunc(known, func(k string) bool { return strings.EqualFold(k, word) }) {
		return nil
	}
	return Unknown(kind, word, known...)
}

// Unknown returns the error for a word that is not one of known.
func Unknown(kind, word string, known ...string) error {
	meant, _ := nearest(word, known)
	return fmt.Errorf("unknown %s %.100q; did you mean %q? (known: %s)", kind, word, meant, strings.Join(known, ", "))
}
