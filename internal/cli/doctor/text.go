package doctor

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"
)

const (
	width = 80
	// findingLines is the room for findings. The one that fills it is finished,
	// in at most problemLines for its text and as many for its remedy.
	findingLines = 14
	problemLines = 4
	badHostLines = 2
)

// A look is the mark and the colour of a severity, or of the lack of one.
type look struct{ mark, colour string }

var looks = map[Severity]look{
	"":      {"✓", "32"},
	Note:    {"·", "36"},
	Warning: {"!", "33"},
	Error:   {"✗", "31"},
}

var notChecked = look{"?", dim}

const bold, dim = "1", "2"

type page struct {
	lines  []string
	colour bool
}

func (p *page) paint(colour, text string) string {
	if !p.colour {
		return text
	}
	return "\x1b[" + colour + "m" + text + "\x1b[0m"
}

func (p *page) mark(l look) string { return p.paint(l.colour, l.mark) }

// hang adds text after lead, which is indent columns wide, in at most limit lines.
func (p *page) hang(lead string, indent int, text string, limit int) {
	lines := wrap(printable(text), width-indent)
	if len(lines) > limit {
		lines = append(lines[:limit-1], shorten(strings.Join(lines[limit-1:], " "), width-indent))
	}
	for _, line := range lines {
		p.lines = append(p.lines, lead+line)
		lead = strings.Repeat(" ", indent)
	}
}

// wrap breaks text into lines of at most n characters, at spaces where it can.
func wrap(text string, n int) (lines []string) {
	for utf8.RuneCountInString(text) > n {
		cut := len(string([]rune(text)[:n]))
		if space := strings.LastIndexByte(text[:cut+1], ' '); space > 0 {
			cut = space
		}
		lines = append(lines, strings.TrimRight(text[:cut], " "))
		text = strings.TrimLeft(text[cut:], " ")
	}
	return append(lines, text)
}

// WriteText writes the report for people: the bad hosts, the findings, and then
// what was seen. It is 80 columns wide, and its length does not grow with the job.
func (r *Report) WriteText(w io.Writer, colour bool) error {
	const indent = len("! Allreduce  ")
	p := &page{colour: colour}
	lead := func(l look, title string) string {
		return p.mark(l) + " " + p.paint(bold, fmt.Sprintf("%-*s", indent-2, title))
	}
	if len(r.BadHosts) > 0 {
		p.hang(lead(looks[Error], "Bad hosts"), indent, fitNames(r.BadHosts, badHostLines, width-indent), badHostLines)
		p.lines = append(p.lines, "")
	}
	r.writeFindings(p)
	brief := len(p.lines) > findingLines // the findings have taken the room
	for _, s := range r.sections() {
		mark := looks[""]
		if i := slices.IndexFunc(r.Findings, func(f Finding) bool { return f.Section == s.title }); i >= 0 {
			mark = looks[r.Findings[i].Severity]
		} else if s.title == titleNotChecked {
			mark = notChecked
		}
		if brief && len(s.rows) > 0 {
			p.hang(lead(mark, s.title), indent, s.rows[0], 1)
			continue
		}
		first := lead(mark, s.title)
		for _, row := range s.rows {
			p.hang(first, indent, row, 2)
			first = strings.Repeat(" ", indent)
		}
	}
	p.lines = append(p.lines, "", p.paint(bold, r.verdict()))
	_, err := io.WriteString(w, strings.Join(p.lines, "\n")+"\n")
	return err
}

// fitNames lists as many names as fit in that many lines, and counts the rest.
func fitNames(names []string, lines, columns int) string {
	for shown := min(len(names), lines*columns); ; shown-- {
		text := strings.Join(names[:shown], ", ")
		if shown < len(names) {
			text += fmt.Sprintf(" and %d more", len(names)-shown)
		}
		if shown == 1 || len(wrap(text, columns)) <= lines {
			return text
		}
	}
}

func (r *Report) writeFindings(p *page) {
	end := len(p.lines) + findingLines
	for i, f := range r.inTurn() {
		if len(p.lines) >= end {
			p.lines = append(p.lines, "  and "+count(len(r.Findings)-i, "more finding")+"; --json has them all")
			break
		}
		text := f.Text
		if !f.located && len(f.Ranks) > 0 {
			text = r.qualified(text, f.Ranks)
		}
		p.hang(p.mark(looks[f.Severity])+" ", 2, text, problemLines)
		p.hang("  "+p.paint(dim, "Remedy: "), len("  Remedy: "), f.Remedy, problemLines)
	}
	if len(r.Findings) > 0 {
		p.lines = append(p.lines, "")
	}
}

// inTurn orders the findings of each severity so that sections take turns, and
// many of one kind cannot displace the others.
func (r *Report) inTurn() []Finding {
	type queued struct {
		Finding
		turn int
	}
	queue, seen := make([]queued, len(r.Findings)), map[[2]string]int{}
	for i, f := range r.Findings {
		key := [2]string{string(f.Severity), f.Section}
		queue[i] = queued{f, seen[key]}
		seen[key]++
	}
	slices.SortStableFunc(queue, func(a, b queued) int {
		return cmp.Or(b.Severity.Weight()-a.Severity.Weight(), a.turn-b.turn)
	})
	ordered := make([]Finding, len(queue))
	for i, q := range queue {
		ordered[i] = q.Finding
	}
	return ordered
}

func (r *Report) verdict() string {
	counts := map[Severity]int{}
	for _, f := range r.Findings {
		counts[f.Severity]++
	}
	subject := "job"
	if r.nodeOnly {
		subject = "node"
	}
	switch {
	case !r.OK:
		return fmt.Sprintf("Not ready: %s and %s.", count(counts[Error], "error"), count(counts[Warning], "warning"))
	case counts[Warning] > 0:
		return fmt.Sprintf("The %s works, with %s.", subject, count(counts[Warning], "warning"))
	case len(r.NotChecked) > 0:
		return "All that was checked is well."
	}
	return "All is well."
}
