package pmi

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"golang.org/x/sys/unix"
)

// pollInterval is how soon a wait on a descriptor notices that its context has ended.
const pollInterval = 50 * time.Millisecond

// Open returns a client on the inherited descriptor PMI_FD. It sends nothing,
// and neither takes the descriptor over nor changes its mode, since MPI may
// use it next.
func Open(fd int) (*Client, error) {
	// If the descriptor was closed on the way here, this program may have
	// reused its number. Go would have marked that one close-on-exec.
	flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
	if err != nil || flags&unix.FD_CLOEXEC != 0 {
		return nil, fmt.Errorf("descriptor %d was closed before it reached this process", fd)
	}
	if _, err := unix.Getpeername(fd); err != nil {
		return nil, fmt.Errorf("descriptor %d is not the launcher's socket: %w", fd, err)
	}
	return &Client{conn: descriptor(fd)}, nil
}

type descriptor int

func (d descriptor) await(ctx context.Context, events int16) error {
	for ctx.Err() == nil {
		n, err := unix.Poll([]unix.PollFd{{Fd: int32(d), Events: events}}, int(pollInterval.Milliseconds()))
		if !errors.Is(err, unix.EINTR) && (n > 0 || err != nil) {
			return err
		}
	}
	return context.Cause(ctx)
}

func transient(err error) bool { return errors.Is(err, unix.EINTR) || errors.Is(err, unix.EAGAIN) }

func (d descriptor) send(ctx context.Context, p []byte) error {
	for len(p) > 0 {
		if err := d.await(ctx, unix.POLLOUT); err != nil {
			return err
		}
		n, err := unix.SendmsgN(int(d), p, nil, nil, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL)
		if err != nil && !transient(err) {
			return err
		}
		p = p[max(n, 0):]
	}
	return nil
}

func (d descriptor) receive(ctx context.Context, p []byte) (int, error) {
	for {
		if err := d.await(ctx, unix.POLLIN); err != nil {
			return 0, err
		}
		switch n, _, err := unix.Recvfrom(int(d), p, unix.MSG_DONTWAIT); {
		case err == nil && n == 0:
			return 0, io.ErrUnexpectedEOF
		case !transient(err):
			return n, err
		}
	}
}

// Dial returns a client with a connection of its own to PMI_PORT. Call
// Identify first, and Close last.
func Dial(ctx context.Context, address string) (*Client, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	return &Client{conn: connection{conn}}, nil
}

// Private reports whether only the job's own processes can read the store.
// PMI_PORT serves whoever connects.
func (c *Client) Private() bool {
	_, inherited := c.conn.(descriptor)
	return inherited
}

// Close releases the connection that Dial made.
func (c *Client) Close() {
	if conn, ok := c.conn.(connection); ok {
		conn.Close()
	}
}

type connection struct{ net.Conn }

func (c connection) during(ctx context.Context, do func([]byte) (int, error), p []byte) (int, error) {
	defer context.AfterFunc(ctx, func() { c.Close() })()
	n, err := do(p)
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return n, err
}

func (c connection) send(ctx context.Context, p []byte) error {
	_, err := c.during(ctx, c.Write, p)
	return err
}

func (c connection) receive(ctx context.Context, p []byte) (int, error) {
	return c.during(ctx, c.Read, p)
}
