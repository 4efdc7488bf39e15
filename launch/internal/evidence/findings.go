package evidence

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// A Symptom is a sign that a rank failed because of another.
type Symptom int

// The symptoms, from the weakest.
const (
	NoSymptom Symptom = iota
	// Disconnected is an error from a socket, whose other end may be a rank.
	Disconnected
	// PeerGone is a collective library's error for a rank that went away.
	PeerGone
	// TimedOut is a collective library's error for a rank that never came.
	TimedOut
)

// symptoms holds, in lower case, what other programs print. Each entry is a list
// of phrases that must all appear. The first entry that matches decides.
var symptoms = []struct {
	Symptom
	phrases []string
}{
	// PyTorch's NCCL watchdog, Gloo, the monitored barrier and the store.
	{TimedOut, []string{"watchdog caught collective operation timeout"}},
	{TimedOut, []string{"collective timeout from"}},
	{TimedOut, []string{"timed out waiting", "operation to complete"}},
	{TimedOut, []string{"gloo", "timeout"}},
	{TimedOut, []string{"failed to pass monitoredbarrier"}},
	{TimedOut, []string{"timed out after", "waiting for clients"}},
	{TimedOut, []string{"wait timeout after", "keys"}},
	{TimedOut, []string{"client socket has timed out"}},
	// JAX's coordination service.
	{TimedOut, []string{"barrier timed out"}},
	{PeerGone, []string{"jax distributed service detected fatal errors"}},
	// Package collective.
	{TimedOut, []string{"collective: ", "deadline"}},
	{PeerGone, []string{"collective: ", "rank ", " on "}},
	// Gloo, the store and NCCL.
	{PeerGone, []string{"connection closed by peer"}},
	{PeerGone, []string{"gloo", "connection reset"}},
	{PeerGone, []string{"gloo", "connection refused"}},
	{PeerGone, []string{"gloo", "broken pipe"}},
	{PeerGone, []string{"gloo", "socket closed"}},
	{PeerGone, []string{"distnetworkerror"}},
	{PeerGone, []string{"connection was likely closed"}},
	{PeerGone, []string{"ncclremoteerror"}},
	{PeerGone, []string{"remote process exited"}},
	{PeerGone, []string{"connection closed by remote peer"}},
	{PeerGone, []string{"nccl communicator was aborted"}},

	{Disconnected, []string{"connection reset"}},
	{Disconnected, []string{"connectionreseterror"}},
	{Disconnected, []string{"connection refused"}},
	{Disconnected, []string{"broken pipe"}},
	{Disconnected, []string{"brokenpipeerror"}},
	{Disconnected, []string{"connectionerror"}},
	{Disconnected, []string{"eoferror"}},
}

func symptomOf(text string) Symptom {
	text = strings.ToLower(text)
	for _, s := range symptoms {
		if !slices.ContainsFunc(s.phrases, func(phrase string) bool { return !strings.Contains(text, phrase) }) {
			return s.Symptom
		}
	}
	return NoSymptom
}

// Findings are what a rank's output says about its end.
type Findings struct {
	// Raised is when it began to print a traceback or a panic, or zero.
	Raised time.Time
	// Text is that trace, or else the last lines.
	Text string
	// Summary is the trace's one most telling line.
	Summary string
	Symptom Symptom
	// ChildKilled says that PyTorch found a data loader dead of SIGKILL.
	ChildKilled bool
}

// lastWords is how long before a rank's end a line outside a trace can be a symptom.
const lastWords = 10 * time.Second

// outlived reports whether a collective failed long after t, which the rank must then
// have survived. Sooner after a trace, libraries print such errors as the rank shuts down.
func (r *Recorder) outlived(t *trace, ended time.Time) bool {
	return slices.ContainsFunc(r.recent[:], func(l line) bool {
		return l.at.Sub(t.grown) > lastWords && ended.Sub(l.at) <= lastWords && symptomOf(string(l.text)) >= PeerGone
	})
}

// Findings describes the output of a rank that ended at the given time. A trace
// counts only if it is younger than maxAge, since programs also print those that
// they survive.
func (r *Recorder) Findings(ended time.Time, maxAge time.Duration) Findings {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.partial) > 0 {
		r.endLine(ended)
	}
	if t := r.trace; t != nil && t.state != mayBePanic && ended.Sub(t.grown) <= maxAge && !r.outlived(t, ended) {
		lines := t.lines
		if t.omitted > 0 {
			lines = slices.Insert(slices.Clone(lines), traceHead, fmt.Sprintf("  ... %d more lines", t.omitted))
		}
		text := Printable(strings.TrimSpace(strings.Join(lines, "\n")))
		return Findings{
			Raised: t.began, Text: text, Summary: Printable(t.summary), Symptom: symptomOf(t.origin),
			ChildKilled: strings.Contains(text, "is killed by signal: Killed"),
		}
	}

	const shown = 8
	var f Findings
	var lines []string
	for n := recentLines; n > 0; n-- {
		l := r.back(n)
		if ended.Sub(l.at) <= lastWords {
			f.Symptom = max(f.Symptom, symptomOf(string(l.text)))
		}
		if n <= shown && l.text != nil {
			lines = append(lines, string(l.text))
		}
	}
	f.Text = Printable(strings.Join(lines, "\n"))
	return f
}
