package doctor

import (
	"slices"

	"github.com/clusterenv/sdk/internal/sys/secret"
)

// hideSecrets removes the secrets of env and of the plan, wherever they appear.
func (f *facts) hideSecrets(env []string) {
	f.Plan.Settings, f.Plan.Warnings = slices.Clone(f.Plan.Settings), slices.Clone(f.Plan.Warnings)
	for _, s := range f.Plan.Settings {
		env = append(slices.Clip(env), s.Name+"="+s.Value)
	}
	redactor := secret.NewRedactor(env)
	hide, valueOf := redactor.Text, redactor.Value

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
