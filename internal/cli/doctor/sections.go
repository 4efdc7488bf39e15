package doctor

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/clusterenv/sdk/internal/control/wire"
)

// How much of each list the text has room for. The JSON has it all.
const (
	hostsShown     = 4
	linksShown     = 8
	slowLinksShown = 3
	rowsShown      = 4 // of settings, and of a check's summaries
	barWidth       = 16
)

// A section is a title and its rows of text.
type section struct {
	title string
	rows  []string
}

const titleNotChecked = "Skipped"

// sections returns them in order. One with no rows is not shown.
func (r *Report) sections() []section {
	skipped := section{titleNotChecked, r.notCheckedRows()}
	switch {
	case len(r.Hosts) == 0:
		return []section{skipped}
	case r.nodeOnly:
		return []section{
			{sectionHosts, []string{r.Hosts[0].Name}}, {sectionNode, r.nodeRows()},
			{sectionVersions, r.versionRows()}, {sectionLimits, r.limitRows()}, skipped,
		}
	}
	all := []section{
		{sectionJob, r.jobRows()},
		{sectionHosts, r.hostRows()},
		{sectionNetwork, r.networkRows()},
		{sectionNode, r.nodeRows()},
		{sectionVersions, r.versionRows()},
		{sectionLimits, r.limitRows()},
		{sectionTuning, r.tuningRows()},
		{sectionNCCL, r.commonRows(func(h Host) string { return h.NCCL })},
		{sectionGloo, r.commonRows(func(h Host) string { return h.Gloo })},
		{sectionSettings, r.settingRows()},
		{sectionAllReduce, r.allReduceRows()},
		{sectionLinks, r.linkRows()},
	}
	for _, g := range groupBy(r.Checks, func(s Summary) string { return s.Section }) {
		var rows []string
		for _, s := range g.members {
			rows = append(rows, r.qualified(s.Text, s.Ranks))
		}
		all = append(all, section{g.key, firstRows(rows, rowsShown)})
	}
	return append(all, skipped)
}

// commonRows has a row for each value that some hosts have, the commonest first.
func (r *Report) commonRows(value func(Host) string) (rows []string) {
	for _, v := range r.valuesOf(func(rank int) string { return value(r.host(rank)) }) {
		if v.Value != "" {
			rows = append(rows, r.qualified(v.Value, v.Ranks))
		}
	}
	return firstRows(rows, namesShown)
}

func (r *Report) nodeRows() []string {
	return r.commonRows(func(h Host) string {
		var parts []string
		for _, part := range h.Node {
			if part.Checked {
				parts = append(parts, part.Name+": "+part.Text)
			}
		}
		return strings.Join(parts, "; ")
	})
}

func (r *Report) notCheckedRows() (rows []string) {
	for _, g := range groupBy(r.NotChecked, func(s Summary) string { return s.Section + fmt.Sprint(s.Ranks) }) {
		var texts []string
		for _, s := range g.members {
			texts = append(texts, s.Text)
		}
		rows = append(rows, r.qualified("not checked: "+strings.Join(texts, ", "), g.members[0].Ranks))
	}
	return firstRows(rows, namesShown)
}

// qualified adds to text where it holds, unless that is everywhere.
func (r *Report) qualified(text string, ranks []int) string {
	if len(ranks) == len(r.ranks) {
		return text
	}
	return r.where(ranks) + ": " + text
}

func firstRows(rows []string, n int) []string {
	if len(rows) <= n {
		return rows
	}
	return append(rows[:n-1:n-1], fmt.Sprintf("and %d more", len(rows)-n+1))
}

// columns pads the cells of each row, so that they line up.
func columns(table [][]string) (rows []string) {
	widths := map[int]int{}
	for _, cells := range table {
		for i, cell := range cells {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell))
		}
	}
	for _, cells := range table {
		row := ""
		for i, cell := range cells {
			row += fmt.Sprintf("%-*s  ", widths[i], cell)
		}
		rows = append(rows, strings.TrimRight(row, " "))
	}
	return rows
}

func (r *Report) eachHost(value func(Host) int64) (values []int64) {
	for _, h := range r.Hosts {
		values = append(values, value(h))
	}
	return values
}

func (r *Report) jobRows() []string {
	if r.Launcher == "local" {
		return []string{"1 rank and no launcher; try -n 4, or start it with mpirun or srun"}
	}
	ranks := count(r.WorldSize, "rank")
	if len(r.ranks) < r.WorldSize {
		ranks = fmt.Sprintf("%d of %s", len(r.ranks), ranks)
	}
	rows := []string{fmt.Sprintf("%s on %s, launcher %s", ranks, count(len(r.Hosts), "host"), r.Launcher)}
	if len(r.Hosts) > 1 {
		rows = append(rows, fmt.Sprintf("id %s, coordinator %s", shorten(r.JobID, longestValue), r.Coordinator))
	}
	if r.Proof != "" {
		rows = append(rows, "membership is proved by "+r.Proof)
	}
	return rows
}

func (r *Report) hostRows() []string {
	var table [][]string
	if len(r.Hosts) <= hostsShown {
		for _, h := range r.Hosts {
			table = append(table, []string{h.Name, wire.FormatRanks(h.Ranks)})
		}
		return columns(table)
	}
	for _, g := range groupBy(r.Hosts, func(h Host) int { return len(h.Ranks) }) {
		var names []string
		for _, h := range g.members {
			names = append(names, h.label)
		}
		table = append(table, []string{count(g.key, "rank") + " each:", list(names)})
	}
	return firstRows(columns(table), hostsShown)
}

