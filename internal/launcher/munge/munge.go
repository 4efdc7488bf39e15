// Package munge makes and decodes MUNGE credentials. It speaks to the local
// daemon over its socket, so it needs no libmunge and no cgo.
package munge

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"syscall"
	"time"
)

// AnyUser lets every user decode a credential.
const AnyUser = math.MaxUint32

// The numbers of the daemon's protocol, version 4.
const (
	magic   = 0x00606d4b
	version = 4

	encodeRequest = 2 // a reply's type is its request's plus one
	decodeRequest = 4

	cipherAES128 = 4 // named, because a site's default may be no cipher
	macDefault   = 1
	zipNone      = 0

	statusBadCredential = 8 // this and all later ones are about the credential
	statusReplayed      = 17
)

const (
	maxReply   = 64 << 10
	timeout    = 10 * time.Second
	retryPause = 10 * time.Millisecond
)

var order = binary.BigEndian

type header struct {
	Magic                uint32
	Version, Type, Retry uint8
	Size                 uint32
}

// A Daemon is the path of munged's socket.
type Daemon string

// A Credential is what Decode finds in one.
type Credential struct {
	From, For uint32 // the user who made it, and the only one who may decode it
	Payload   []byte
}

type statusError struct {
	status byte
	text   string
}

func (e *statusError) Error() string { return "munged: " + e.text }

// Rejected reports whether err is the daemon's verdict on a credential, and not a failure to get one.
func Rejected(err error) bool {
	e, ok := errors.AsType[*statusError](err)
	return ok && e.status >= statusBadCredential
}

// Encode returns an encrypted credential that only uid can decode, on any host of the cluster.
func (d Daemon) Encode(payload []byte, uid uint32) ([]byte, error) {
	const noRealm, defaultLifetime, anyGroup = 0, 0, math.MaxUint32
	request := []byte{cipherAES128, macDefault, zipNone, noRealm}
	for _, n := range []uint32{defaultLifetime, uid, anyGroup, uint32(len(payload))} {
		request = order.AppendUint32(request, n)
	}
	r, err := d.call(encodeRequest, append(request, payload...))
	if err != nil {
		return nil, err
	}
	credential := r.take(int(r.uint32()))
	return credential, r.err
}

// Decode checks a credential. One that this host has decoded before is no
// error, since each rank of a host decodes the same one.
func (d Daemon) Decode(credential []byte) (Credential, error) {
	r, err := d.call(decodeRequest, append(order.AppendUint32(nil, uint32(len(credential))), credential...))
	if err != nil {
		return Credential{}, err
	}
	var c Credential
	r.take(3)  // the cipher, MAC and compression
	r.short()  // the realm
	r.uint32() // the lifetime
	r.short()  // the maker's address
	r.take(8)  // the times of encoding and decoding
	c.From, _ = r.uint32(), r.uint32()
	c.For, _ = r.uint32(), r.uint32()
	c.Payload = r.take(int(r.uint32()))
	return c, r.err
}

// call returns the reply after its status.
func (d Daemon) call(kind uint8, request []byte) (*reader, error) {
	deadline := time.Now().Add(timeout)
	conn, err := net.Dial("unix", string(d))
	for errors.Is(err, syscall.EAGAIN) && time.Now().Before(deadline) { // its backlog is full
		time.Sleep(retryPause)
		conn, err = net.Dial("unix", string(d))
	}
	if err != nil {
		return nil, fmt.Errorf("munged: %w", err)
	}
	defer conn.Close()
	_ = conn.SetDeadline(deadline)
	body, err := roundTrip(conn, kind, request)
	if err != nil {
		return nil, fmt.Errorf("munged at %s: %w", d, err)
	}
	r := &reader{rest: body}
	status, text := r.byte(), r.short()
	if status != 0 && status != statusReplayed {
		return nil, &statusError{status, string(bytes.TrimRight(text, "\x00"))}
	}
	return r, nil
}

func roundTrip(conn net.Conn, kind uint8, request []byte) ([]byte, error) {
	h := header{Magic: magic, Version: version, Type: kind, Size: uint32(len(request))}
	message, _ := binary.Append(nil, order, h) // its size is fixed
	if _, err := conn.Write(append(message, request...)); err != nil {
		return nil, err
	}
	if err := binary.Read(conn, order, &h); err != nil {
		return nil, err
	}
	if h.Magic != magic || h.Version != version || h.Type != kind+1 || h.Size > maxReply {
		return nil, errMalformed
	}
	body := make([]byte, h.Size)
	_, err := io.ReadFull(conn, body)
	return body, err
}

var errMalformed = errors.New("the reply is not in MUNGE's protocol")

// A reader takes fields off a reply. Past the end it gives zeros, and sets err.
type reader struct {
	rest []byte
	err  error
}

func (r *reader) take(n int) (field []byte) {
	if n > len(r.rest) {
		r.rest, r.err = nil, errMalformed
		return make([]byte, 4)
	}
	field, r.rest = r.rest[:n], r.rest[n:]
	return field
}

func (r *reader) byte() byte     { return r.take(1)[0] }
func (r *reader) uint32() uint32 { return order.Uint32(r.take(4)) }
func (r *reader) short() []byte  { return r.take(int(r.byte())) }
