package output

import (
	"errors"
	"io"
	"os"
	"sync"
	"syscall"
	"time"
)

const (
	readSize = 8 << 10
	// maxBacklog is what a pipe holds by default, and a read more.
	maxBacklog = 64<<10 + readSize
	// largestPipe bounds what is read after Close, from a writer that goes on.
	largestPipe = 1 << 20
)

// A Pipe copies one stream of one rank to a writer.
type Pipe struct {
	// End is the rank's end. Close it once the rank has started.
	End *os.File

	src      *os.File
	raw      syscall.RawConn
	terminal *os.File // which src imitates, or nil
	done     chan struct{}

	mu      sync.Mutex
	observe func([]byte) []byte
	backlog []byte // read, and not yet taken by the copier
	ended   bool
	closing bool
	late    int   // bytes read since Close
	err     error // of the writer
}

// NewPipe starts to copy to dst. Observe sees the bytes first, as soon as they
// are read, and returns those to copy. If like is a terminal, so is the pipe.
// When dst fails, the rank finds its pipe broken. Flush is called after the last write.
func NewPipe(dst io.Writer, flush func(), like *os.File, observe func([]byte) []byte) (*Pipe, error) {
	p := &Pipe{observe: observe, done: make(chan struct{})}
	var err error
	if IsTerminal(like) {
		if p.src, p.End, err = openTerminal(); err == nil {
			p.terminal = like
		}
	}
	if p.terminal == nil {
		if p.src, p.End, err = os.Pipe(); err != nil {
			return nil, err
		}
	}
	p.raw, _ = p.src.SyscallConn() // fails only for a nil file
	p.Resize()
	go p.copy(dst, flush)
	return p, nil
}

// IsTerminal reports whether f, which may be nil, is a terminal.
func IsTerminal(f *os.File) (is bool) {
	control(f, func(fd int) { is = isTerminal(fd) })
	return is
}

// control avoids File.Fd, which makes a file blocking.
func control(f *os.File, use func(fd int)) {
	if raw, err := f.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { use(int(fd)) })
	}
}

// Resize gives a terminal the size of the one that it imitates.
func (p *Pipe) Resize() {
	if p.terminal != nil {
		copySize(p.src, p.terminal)
	}
}

func (p *Pipe) copy(dst io.Writer, flush func()) {
	defer close(p.done)
	defer flush()
	defer p.src.Close()
	for ended := false; !ended; {
		var batch []byte
		err := p.raw.Read(func(fd uintptr) bool {
			p.mu.Lock()
			defer p.mu.Unlock()
			for len(p.backlog) == 0 && p.read(int(fd)) {
				continue
			}
			batch, p.backlog = p.backlog, nil
			ended = p.ended || p.closing && (len(batch) == 0 || p.late > largestPipe)
			return ended || len(batch) > 0
		})
		if errors.Is(err, os.ErrDeadlineExceeded) { // see wake
			err = p.src.SetReadDeadline(time.Time{})
		}
		if len(batch) > 0 {
			_, err = dst.Write(batch)
			p.mu.Lock()
			p.err = err
			if p.backlog == nil && cap(batch) <= readSize {
				p.backlog = batch[:0]
			}
			p.mu.Unlock()
		}
		if err != nil {
			return
		}
	}
}

// Err returns the writer's error for which the pipe was broken, or nil.
func (p *Pipe) Err() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.err
}

var readBuffers = sync.Pool{New: func() any { return new([readSize]byte) }}

// read adds to the backlog without waiting, and reports whether there was anything.
func (p *Pipe) read(fd int) bool {
	buf := readBuffers.Get().(*[readSize]byte)
	defer readBuffers.Put(buf)
	n, err := syscall.Read(fd, buf[:])
	if n <= 0 {
		p.ended = !errors.Is(err, syscall.EAGAIN) && !errors.Is(err, syscall.EINTR)
		return errors.Is(err, syscall.EINTR)
	}
	if p.closing {
		p.late += n
	}
	if p.backlog == nil {
		p.backlog = make([]byte, 0, readSize)
	}
	p.backlog = append(p.backlog, p.observe(buf[:n])...)
	return true
}

// wake makes the copier look again, even if there is nothing to read.
func (p *Pipe) wake() { _ = p.src.SetReadDeadline(time.Now()) }

// Sync returns once the observer has seen what the pipe holds, even if the writer has stalled.
func (p *Pipe) Sync() {
	control(p.src, func(fd int) {
		p.mu.Lock()
		defer p.mu.Unlock()
		for n := 0; n < maxBacklog/512 && len(p.backlog) < maxBacklog && p.read(fd); n++ {
			continue
		}
	})
	p.wake()
}

// Close ends the stream after what it holds now, even if some process keeps it
// open. The channel is closed when all of that has been copied.
func (p *Pipe) Close() <-chan struct{} {
	p.mu.Lock()
	p.closing = true
	p.mu.Unlock()
	p.wake()
	return p.done
}