func (r *Report) networkRows() (rows []string) {
	for _, v := range r.valuesOf(func(rank int) string {
		nic := r.host(rank).Interface
		switch {
		case nic.Address == "":
			return "none needed"
		case nic.Name == "":
			return "a translated address"
		case nic.Mbps > 0:
			return fmt.Sprintf("%s, MTU %d, %g Gbit/s", nic.Name, nic.MTU, float64(nic.Mbps)/1000)
		}
		return fmt.Sprintf("%s, MTU %d", nic.Name, nic.MTU)
	}) {
		if address := r.host(v.Ranks[0]).Interface.Address; address != "" {
			v.Value += fmt.Sprintf(" (rank %d at %s)", v.Ranks[0], address)
		}
		rows = append(rows, r.qualified(v.Value, v.Ranks))
	}
	return firstRows(rows, namesShown)
}

func (r *Report) versionRows() []string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(r.Versions)) {
		switch values := r.Versions[name]; {
		case len(values) > 1:
			parts = append(parts, name+" differs")
		case name == "clusterenv":
			parts = slices.Insert(parts, 0, name+" "+values[0].Value)
		case name == "Go" || name == "platform" || name == "machine" || name == "GPU":
			// Of interest only when they differ; the last two are under Tuning.
		default:
			parts = append(parts, name+" "+values[0].Value)
		}
	}
	return []string{strings.Join(parts, ", ")}
}

func (r *Report) limitRows() []string {
	limit := func(format func(int64) string, value func(Limits) int64) string {
		return span(r.eachHost(func(h Host) int64 { return value(h.Limits) }), format)
	}
	row := fmt.Sprintf("CPUs %s, files %s, memlock %s",
		limit(number, func(l Limits) int64 { return int64(l.CPUs) }),
		limit(number, func(l Limits) int64 { return l.OpenFiles }),
		limit(byteSize, func(l Limits) int64 { return l.LockedMemory }))
	if shm := limit(byteSize, func(l Limits) int64 { return l.SharedMemory }); shm != byteSize(0) {
		row += ", /dev/shm " + shm
	}
	return []string{row}
}

func (r *Report) tuningRows() []string {
	plan := r.Tuning
	if plan.Provider == "" {
		return []string{"no plan"}
	}
	machine := strings.Join(strings.Fields(plan.Provider+" "+cmp.Or(plan.Machine, "machine")), " ")
	if plan.GPU != "" {
		machine += " with " + plan.GPU
	}
	if len(plan.Settings) == 0 {
		return []string{machine + ": NCCL's defaults need no change"}
	}
	var rows []string
	for _, s := range plan.Settings {
		row := s.Name + "=" + s.Value
		if !s.Applied {
			row = s.Name + " passed over: " + s.PassedOver
		}
		rows = append(rows, shorten(row, longestValue))
	}
	if rows = firstRows(rows, rowsShown); len(plan.Settings) > rowsShown {
		rows[rowsShown-1] += "; `clusterenv tune` shows all, with reasons"
	}
	return slices.Insert(rows, 0, machine+": "+list(plan.Profiles))
}

func (r *Report) settingRows() []string {
	differing := 0
	for _, values := range r.Settings {
		if len(values) > 1 {
			differing++
		}
	}
	switch {
	case len(r.Settings) == 0:
		return []string{"nothing set for NCCL, its plugins or the engine"}
	case differing == 0:
		return []string{"the same on all ranks: " + list(slices.Sorted(maps.Keys(r.Settings)))}
	}
	return []string{fmt.Sprintf("%d of %d not the same on all ranks", differing, len(r.Settings))}
}

func (r *Report) allReduceRows() []string {
	if len(r.AllReduce) == 0 {
		return nil
	}
	verdict := "correct"
	var times []string
	for _, a := range r.AllReduce {
		if a.Wrong > 0 {
			verdict = "WRONG"
		}
		times = append(times, byteSize(int64(a.Bytes))+" in "+duration(a.Microseconds))
	}
	return []string{verdict + "; " + strings.Join(times, ", ")}
}

// linkRows shows every link if there are few, and otherwise the range for each
// kind, then the slowest of those that are slow.
func (r *Report) linkRows() []string {
	var rows []string
	if len(r.Hosts) > 2 {
		rows = append(rows, count(r.paths, "path")+" tried with packets of full size")
	}
	speeds, shown := map[LinkKind][]float64{}, r.Links
	for _, l := range r.Links {
		speeds[l.Kind] = append(speeds[l.Kind], l.BytesPerSecond)
	}
	if len(r.Links) > linksShown {
		var table [][]string
		for _, kind := range slices.Sorted(maps.Keys(speeds)) {
			s := slices.Sorted(slices.Values(speeds[kind]))
			table = append(table, []string{
				fmt.Sprintf("%d by %s", len(s), kind),
				fmt.Sprintf("%s to %s, median %s", rate(s[0]), rate(s[len(s)-1]), rate(s[len(s)/2])),
			})
		}
		rows = append(columns(table), rows...)
		shown = slices.DeleteFunc(slices.Clone(r.Links), func(l Link) bool { return !l.Slow })
		slices.SortStableFunc(shown, func(a, b Link) int { return cmp.Compare(a.BytesPerSecond, b.BytesPerSecond) })
	}

	var table [][]string
	for _, l := range shown {
		mark := strings.Repeat("■", max(1, int(0.5+barWidth*l.BytesPerSecond/max(slices.Max(speeds[l.Kind]), 1))))
		if l.Slow {
			mark += " SLOW"
		}
		table = append(table, []string{r.linkName(l), string(l.Kind), fmt.Sprintf("%9s", rate(l.BytesPerSecond)), mark})
	}
	if len(r.Links) <= linksShown {
		return append(columns(table), rows...)
	}
	return append(rows, firstRows(columns(table), slowLinksShown+1)...)
}
