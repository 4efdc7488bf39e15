// Package evidence works out why a rank failed, from what it wrote to its
// standard error and from the kernel's count of OOM kills.
package evidence

import (
	"bytes"
	"regexp"
	"strings"
	"sync"
	"time"
	"unicode"
)

// A Recorder's memory is bounded by these.
const (
	maxLine     = 500
	recentLines = 64
	// A long trace keeps its first and its last lines.
	traceHead, traceTail = 24, 40
)

const (
	pythonHeader = "Traceback (most recent call last):"
	// The lines of an exception's message come within burst of each other, and
	// at most messageLines are kept.
	burst        = 100 * time.Millisecond
	messageLines = 6
)

var colors = regexp.MustCompile("\x1b\\[[0-9;]*m")

type line struct {
	text []byte
	at   time.Time
}

// A Recorder follows one rank's output. It may be used concurrently.
type Recorder struct {
	mu      sync.Mutex
	partial []byte
	recent  [recentLines]line // a ring
	count   int               // of all lines
	trace   *trace            // the latest
}

// A trace is a Python traceback, with those chained to it, or a Go panic.
type trace struct {
	state        traceState
	lines        []string
	omitted      int
	began, grown time.Time
	// origin is the first exception's message and summary the last one's first line.
	origin, summary string
	chained         bool
	extra           int // lines since the summary
}

type traceState int

const (
	inFrames traceState = iota
	inMessage
	mayBePanic // it begins as a panic does, and no goroutine has followed yet
	inPanic
	complete
)

// Record notes output that came at the given time.
func (r *Recorder) Record(text []byte, at time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for len(text) > 0 {
		piece, rest, whole := bytes.Cut(text, []byte("\n"))
		piece = bytes.TrimSuffix(piece, []byte("\r"))
		if i := bytes.LastIndexByte(piece, '\r'); i >= 0 { // a progress bar was redrawn
			r.partial, piece = r.partial[:0], piece[i+1:]
		}
		r.partial = append(r.partial, piece[:min(len(piece), maxLine-len(r.partial))]...)
		if text = rest; whole {
			r.endLine(at)
		}
	}
}

func (r *Recorder) endLine(at time.Time) {
	text := r.partial
	if bytes.IndexByte(text, '\x1b') >= 0 { // Python colors its tracebacks on a terminal
		text = colors.ReplaceAll(text, nil)
	}
	text = withoutRank(text)
	r.scan(text, at)
	if len(text) > 0 {
		slot := &r.recent[r.count%recentLines]
		slot.text, slot.at = append(slot.text[:0], text...), at
		r.count++
	}
	r.partial = r.partial[:0]
}

// withoutRank removes the "[rank3]: " that PyTorch puts before a traceback's lines.
func withoutRank(text []byte) []byte {
	if rest, ok := bytes.CutPrefix(text, []byte("[rank")); ok {
		if rest, ok = bytes.CutPrefix(bytes.TrimLeft(rest, "0123456789"), []byte("]:")); ok {
			return bytes.TrimPrefix(rest, []byte(" "))
		}
	}
	return text
}

// back returns the nth line from the end, counting from 1.
func (r *Recorder) back(n int) line {
	if n > min(r.count, recentLines) {
		return line{}
	}
	return r.recent[(r.count-n)%recentLines]
}

func startsWith(text []byte, prefixes ...string) bool {
	for _, prefix := range prefixes {
		if len(text) >= len(prefix) && string(text[:len(prefix)]) == prefix {
			return true
		}
	}
	return false
}

func (r *Recorder) scan(text []byte, at time.Time) {
	t := r.trace
	switch {
	case bytes.HasSuffix(text, []byte(pythonHeader)):
		r.beginTraceback(text, at)
	case startsWith(text, "panic: ", "fatal error: ") && (t == nil || t.state != mayBePanic || at.Sub(t.grown) > burst):
		r.trace = &trace{state: mayBePanic, began: at, origin: string(text), summary: string(text)}
		r.trace.add(text, at)
	case startsWith(text, "SyntaxError: ", "IndentationError: ") && (t == nil || t.state != inFrames): // these have no header
		r.trace = &trace{state: complete, began: at, origin: string(text), summary: string(text)}
		for n := 3; n > 0; n-- {
			if before := r.back(n).text; startsWith(before, " ") {
				r.trace.add(before, at)
			}
		}
		r.trace.add(text, at)
	case t != nil && t.state != complete:
		t.extend(text, at)
	}
}

func (r *Recorder) beginTraceback(text []byte, at time.Time) {
	t, before := r.trace, r.back(1).text
	recent := t != nil && t.state != mayBePanic && at.Sub(t.grown) < 10*time.Second
	switch {
	case recent && isChainLink(before):
		t.state, t.chained = inFrames, true
		t.add(before, at)
	case recent && t.state == inMessage && startsWith(text, "Original "): // a data loader's, inside the message
		t.state = inFrames
	case startsWith(before, "Exception ignored"), recent && startsWith(before, "Exception in thread", "Process "):
		if t != nil && t.state != mayBePanic { // what breaks while Python shuts down is no cause
			t.state = complete
		}
		return
	default:
		t = &trace{began: at}
	}
	r.trace = t
	t.add([]byte(pythonHeader), at)
}

func isChainLink(text []byte) bool {
	return startsWith(text, "During handling of the above exception", "The above exception was the direct cause")
}

func (t *trace) extend(text []byte, at time.Time) {
	switch t.state {
	case inFrames:
		if len(text) > 0 && text[0] != ' ' {
			t.state, t.summary, t.extra = inMessage, string(text), 0
			if !t.chained {
				t.origin = t.summary
			}
		}
	case inMessage:
		if t.extra++; t.extra > messageLines || at.Sub(t.grown) > burst || isChainLink(text) || startsWith(text, "[W", "Exception ") {
			t.state = complete
			return
		}
		if !t.chained {
			t.origin += "\n" + string(text)
		}
	default:
		if startsWith(text, "goroutine ", "runtime stack:") {
			t.state = inPanic
		}
		if len(t.lines) == traceHead+traceTail { // the goroutine that failed comes first
			if t.state == inPanic {
				t.state = complete
			}
			return
		}
	}
	t.add(text, at)
}

func (t *trace) add(text []byte, at time.Time) {
	if len(t.lines) == traceHead+traceTail {
		t.lines = append(t.lines[:traceHead], t.lines[traceHead+1:]...)
		t.omitted++
	}
	t.lines, t.grown = append(t.lines, string(text)), at
}

// Printable returns text with nothing in it that a terminal would act on.
func Printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\n' && r != '\t' {
			return -1
		}
		return r
	}, text)
}
