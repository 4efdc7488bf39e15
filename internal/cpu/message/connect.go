package message

import (
	"bytes"
	"context"
	"crypto/rand"
	"io"
	"net"
	"os"

	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/transport/shm"
)

// A stream begins on a connection that the sender has dialed. The sender offers
// the name of a Unix socket, or zeros. There the receiver fetches a ring, and
// that socket becomes the doorbell. Once the receiver has registered the stream,
// it answers which of the two carries it.
const (
	offerBytes = 64

	overTCP  = 'T'
	overRing = 'R'
)

// dial opens the stream of w, to rank.
func (e *Endpoint) dial(w *writer, rank int) error {
	conn, err := e.World.Dial(e.ctx, rank, wire.ForTagged)
	if err != nil {
		return err
	}
	defer context.AfterFunc(e.ctx, func() { conn.Close() })()
	var offer ringOffer
	if e.Local(rank) {
		offer.open()
	}
	answer := []byte{0}
	if _, err = conn.Write(offer.name[:]); err == nil {
		_, err = io.ReadFull(conn, answer)
	}
	stream := conn
	if ring, doorbell := offer.finish(answer[0] == overRing); ring != nil {
		w.ring, stream = ring, doorbell
		conn.Close()
	} else if err == nil && answer[0] != overTCP {
		err = wire.ErrMalformed
	}
	if err != nil {
		conn.Close()
		return err
	}
	w.socket, err = newSocket(stream)
	return err
}

// A ringOffer serves a new ring to the first process of this user that connects.
type ringOffer struct {
	name     [offerBytes]byte
	ring     *ring
	listener *net.UnixListener
	doorbell chan *net.UnixConn
}

// open leaves the name empty if it fails, and the stream goes over TCP.
func (o *ringOffer) open() {
	file, err := shm.CreateFile(ringBytes)
	if err != nil {
		return
	}
	name := "@clusterenv-" + rand.Text()
	if o.ring, err = mapRing(file); err == nil {
		o.listener, err = net.ListenUnix("unix", &net.UnixAddr{Name: name})
	}
	if err != nil {
		file.Close()
		return
	}
	copy(o.name[:], name)
	o.doorbell = make(chan *net.UnixConn, 1)
	go func() {
		defer close(o.doorbell)
		defer file.Close()
		defer o.listener.Close()
		for {
			conn, err := o.listener.AcceptUnix()
			if err != nil {
				return
			}
			if shm.Send(conn, []*os.File{file}) == nil {
				o.doorbell <- conn
				return
			}
			conn.Close()
		}
	}()
}

// finish returns the ring and its doorbell if the offer was taken, and releases all else.
func (o *ringOffer) finish(taken bool) (*ring, net.Conn) {
	if o.listener != nil {
		o.listener.Close()
		if conn := <-o.doorbell; conn != nil && taken {
			return o.ring, conn
		} else if conn != nil {
			conn.Close()
		}
	}
	if o.ring != nil {
		o.ring.unmap()
	}
	return nil, nil
}

// accept sets up and registers r, whose sender has dialed conn. It closes conn or gives it to r.
func (e *Endpoint) accept(r *reader, conn net.Conn) error {
	defer context.AfterFunc(e.ctx, func() { conn.Close() })()
	var offer [offerBytes]byte
	_, err := io.ReadFull(conn, offer[:])
	if err != nil {
		conn.Close()
		return err
	}
	stream, answer := conn, byte(overTCP)
	if ring, doorbell := e.fetchRing(string(bytes.TrimRight(offer[:], "\x00"))); ring != nil {
		defer conn.Close()
		r.ring, stream, answer = ring, doorbell, overRing
	} else {
		r.buffer = make([]byte, readAhead)
	}
	if r.socket, err = newSocket(stream); err != nil {
		return err
	}
	e.register(r)
	_, err = conn.Write([]byte{answer})
	return err
}

// fetchRing returns the ring that is offered under name, and its doorbell, or nil.
func (e *Endpoint) fetchRing(name string) (*ring, net.Conn) {
	if name == "" {
		return nil, nil
	}
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: name})
	if err != nil {
		return nil, nil
	}
	defer context.AfterFunc(e.ctx, func() { conn.Close() })()
	files, err := shm.Receive(conn)
	defer shm.CloseAll(files)
	if err == nil && len(files) == 1 {
		if ring, err := mapRing(files[0]); err == nil {
			return ring, conn
		}
	}
	conn.Close()
	return nil, nil
}
