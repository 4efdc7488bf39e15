// Package secrets prepares a tuning plan for printing.
package secrets

import (
	"slices"

	"github.com/clusterenv/sdk/internal/sys/secret"
	"github.com/clusterenv/sdk/nccltune"
)

// NewRedactor returns a redactor that knows the secrets of env and of the plan.
func NewRedactor(plan nccltune.Plan, env []string) *secret.Redactor {
	env = slices.Clone(env)
	for _, s := range plan.Settings {
		env = append(env, s.Name+"="+s.Value)
	}
	return secret.NewRedactor(env)
}

// HidePlan returns a copy of plan that holds no secret of its own or of env.
func HidePlan(plan nccltune.Plan, env []string) nccltune.Plan {
	r := NewRedactor(plan, env)
	plan.Settings, plan.Warnings = slices.Clone(plan.Settings), slices.Clone(plan.Warnings)
	for i := range plan.Settings {
		s := &plan.Settings[i]
		s.Value, s.Reason, s.Source, s.PassedOver = r.Value(s.Name, s.Value), r.Text(s.Reason), r.Text(s.Source), r.Text(s.PassedOver)
	}
	for i, warning := range plan.Warnings {
		plan.Warnings[i] = r.Text(warning)
	}
	return plan
}
