package doctor

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const (
	hidden = "(hidden)"
	// A shorter value is a switch, such as "1" or "false". It is hidden under
	// its own name, but not hunted through other text.
	shortestSecret = 6
)

var (
	secretName  = regexp.MustCompile(`(?i)SECRET|PASSW|PASSPHRASE|CREDENTIAL|(TOKEN|APIKEY)(_|$)|(^|_)(KEY|AUTH|PASS)(_|$)`)
	urlPassword = regexp.MustCompile(`://[^/@\s]+@`)
)

// hideSecrets removes the value of each variable in env or in the plan whose
// name suggests a secret, wherever it appears, and any user and password in a URL.
func (f *facts) hideSecrets(env []string) {
	f.Plan.Settings, f.Plan.Warnings = slices.Clone(f.Plan.Settings), slices.Clone(f.Plan.Warnings)
	for _, s := range f.Plan.Settings {
		env = append(slices.Clip(env), s.Name+"="+s.Value)
	}
	hide := hider(env)
	valueOf := func(name, value string) string {
		if secretName.MatchString(name) {
			return hidden
		}
		return hide(value)
	}

	for name, value := range f.Settings {
		f.Settings[name] = valueOf(name, value)
	}
	for i := range f.Plan.Settings {
		s := &f.Plan.Settings[i]
		s.Value, s.Reason, s.Source, s.PassedOver = valueOf(s.Name, s.Value), hide(s.Reason), hide(s.Source), hide(s.PassedOver)
	}
	for i, warning := range f.Plan.Warnings {
		f.Plan.Warnings[i] = hide(warning)
	}
	for i := range f.Summaries {
		f.Summaries[i].Text = hide(f.Summaries[i].Text)
	}
	for i := range f.Findings {
		p := &f.Findings[i]
		p.Text, p.Remedy = hide(p.Text), hide(p.Remedy)
	}
	f.JobID = hide(f.JobID)
}

// hider returns a function that removes the secrets of env from a text.
func hider(env []string) func(string) string {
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
		pairs = append(pairs, secret, hidden)
	}
	replacer := strings.NewReplacer(pairs...)
	return func(text string) string {
		return urlPassword.ReplaceAllString(replacer.Replace(text), "://"+hidden+"@")
	}
}
