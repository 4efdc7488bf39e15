// Package pmi speaks the PMI-1 wire protocol, by which Hydra (the mpiexec of
// MPICH and Intel MPI) gives a job a key-value store and a barrier.
//
// A message is one line of key=value words, and each request has one reply.
package pmi

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// maxLine is far above the 1024 bytes that Hydra allows a line.
const maxLine = 64 << 10

var errRefused = errors.New("refused")

// A transport carries bytes to and from the launcher until ctx ends.
type transport interface {
	send(ctx context.Context, p []byte) error
	receive(ctx context.Context, p []byte) (int, error)
}

// A Client is one rank's session. It is not for concurrent use.
type Client struct {
	conn   transport
	store  string
	unread []byte
	broken error // a reply is outstanding, so later ones cannot be matched
}

type message map[string]string

// parseMessage reads a line's words, in any order. Words without "=" belong to
// a free-text value, which this package has no use for.
func parseMessage(line string) (message, error) {
	m := message{}
	for word := range strings.FieldsSeq(line) {
		if key, value, ok := strings.Cut(word, "="); ok {
			m[key] = value
		}
	}
	if m["cmd"] == "" {
		return nil, fmt.Errorf("the launcher sent %.80q, which is not PMI-1", line)
	}
	return m, nil
}

func (c *Client) read(ctx context.Context, want string) (message, error) {
	for {
		if line, rest, whole := bytes.Cut(c.unread, []byte("\n")); whole {
			c.unread = rest
			m, err := parseMessage(string(line))
			if err == nil && m["cmd"] != want {
				err = fmt.Errorf("the launcher sent %.80q in place of %s", line, want)
			}
			return m, err
		}
		if len(c.unread) > maxLine {
			return nil, errors.New("the launcher sent a line with no end")
		}
		var buf [2048]byte
		n, err := c.conn.receive(ctx, buf[:])
		if err != nil {
			return nil, err
		}
		c.unread = append(c.unread, buf[:n]...)
	}
}

// call sends a request and returns the reply, whose command must be want.
func (c *Client) call(ctx context.Context, request, want string) (reply message, err error) {
	if c.broken != nil {
		return nil, c.broken
	}
	if err = c.conn.send(ctx, []byte("cmd="+request+"\n")); err == nil {
		reply, err = c.read(ctx, want)
	}
	name, _, _ := strings.Cut(request, " ")
	if err != nil {
		c.broken = fmt.Errorf("PMI %s: %w", name, err)
		return nil, c.broken
	}
	if rc := reply["rc"]; rc != "" && rc != "0" {
		return nil, fmt.Errorf("PMI %s: %w with rc=%.20s %.80s", name, errRefused, rc, reply["msg"])
	}
	return reply, nil
}

// Identify opens a session on PMI_PORT, where the launcher tells a process its
// rank and the size in return for PMI_ID.
func (c *Client) Identify(ctx context.Context, id int) (rank, size int, err error) {
	if _, err := c.call(ctx, "initack pmiid="+strconv.Itoa(id), "initack"); err != nil {
		return 0, 0, err
	}
	values := map[string]int{}
	for _, key := range []string{"size", "rank", "debug"} {
		m, err := c.read(ctx, "set")
		if err == nil {
			values[key], err = strconv.Atoi(m[key])
		}
		if err != nil {
			c.broken = fmt.Errorf("PMI initack: %s: %w", key, err)
			return 0, 0, c.broken
		}
	}
	return values["rank"], values["size"], nil
}

// Init begins the session, unless it has begun, and returns the name of the
// job's store, which no other job has. Hydra ends the whole job if a rank
// closes its connection between Init and Finalize.
func (c *Client) Init(ctx context.Context) (store string, err error) {
	if c.store != "" {
		return c.store, nil
	}
	if _, err := c.call(ctx, "init pmi_version=1 pmi_subversion=1", "response_to_init"); err != nil {
		return "", err
	}
	reply, err := c.call(ctx, "get_my_kvsname", "my_kvsname")
	if c.store = reply["kvsname"]; err == nil && c.store == "" {
		err = errors.New("PMI get_my_kvsname: the reply has no name")
	}
	return c.store, err
}

// Finalize ends the session. On PMI_FD there can never be another, not even MPI_Init's.
func (c *Client) Finalize(ctx context.Context) error {
	_, err := c.call(ctx, "finalize", "finalize_ack")
	return err
}
