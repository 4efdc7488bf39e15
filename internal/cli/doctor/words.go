package doctor

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/clusterenv/sdk/internal/cli/doctor/node"
	"github.com/clusterenv/sdk/internal/control/wire"
)

const (
	longestValue = 60
	longestLabel = 24
	namesShown   = 3
)

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// threeDigits writes v with about three significant digits and no exponent.
func threeDigits(v float64) string {
	switch {
	case v >= 99.95:
		return fmt.Sprintf("%.0f", v)
	case v >= 9.995:
		return fmt.Sprintf("%.1f", v)
	}
	return fmt.Sprintf("%.2f", v)
}

// scaled writes v in the largest unit, each step times the last, that keeps it at 1 or more.
func scaled(v, step float64, units ...string) (float64, string) {
	for v >= step && len(units) > 1 {
		v, units = v/step, units[1:]
	}
	return v, units[0]
}

func rate(bytesPerSecond float64) string {
	v, unit := scaled(bytesPerSecond/1e3, 1000, "kB/s", "MB/s", "GB/s")
	return threeDigits(v) + " " + unit
}

func duration(microseconds float64) string {
	v, unit := scaled(microseconds, 1000, "µs", "ms", "s")
	return threeDigits(v) + " " + unit
}

func byteSize(n int64) string {
	if n == node.Unlimited {
		return "unlimited"
	}
	v, unit := scaled(float64(n), 1024, "B", "KiB", "MiB", "GiB", "TiB")
	return strings.TrimSuffix(fmt.Sprintf("%.1f", v), ".0") + " " + unit
}

func number(n int64) string {
	if n == node.Unlimited {
		return "unlimited"
	}
	return strconv.FormatInt(n, 10)
}

// span writes the range of values, or the one value that they all have.
func span(values []int64, format func(int64) string) string {
	low, high := format(slices.Min(values)), format(slices.Max(values))
	if low == high {
		return low
	}
	return low + " to " + high
}

// list joins the first few names and counts the rest.
func list(names []string) string {
	if len(names) > namesShown {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:namesShown-1], ", "), len(names)-namesShown+1)
	}
	return strings.Join(names, ", ")
}

// shorten cuts text to at most n characters.
func shorten(text string, n int) string {
	if runes := []rune(text); len(runes) > n {
		return string(runes[:n-1]) + "…"
	}
	return text
}

// contrast writes different values briefly. Long ones lose the start that they
// share, so that what is left of them still differs.
func contrast(values []Value) (texts []string) {
	const context = 12
	var long []string
	for _, v := range values {
		if len(v.Value) > longestValue {
			long = append(long, v.Value)
		}
	}
	shared := 0
	if len(long) > 1 {
		for a, b := slices.Min(long), slices.Max(long); shared < len(a) && a[shared] == b[shared]; {
			shared++
		}
	}
	for _, v := range values {
		text := cmp.Or(v.Value, "none")
		if len(text) > longestValue && shared > context {
			text = "…" + strings.ToValidUTF8(text[shared-context:], "")
		}
		texts = append(texts, shorten(text, longestValue))
	}
	return texts
}

// printable keeps what other hosts said from steering the terminal.
func printable(text string) string {
	return strings.Map(func(c rune) rune {
		if unicode.IsPrint(c) {
			return c
		}
		return ' '
	}, text)
}

// labelHosts drops a domain that all hosts share. A name that is still long
// keeps its end, where the number of a host or pod is.
func labelHosts(hosts []Host) {
	if len(hosts) == 0 {
		return
	}
	domainOf := func(h Host) string {
		if _, err := netip.ParseAddr(h.Name); err == nil {
			return ""
		}
		_, domain, _ := strings.Cut(h.Name, ".")
		return domain
	}
	domain := domainOf(hosts[0])
	shared := !slices.ContainsFunc(hosts, func(h Host) bool { return domainOf(h) != domain })
	for i, h := range hosts {
		label := h.Name
		if shared || len(label) > longestLabel {
			label = strings.TrimSuffix(label, "."+domainOf(h))
		}
		if runes := []rune(label); len(runes) > longestLabel {
			label = "…" + string(runes[len(runes)-longestLabel+1:])
		}
		hosts[i].label = label
	}
}

// where names ranks by their hosts if they fill them, and otherwise by number.
func (r *Report) where(ranks []int) string {
	ranks = slices.Sorted(slices.Values(ranks))
	var names []string
	onThoseHosts := 0
	for _, g := range groupBy(ranks, func(rank int) int { return r.hostOf[rank] }) {
		names = append(names, r.Hosts[g.key].label)
		onThoseHosts += len(r.Hosts[g.key].Ranks)
	}
	switch {
	case len(ranks) == onThoseHosts:
		return list(names)
	case len(r.Hosts) == 1:
		return wire.FormatRanks(ranks)
	}
	return fmt.Sprintf("%s (%s)", wire.FormatRanks(ranks), list(names))
}

func (r *Report) linkName(l Link) string {
	if l.Kind == Network {
		return r.host(l.From).label + " → " + r.host(l.To).label
	}
	return fmt.Sprintf("rank %d → %d", l.From, l.To)
}
