package wire

import (
	"fmt"
)

// FaultKind classifies a Fault.
type FaultKind uint8

// The kinds of fault.
const (
	Lost     FaultKind = iota // Who died, froze or was cut off
	Quit                      // Who gave up, or closed while it was needed
	Mismatch                  // Who and Other disagree
	Missing                   // Who's deadline passed while Ranks, on Other.Host, had not come
	faultKinds
)

// A Claim is a rank and what it said or did.
type Claim struct {
	Rank int
	Host string
	Text string
}

func (c Claim) String() string { return fmt.Sprintf("rank %d on %s %s", c.Rank, c.Host, c.Text) }

// A Fault is the reason why a world has failed. It travels to every rank.
type Fault struct {
	Kind       FaultKind
	Who, Other Claim
	Remedy     string
	Seq        uint64 // for Missing: the collective that was waited in, if any
	Ranks      []int  // for Missing, ascending
	Cause      error  // only on the rank where the fault arose
}

func (f *Fault) Error() string {
	text := f.Who.String()
	switch {
	case f.Kind == Mismatch:
		text = fmt.Sprintf("ranks disagree: %v, but %v", f.Who, f.Other)
	case len(f.Ranks) > 0 && f.Seq > 0:
		text = fmt.Sprintf("%s on %s had not entered the call when %v", FormatRanks(f.Ranks), f.Other.Host, f.Who)
	case len(f.Ranks) > 0:
		text = fmt.Sprintf("missing %s: %v", FormatRanks(f.Ranks), f.Who)
	}
	if f.Remedy != "" {
		text += "; " + f.Remedy
	}
	return text
}

// Unwrap returns f.Cause.
func (f *Fault) Unwrap() error { return f.Cause }

// Encode returns f as a frame's body.
func (f *Fault) Encode() []byte {
	e := Encoder(nil).Int(int(f.Kind))
	for _, claim := range []Claim{f.Who, f.Other} {
		e = e.Int(claim.Rank).Text(claim.Host).Text(claim.Text)
	}
	e = e.Text(f.Remedy).Uint(f.Seq)
	for _, rank := range f.Ranks {
		e = e.Int(rank)
	}
	return e
}

// DecodeFault reverses Fault.Encode.
func DecodeFault(body []byte) (*Fault, error) {
	d := NewDecoder(body)
	claim := func() Claim { return Claim{Rank: d.Below(MaxRanks), Host: d.Text(), Text: d.Text()} }
	f := &Fault{Kind: FaultKind(d.Below(int(faultKinds))), Who: claim(), Other: claim(), Remedy: d.Text(), Seq: d.Uint()}
	for d.More() {
		f.Ranks = append(f.Ranks, d.Below(MaxRanks))
	}
	return f, d.Err()
}
