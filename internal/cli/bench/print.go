package bench

import (
	"fmt"
	"io"
	"strings"
)

// WriteJSON writes the line that mpibench.c writes. A wrong result has no time.
func WriteJSON(w io.Writer, r Row) error {
	if r.Wrong() > 0 {
		return nil
	}
	_, err := fmt.Fprintf(w, `{"op":%q,"ranks":%d,"bytes":%d,"time_us":%.3f}`+"\n",
		r.Op, r.Ranks, r.Bytes, r.OutOfPlace.Seconds*1e6)
	return err
}

// A Table writes rows in the columns of nccl-tests, where every other line
// starts with "#". So do the rows of a floor.
type Table struct {
	W io.Writer

	wrong    int64
	busTotal float64
	results  int
}

const (
	caseColumns   = "%12v  %12v  %8v  %6v  %6v"
	resultColumns = "  %9v  %6v  %6v  %6v"
)

// Begin writes the title and the heads of the columns.
func (t *Table) Begin(title string) error {
	comment := func(line string) string { return "#" + strings.TrimRight(line[1:], " ") + "\n" }
	_, err := io.WriteString(t.W, "# "+title+"\n#\n"+
		comment(fmt.Sprintf("%78s%33s", "out-of-place", "in-place"))+
		comment(fmt.Sprintf(caseColumns, "size", "count", "type", "redop", "root")+
			strings.Repeat(fmt.Sprintf(resultColumns, "time", "algbw", "busbw", "#wrong"), 2))+
		comment(fmt.Sprintf(caseColumns, "(B)", "(elements)", "", "", "")+
			strings.Repeat(fmt.Sprintf(resultColumns, "(us)", "(GB/s)", "(GB/s)", ""), 2)))
	return err
}

// Add writes a row.
func (t *Table) Add(r Row) error {
	p := problem{op: r.Op, ranks: r.Ranks, n: r.Bytes / elementBytes}
	dstLen, srcLen := p.lengths()
	bytes, count, redop, root := max(dstLen, srcLen)*elementBytes, dstLen, "none", -1
	switch r.Op {
	case AllReduce, ReduceScatter:
		redop = "sum"
	case AllGather, AllToAll:
		count = p.chunk()
	case Broadcast:
		root = 0
	}

	line := fmt.Sprintf(caseColumns, bytes, count, "float", redop, root)
	if r.Op == Copy {
		line = fmt.Sprintf("# %-*s", len(line)-2, "floor: each rank copies that many bytes")
	}
	for _, result := range []*Result{&r.OutOfPlace, r.InPlace} {
		if result == nil {
			line += fmt.Sprintf(resultColumns, "N/A", "N/A", "N/A", "N/A")
			continue
		}
		algorithm := float64(bytes) / result.Seconds / 1e9
		bus := algorithm * busFactor(r.Op, r.Ranks)
		line += fmt.Sprintf(resultColumns, decimals(result.Seconds*1e6), decimals(algorithm), decimals(bus), result.Wrong)
		if r.Op != Copy {
			t.busTotal += bus
			t.results++
		}
	}
	t.wrong += r.Wrong()
	_, err := fmt.Fprintln(t.W, line)
	return err
}

// End writes the summary of the rows so far.
func (t *Table) End() error {
	verdict := "OK"
	if t.wrong > 0 {
		verdict = "FAILED"
	}
	_, err := fmt.Fprintf(t.W, "# Out of bounds values : %d %s\n# Avg bus bandwidth    : %.4f\n",
		t.wrong, verdict, t.busTotal/float64(max(t.results, 1)))
	return err
}

// busFactor turns bytes per second into the rate on each link of an ideal
// ring, which does not depend on the number of ranks.
func busFactor(op Op, ranks int) float64 {
	others := float64(ranks-1) / float64(ranks)
	switch op {
	case AllReduce:
		return 2 * others
	case AllGather, ReduceScatter, AllToAll, AllToAllV:
		return others
	case PingPong:
		return 2
	}
	return 1
}

func decimals(v float64) string {
	if v >= 1000 {
		return fmt.Sprintf("%.0f", v)
	}
	return fmt.Sprintf("%.2f", v)
}
