package wire

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// FaultKind classifies a Fault.
type FaultKind uint8

// The kinds of fault.
const (
	Lost        FaultKind = iota // Who died, froze, was cut off, or closed while it was needed
	Unreachable                  // Who and Other are alive, and the path between them is broken
	Quit                         // Who gave up
	Aborted                      // Who called Abort; its Text is the cause
	Mismatch                     // Who and Other disagree; if there are Ranks, each waits for the next
	Missing                      // Who's deadline passed while Ranks, on Other.Host, had not come
	Redirect                     // Who has stopped being the root, and the ranks must look for another
	faultKinds
)

// Outside is the Rank of a process that belongs to the job, but not to the world that speaks of it.
const Outside = -1

// maxText keeps a fault within a frame.
const maxText = 32 << 10

// A Claim is a rank and what it said or did.
type Claim struct {
	Rank    int
	JobRank int // its rank in the world from Join
	Host    string
	Text    string
}

// Subject returns "rank 1 on node9", and adds the rank in the job if that is another.
func (c Claim) Subject() string {
	ranks := []int{c.Rank}
	if c.Rank == Outside {
		ranks = nil
	}
	return numbered(FormatRanks, ranks, []int{c.JobRank}) + " on " + c.Host
}

func (c Claim) String() string { return c.Subject() + " " + c.Text }

// numbered formats the same ranks as a world and as the job number them. The world's list leaves out those outside it.
func numbered(format func([]int) string, ranks, jobRanks []int) string {
	switch {
	case jobRanks == nil || slices.Equal(ranks, jobRanks):
		return format(ranks)
	case len(ranks) < len(jobRanks):
		return format(jobRanks) + " of the job"
	}
	return fmt.Sprintf("%s (%s of the job)", format(ranks), format(jobRanks))
}

// A Fault is the reason why a world has failed. It travels to every rank.
type Fault struct {
	Kind       FaultKind
	Who, Other Claim
	Remedy     string
	Seq        uint64 // for Missing: the collective that was waited in, if any
	Ranks      []int  // ascending for Missing
	JobRanks   []int  // Ranks in the world from Join; the world that fails fills it in
	Inherited  bool   // it arose in another world of the job

	// These do not travel.
	Cause  error  // set on the rank where the fault arose
	Origin uint64 // the same for all worlds that come from one call of Join
}

// Predicate says what happened to Who, in words that follow its Subject.
func (f *Fault) Predicate() string {
	text := f.Who.Text
	if f.Kind == Aborted {
		text = "aborted: " + text
	}
	if f.Other.Text != "" || f.Kind == Mismatch {
		text += ", but " + f.Other.String()
	}
	if f.Remedy != "" {
		text += "; " + f.Remedy
	}
	return text
}

func (f *Fault) Error() string {
	text, listed := f.Who.Subject()+" "+f.Predicate(), len(f.Ranks)+len(f.JobRanks) > 0
	switch {
	case f.Kind == Mismatch && listed:
		return fmt.Sprintf("%s wait for each other in a cycle: %s", numbered(formatCycle, f.Ranks, f.JobRanks), text)
	case f.Kind == Mismatch:
		return "ranks disagree: " + text
	case listed && f.Seq > 0:
		return fmt.Sprintf("%s on %s had not entered the call when %s", numbered(FormatRanks, f.Ranks, f.JobRanks), f.Other.Host, text)
	case listed:
		return fmt.Sprintf("missing %s: %s", numbered(FormatRanks, f.Ranks, f.JobRanks), text)
	}
	return text
}

// formatCycle writes "ranks 0 -> 2 -> 1 -> 0".
func formatCycle(ranks []int) string {
	var steps []string
	for _, rank := range ranks[:min(len(ranks), maxRuns)] {
		steps = append(steps, strconv.Itoa(rank))
	}
	if len(ranks) > maxRuns {
		steps = append(steps, fmt.Sprintf("(%d more)", len(ranks)-maxRuns))
	}
	return "ranks " + strings.Join(append(steps, steps[0]), " -> ")
}

// Unwrap returns f.Cause.
func (f *Fault) Unwrap() error { return f.Cause }

// Encode returns f as a frame's body.
func (f *Fault) Encode() []byte {
	e := Encoder(nil).Int(int(f.Kind))
	for _, c := range []Claim{f.Who, f.Other} {
		e = e.Int(c.Rank - Outside).Int(c.JobRank).Text(c.Host).Text(c.Text[:min(len(c.Text), maxText)])
	}
	return e.Text(f.Remedy).Uint(f.Seq).Ints(f.Ranks).Ints(f.JobRanks).Bool(f.Inherited)
}

// DecodeFault reverses Fault.Encode.
func DecodeFault(body []byte) (*Fault, error) {
	d := NewDecoder(body)
	claim := func() Claim {
		return Claim{Rank: d.Below(MaxRanks+1) + Outside, JobRank: d.Below(MaxRanks), Host: d.Text(), Text: d.Text()}
	}
	f := &Fault{
		Kind: FaultKind(d.Below(int(faultKinds))), Who: claim(), Other: claim(), Remedy: d.Text(), Seq: d.Uint(),
		Ranks: d.Ints(MaxRanks), JobRanks: d.Ints(MaxRanks), Inherited: d.Bool(),
	}
	return f, d.Err()
}
