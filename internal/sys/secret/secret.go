// Package secret keeps passwords, keys and tokens out of what is printed.
//
// A value is a secret if its variable's name says so, if it has the form of a
// well-known kind of credential, or if it looks random.
package secret

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// Hidden stands in for a secret.
const Hidden = "(hidden)"

const (
	// A shorter value is a switch, such as "1" or "false". It is hidden under
	// its own name, but not searched for in other text.
	shortestSecret = 6
	// A random word changes between upper case, lower case and digits at 6 in 10
	// characters, and 4 in 10 are in lower case. A name in camel case changes at 3
	// or 4 in 10, and 8 in 10 are in lower case.
	fewestChanges, mostLowerCase = 0.4, 0.7
)

// secretWords matches the name of a variable, option or parameter that holds a secret.
const secretWords = `SECRET|PASSW|PASSPHRASE|CREDENTIAL|precondition_transports|CONNECTION_STRING|` +
	`(?:TOKEN|(?:API|ACCESS|ACCOUNT|AUTH|PRIVATE|LICENSE)KEY|COOKIE|WEBHOOK|AUTHORIZATION|SIGNATURE)(?:\b|_)|` +
	`(?:\b|_)(?:KEY|AUTH|PASS|PAT|DSN|JWT|SIG)(?:\b|_)|_PWD\b`

var (
	secretName = regexp.MustCompile(`(?i)` + secretWords)

	// wellKnown matches credentials by the forms that their issuers give them.
	wellKnown = regexp.MustCompile(strings.Join([]string{
		`(?s:-----BEGIN [A-Z ]*PRIVATE KEY.*?(?:END [A-Z ]*-----|$))`,
		`(?:gh[pousr]_|github_pat_|glpat-|pypi-|dckr_pat_|nvapi-|wandb_v1_|xox[a-z]-|tskey-)[\w-]{16,}`,
		`(?:hf|api_org|npm|r8|gsk|[sr]k_live)_[A-Za-z0-9]{24,}`,
		`\b(?:sk|ak|as)-(?:(?:proj|ant|svcacct)-[\w-]{20,}|[A-Za-z0-9]{20,})`, // OpenAI, Anthropic, Modal
		`\b(?:AKIA|ASIA)[A-Z0-9]{16}\b`,                                       // AWS
		`AIza[\w-]{35}|ya29\.[\w.-]{20,}`,                                     // Google
		`eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*`,                                     // a JSON Web Token
		`\bBearer [\w.~+/=-]{12,}`,
		`hooks\.slack\.com/[\w/]+`,
	}, "|"))

	urlUser    = regexp.MustCompile(`://[^/\s]+@`)
	assignment = regexp.MustCompile(`([\w.-]+)(=|": ?")("[^"]*"|[^\s&;,"]+)`)
	word       = regexp.MustCompile(`[A-Za-z0-9]{24,}`)
	// Keys of 128 bits and more, in hex, in base64 or as a UUID, count only as a
	// whole value: in a path they are digests.
	hexKey    = regexp.MustCompile(`^(?:[[:xdigit:]]{32,}|[[:xdigit:]]{8}(?:-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}|[[:xdigit:]]{16}-[[:xdigit:]]{16})$`)
	base64Key = regexp.MustCompile(`^(?:[A-Za-z0-9+/]{32,}==?|[A-Za-z0-9+][A-Za-z0-9+/]{31,}|[\w-]{32,}=*)$`)
)

// A Redactor removes secrets from values and text.
type Redactor struct {
	known *strings.Replacer
}

// NewRedactor returns a Redactor that also knows the values of the variables in
// env, a list in the form of os.Environ, whose names say that they are secrets.
func NewRedactor(env []string) *Redactor {
	var secrets []string
	for _, entry := range env {
		name, value, _ := strings.Cut(entry, "=")
		if value = strings.TrimSpace(value); secretName.MatchString(name) && len(value) >= shortestSecret {
			quoted := strconv.Quote(value)
			secrets = append(secrets, value, quoted[1:len(quoted)-1])
		}
	}
	// The longest goes first, since one may begin with another.
	slices.SortFunc(secrets, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	var pairs []string
	for _, secret := range secrets {
		pairs = append(pairs, secret, Hidden)
	}
	return &Redactor{strings.NewReplacer(pairs...)}
}

// Value returns what may be shown of a variable's value.
func (r *Redactor) Value(name, value string) string {
	if value != "" && secretName.MatchString(name) || isKey(strings.TrimSpace(value)) {
		return Hidden
	}
	return r.Text(value)
}

// Text returns text with [Hidden] in place of each secret.
func (r *Redactor) Text(text string) string {
	text = wellKnown.ReplaceAllString(r.known.Replace(text), Hidden)
	text = urlUser.ReplaceAllString(text, "://"+Hidden+"@")
	return word.ReplaceAllStringFunc(hideAssigned(text), func(w string) string {
		if looksRandom(w) {
			return Hidden
		}
		return w
	})
}

// hideAssigned hides the value in NAME=value, --name=value, ?name=value and "name": "value".
func hideAssigned(text string) string {
	return assignment.ReplaceAllStringFunc(text, func(match string) string {
		parts := assignment.FindStringSubmatch(match)
		name, sign, value := parts[1], parts[2], parts[3]
		if secretName.MatchString(name) || isKey(strings.Trim(value, `"`)) {
			return name + sign + Hidden
		}
		return name + sign + hideAssigned(value)
	})
}

func isKey(value string) bool {
	return hexKey.MatchString(value) || base64Key.MatchString(value) && looksRandom(value)
}

// looksRandom reports whether text mixes both cases, and changes often between them and digits.
func looksRandom(text string) bool {
	const upper, lower = 0, 1
	var counts [4]float64
	changes, last := 0.0, 0
	for i, c := range text {
		class := slices.Index([]bool{unicode.IsUpper(c), unicode.IsLower(c), unicode.IsDigit(c), true}, true)
		if i > 0 && class != last {
			changes++
		}
		counts[class]++
		last = class
	}
	n := float64(len(text))
	return counts[upper] > 0 && counts[lower] > 0 && counts[lower] <= mostLowerCase*n && changes >= fewestChanges*n
}
