// Package problem has the terms in which doctor's checks say what is wrong.
package problem

import "slices"

// A Severity says how much a Problem matters.
type Severity string

// The severities.
const (
	Note    Severity = "note"    // worth knowing, and perhaps intended
	Warning Severity = "warning" // likely to slow or to break some jobs
	Error   Severity = "error"   // the job is broken, and doctor fails
)

// Weight is greater for a graver severity.
func (s Severity) Weight() int { return slices.Index([]Severity{Note, Warning, Error}, s) + 1 }

// A Problem is something wrong, and what to do about it.
type Problem struct {
	Severity Severity `json:"severity"`
	Text     string   `json:"text"`
	Remedy   string   `json:"remedy"`
}
