// Package auth proves that the two ends of a connection belong to one job.
//
// A rank checks in at the root with the proof that its launcher allows, which
// [Choose] picks. That leaves both ends with a session key, and every later
// connection of the world proves that key.
package auth

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"

	"github.com/clusterenv/sdk/internal/settings"
)

// ErrRefused says that the other end did not take this end's proof, or gave
// none that holds. To try again would not help.
var ErrRefused = errors.New("membership of the job was not proved")

// ErrOtherUser is an ErrRefused by which the other end is known to be no part of this user's job.
var ErrOtherUser = fmt.Errorf("%w: the other end belongs to another user; run all ranks as one user, or %s", ErrRefused, setSecret)

// A method is a way to prove membership. Its numbers go on the wire.
type method uint8

const (
	bySession method = iota + 1
	bySecret
	byJobKey
	byKeyFile
	byUser
	byMUNGE
	byPeerList
)

func (m method) String() string {
	switch m {
	case bySession:
		return "the session key"
	case bySecret:
		return settings.SecretVar
	case byJobKey:
		return "the launcher's key"
	case byKeyFile:
		return "the key file ~/" + keyFileName
	case byUser:
		return "the user id"
	case byMUNGE:
		return "MUNGE"
	case byPeerList:
		return "the platform's list of peers"
	}
	return "a proof that this version does not know"
}

const setSecret = "give every rank the same random " + settings.SecretVar

// remedy says what to do when two ends that both use m refuse each other.
func (m method) remedy() string {
	switch m {
	case bySecret:
		return "the other end has a different " + settings.SecretVar + "; give every rank the same one"
	case byKeyFile:
		return "the other end has a different ~/" + keyFileName + "; copy one such file to every host, or " + setSecret
	}
	return "the other end has a different key; start all ranks with one launcher, or " + setSecret
}

type key [sha256.Size]byte

func randomKey() (k key) {
	_, _ = rand.Read(k[:]) // never fails
	return k
}

// A distributor gets a listener's random key to those who may have it, where
// the ranks start with no key in common.
type distributor interface {
	// issue returns what the listener sends. host is the name that the dialer gives itself.
	issue(conn net.Conn, host string, k key) ([]byte, error)
	// redeem returns the key in what the listener sent, if the listener may be trusted. issued is empty after a refusal.
	redeem(conn net.Conn, issued []byte) (key, error)
}

// A Proof is one process's means to prove membership and to check it. It may be used concurrently.
type Proof struct {
	method      method
	key         key
	distributor distributor // nil if all ranks start with the key
}

// FromSecret returns the proof of a key that the user gave every rank.
func FromSecret(secret string) *Proof { return shared(bySecret, secret) }

func shared(m method, text string) *Proof { return &Proof{method: m, key: sha256.Sum256([]byte(text))} }

func distributed(m method, d distributor) *Proof {
	return &Proof{method: m, key: randomKey(), distributor: d}
}

// String names the kind of proof, and never shows a key.
func (p *Proof) String() string { return p.method.String() }

// Session returns the proof that Dial gives those whom p accepts.
func (p *Proof) Session() *Proof { return &Proof{method: bySession, key: p.key} }

// Dial runs the dialer's side, and returns the proof for the world's later
// connections. transcript is what the two ends have said so far, with a nonce
// from each, and host is this host's name. The dialer proves first, so a
// stranger gets nothing to guess a key from by connecting.
func (p *Proof) Dial(conn net.Conn, transcript []byte, host string) (*Proof, error) {
	k := p.key
	if p.distributor != nil {
		issued, err := p.ask(conn, []byte(host))
		if err != nil {
			return nil, err
		}
		if k, err = p.distributor.redeem(conn, issued); err != nil {
			return nil, err
		}
	}
	got, err := p.ask(conn, p.mac(k, "dialer", conn.RemoteAddr(), transcript))
	if err != nil {
		return nil, err
	}
	if !hmac.Equal(got, p.mac(k, "listener", conn.RemoteAddr(), transcript)) {
		return nil, p.method.refusal()
	}
	return &Proof{method: bySession, key: k}, nil
}

// Accept runs the listener's side.
func (p *Proof) Accept(conn net.Conn, transcript []byte) error {
	if p.distributor != nil {
		err := p.answer(conn, func(host []byte) ([]byte, error) { return p.distributor.issue(conn, string(host), p.key) })
		if err != nil {
			return err
		}
	}
	return p.answer(conn, func(got []byte) ([]byte, error) {
		if !hmac.Equal(got, p.mac(p.key, "dialer", conn.LocalAddr(), transcript)) {
			return nil, p.method.refusal()
		}
		return p.mac(p.key, "listener", conn.LocalAddr(), transcript), nil
	})
}

func (m method) refusal() error { return fmt.Errorf("%w: %s", ErrRefused, m.remedy()) }

// mac covers the method, so that neither end can be talked into another. At
// check-in it also covers the listener's port: a user who holds an earlier port
// of the root's series cannot pass a rank's connection on to the root.
func (p *Proof) mac(k key, role string, listener net.Addr, transcript []byte) []byte {
	var port uint16
	if tcp, ok := listener.(*net.TCPAddr); ok && p.method != bySession {
		port = uint16(tcp.Port)
	}
	h := hmac.New(sha256.New, k[:])
	h.Write(binary.LittleEndian.AppendUint16(append([]byte(role), byte(p.method)), port))
	h.Write(transcript)
	return h.Sum(nil)
}

func (p *Proof) ask(conn net.Conn, request []byte) ([]byte, error) {
	if err := p.write(conn, request); err != nil {
		return nil, err
	}
	return p.read(conn)
}

// answer replies to one request. An empty reply tells the dialer that it is refused, and by which method.
func (p *Proof) answer(conn net.Conn, reply func(request []byte) ([]byte, error)) error {
	body, err := p.read(conn)
	if err != nil && !errors.Is(err, ErrRefused) {
		return err
	}
	if err == nil {
		body, err = reply(body)
	}
	if written := p.write(conn, body); err == nil {
		return written
	}
	return err
}

// A message is a method, a length and a body. Like the hello, it is frozen.
const (
	headerSize = 3
	maxBody    = 4 << 10
)

func (p *Proof) write(w io.Writer, body []byte) error {
	_, err := w.Write(append(binary.LittleEndian.AppendUint16([]byte{byte(p.method)}, uint16(len(body))), body...))
	return err
}

func (p *Proof) read(r io.Reader) ([]byte, error) {
	var header [headerSize]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return nil, err
	}
	size := binary.LittleEndian.Uint16(header[1:])
	if size > maxBody {
		return nil, fmt.Errorf("%w: the other end sent no proof", ErrRefused)
	}
	body := make([]byte, size)
	if _, err := io.ReadFull(r, body); err != nil {
		return nil, err
	}
	if theirs := method(header[0]); theirs != p.method {
		return nil, fmt.Errorf("%w: this end uses %v, and the other %v; %s (Open MPI's mpirun passes it to other hosts only with -x)",
			ErrRefused, p.method, theirs, setSecret)
	}
	return body, nil
}
