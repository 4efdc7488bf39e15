// Package output carries the ranks' output to the launcher's, in bounded memory
// and with lines kept whole.
package output

import (
	"bytes"
	"errors"
	"io"
	"os"
	"reflect"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// maxHeld bounds the unfinished line that a stream holds back. A longer one
	// goes out as it comes, while the other streams wait for up to maxExclusive.
	maxHeld      = 16 << 10
	maxExclusive = 2 * time.Second
	// promptDelay is how long an unfinished line is held back if it may be a prompt.
	promptDelay = 100 * time.Millisecond
)

var errAbandoned = errors.New("its reader has stalled")

// A Console is a writer that the streams of many ranks share.
type Console struct {
	w    io.Writer
	lock chan struct{} // held by the stream that is writing; it guards what follows

	last        *Stream // which left a line unfinished, if one did
	midLine     bool    // and not by a carriage return
	joined, buf []byte

	writes    atomic.Int64 // begun and ended, so odd during one
	abandoned atomic.Bool
	err       atomic.Pointer[error]
}

// NewConsoles returns the consoles for two writers, either of which may be nil.
// They are one if the writers are one. Writes are concurrent only if one of two
// different writers is a file.
func NewConsoles(stdout, stderr io.Writer) (out, errs *Console) {
	out = &Console{w: stdout, lock: make(chan struct{}, 1)}
	errs = &Console{w: stderr, lock: out.lock}
	if a, b := stat(stdout), stat(stderr); a != nil && b != nil && os.SameFile(a, b) || equal(stdout, stderr) {
		return out, out
	} else if a != nil || b != nil {
		errs.lock = make(chan struct{}, 1)
	}
	return out, errs
}

func equal(a, b io.Writer) bool { return a != nil && reflect.ValueOf(a).Comparable() && a == b }

func stat(w io.Writer) os.FileInfo {
	if f, ok := w.(*os.File); ok {
		info, _ := f.Stat()
		return info
	}
	return nil
}

// File returns the writer if it is a file, or else nil.
func (c *Console) File() *os.File {
	f, _ := c.w.(*os.File)
	return f
}

// Progress returns a number that changes with every write, and whether one is under way.
func (c *Console) Progress() (n int64, writing bool) {
	n = c.writes.Load()
	return n, n%2 == 1
}

// Abandon makes all later writes fail. One that is under way may never return.
func (c *Console) Abandon() {
	c.abandoned.Store(true)
	c.err.CompareAndSwap(nil, &errAbandoned)
}

// Err returns the first error in writing.
func (c *Console) Err() error {
	if err := c.err.Load(); err != nil {
		return *err
	}
	return nil
}

func (c *Console) write(text []byte) error {
	if c.abandoned.Load() {
		return errAbandoned
	}
	if c.w == nil || len(text) == 0 {
		return nil
	}
	c.writes.Add(1)
	defer c.writes.Add(1)
	if _, err := c.w.Write(text); err != nil {
		c.err.CompareAndSwap(nil, &err)
		return err
	}
	return nil
}

// A Stream is one rank's writer to a Console.
type Stream struct {
	console *Console
	tag     string
	exact   bool // add nothing, not even a line's end
	prompts bool

	mu     sync.Mutex
	held   []byte
	shown  bool // its unfinished line, as a prompt
	locked bool // it has the console's lock
	timer  *time.Timer
}

// NewStream returns a stream that puts tag before each line. With no tag, a file
// gets exactly the bytes written, and an unfinished line shows after a moment.
func (c *Console) NewStream(tag string) *Stream {
	exact := tag == "" && c.File() != nil
	return &Stream{console: c, tag: tag, exact: exact, prompts: exact}
}

// ShowPrompts makes an unfinished line show after a moment. Call it before Write.
func (s *Stream) ShowPrompts() { s.prompts = true }

func (s *Stream) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// A carriage return ends a line, so that progress bars move, unless a line feed may follow.
	settled := bytes.TrimSuffix(p, []byte("\r"))
	whole := bytes.LastIndexByte(settled, '\n') + 1
	whole += bytes.LastIndexByte(settled[whole:], '\r') + 1
	var err error
	if whole > 0 {
		err, s.shown = s.emit(p[:whole]), false
		s.unlock()
	}
	switch rest := p[whole:]; {
	case len(rest) == 0 || err != nil:
	case s.locked:
		err = s.emit(rest)
	case s.shown: // the echo of what is being typed
		err = s.emit(rest)
		s.unlock()
	case len(s.held)+len(rest) > maxHeld:
		s.stopTimer()
		err = s.emit(rest)
		s.flushAfter(maxExclusive)
	default:
		if s.held = append(s.held, rest...); s.prompts && s.timer == nil {
			s.flushAfter(promptDelay)
		}
	}
	if err != nil {
		return 0, err
	}
	return len(p), nil
}

func (s *Stream) flushAfter(d time.Duration) {
	var timer *time.Timer
	timer = time.AfterFunc(d, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.timer == timer {
			s.shown = s.prompts
			_ = s.emit(nil) // the console keeps the error
			s.unlock()
		}
	})
	s.timer = timer
}

// Flush writes what is held back, and ends the line.
func (s *Stream) Flush() {
	s.mu.Lock()
	defer s.mu.Unlock()
	_ = s.emit(nil)
	if c := s.console; c.last == s {
		if c.last = nil; !s.exact {
			_ = c.write([]byte("\n"))
		}
	}
	s.unlock()
}

// emit takes the console's lock, and writes what is held back and then text.
func (s *Stream) emit(text []byte) error {
	c := s.console
	if !s.locked {
		c.lock <- struct{}{}
		s.locked = true
	}
	if len(s.held)+len(text) == 0 {
		return nil
	}
	if len(s.held) > 0 {
		c.joined = append(append(c.joined[:0], s.held...), text...)
		if text, s.held = c.joined, s.held[:0]; cap(s.held) > maxHeld/16 { // a long line is rare
			s.held = nil
		}
	}
	end := text[len(text)-1]
	if !s.exact {
		text = s.format(text)
	}
	if c.last, c.midLine = s, end != '\r'; end == '\n' {
		c.last = nil
	}
	return c.write(text)
}

// format starts a new line after another stream's unfinished one, and adds the tags.
func (s *Stream) format(text []byte) []byte {
	c := s.console
	c.buf = c.buf[:0]
	if c.last != nil && c.last != s {
		c.buf = append(c.buf, '\n')
	}
	starts := c.last != s || !c.midLine && text[0] != '\n'
	for i, b := range text {
		if starts {
			c.buf = append(c.buf, s.tag...)
		}
		c.buf = append(c.buf, b)
		starts = b == '\n' || b == '\r' && i+1 < len(text) && text[i+1] != '\n'
	}
	return c.buf
}

func (s *Stream) unlock() {
	s.stopTimer()
	if s.locked {
		s.locked = false
		<-s.console.lock
	}
}

func (s *Stream) stopTimer() {
	if s.timer != nil {
		s.timer.Stop()
		s.timer = nil
	}
}
