// Package hostlist reads Slurm's compact lists of hosts, such as
// "gpu[01-04,7],login", and of counts, such as "8(x4),2".
//
// A list is never expanded in memory: parsing takes time in proportion to its
// text, and so does finding any one host.
package hostlist

import (
	"errors"
	"fmt"
	"iter"
	"strconv"
	"strings"
)

const (
	// MaxRange is the most hosts in one range, as in Slurm.
	MaxRange = 1 << 16
	// MaxHosts is the most hosts in a list.
	MaxHosts = 1 << 20

	blanks = " \t\r\n"
)

var errTooMany = fmt.Errorf("more than %d hosts", MaxHosts)

// A List is a sequence of host names, in the order written, repeats included.
type List struct {
	patterns []pattern
	size     int
}

// A pattern is one entry of a list: its brackets, and the text after the last.
type pattern struct {
	groups []group
	suffix string
	size   int
}

// A group is one pair of brackets, and the text before it.
type group struct {
	prefix string
	spans  []span
	size   int
}

// A span is a range of numbers, padded with zeros to the width of the first.
type span struct {
	first       uint64
	size, width int
}

// Parse reads a list whose entries are separated by commas or white space.
func Parse(text string) (List, error) {
	var l List
	for {
		if text = strings.TrimLeft(text, ","+blanks); text == "" {
			return l, nil
		}
		p, rest, err := parsePattern(text)
		if err != nil {
			return List{}, err
		}
		if l.size += p.size; l.size > MaxHosts {
			return List{}, errTooMany
		}
		l.patterns, text = append(l.patterns, p), rest
	}
}

func parsePattern(text string) (p pattern, rest string, err error) {
	p.size = 1
	for {
		i := strings.IndexAny(text, "[]*,"+blanks)
		if i < 0 {
			i = len(text)
		}
		switch p.suffix, text = text[:i], text[i:]; {
		case strings.HasPrefix(text, "]"):
			return p, "", errors.New(`a "]" has no "["`)
		case strings.HasPrefix(text, "*"):
			return p, "", errors.New(`"*" is not part of a host list; repeat the host instead`)
		case !strings.HasPrefix(text, "["):
			return p, text, nil
		}
		inside, after, closed := strings.Cut(text[1:], "]")
		if !closed {
			return p, "", errors.New(`a "[" has no "]"`)
		}
		g := group{prefix: p.suffix}
		for part := range strings.SplitSeq(inside, ",") {
			s, err := parseSpan(strings.Trim(part, blanks))
			if err != nil {
				return p, "", err
			}
			if g.size += s.size; g.size > MaxHosts/p.size {
				return p, "", errTooMany
			}
			g.spans = append(g.spans, s)
		}
		p.groups, p.size, text = append(p.groups, g), p.size*g.size, after
	}
}

func parseSpan(text string) (span, error) {
	low, high, isRange := strings.Cut(text, "-")
	if !isRange {
		high = low
	}
	first, err1 := strconv.ParseUint(low, 10, 64)
	last, err2 := strconv.ParseUint(high, 10, 64)
	switch {
	case err1 != nil || err2 != nil:
		return span{}, fmt.Errorf("%.40q in brackets is not a number or a range such as 1-4", text)
	case last < first:
		return span{}, fmt.Errorf("the range %.40s runs backwards", text)
	case last-first >= MaxRange:
		return span{}, fmt.Errorf("the range %.40s has more than %d hosts", text, MaxRange)
	}
	return span{first: first, size: int(last-first) + 1, width: len(low)}, nil
}

// Len returns the number of hosts.
func (l List) Len() int { return l.size }

// At returns host i, or "" if there is none.
func (l List) At(i int) string {
	for _, p := range l.patterns {
		if 0 <= i && i < p.size {
			return p.at(i)
		}
		i -= p.size
	}
	return ""
}

// All yields the hosts in order.
func (l List) All() iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, p := range l.patterns {
			for i := range p.size {
				if !yield(p.at(i)) {
					return
				}
			}
		}
	}
}

// at counts through the groups in Slurm's order: the last one fastest, and
// then the others from the first.
func (p pattern) at(i int) string {
	if len(p.groups) == 0 {
		return p.suffix
	}
	var name strings.Builder
	last := p.groups[len(p.groups)-1]
	rest := i / last.size
	for _, g := range p.groups[:len(p.groups)-1] {
		name.WriteString(g.prefix + g.at(rest%g.size))
		rest /= g.size
	}
	name.WriteString(last.prefix + last.at(i%last.size) + p.suffix)
	return name.String()
}

func (g group) at(i int) string {
	spans := g.spans
	for ; i >= spans[0].size; spans = spans[1:] {
		i -= spans[0].size
	}
	digits := strconv.FormatUint(spans[0].first+uint64(i), 10)
	return strings.Repeat("0", max(0, spans[0].width-len(digits))) + digits
}
