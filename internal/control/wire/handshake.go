package wire

import (
	"bytes"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"io"
)

// Version numbers everything that follows the handshake, the layout of shared
// memory and the choice of algorithms included. The handshake itself is frozen,
// so that ranks of any two versions can tell each other which they speak.
const Version = 1

// MaxRanks bounds the size of a job.
const MaxRanks = 1 << 17

const (
	magic     = "\x89CLUSENV"
	nonceSize = 16
	hostSize  = 96
	helloSize = len(magic) + 2 + 1 + len(JobKey{}) + 8 + 8 + 4 + 4 + nonceSize + hostSize
)

// The ways in which a handshake is refused.
var (
	ErrStranger = errors.New("another program or job answered")
	ErrSecret   = errors.New("the other end has a different CLUSTERENV_SECRET; give every rank the same one")
)

// A JobKey identifies one kind of meeting of one job.
type JobKey [16]byte

// KeyOf returns the key of a job's meetings on a topic.
func KeyOf(job, topic string) JobKey {
	sum := sha256.Sum256(Encoder(nil).Text(job).Text(topic))
	return JobKey(sum[:])
}

// Purpose says what a connection is for.
type Purpose uint8

// The purposes.
const (
	ForCheckIn     Purpose = iota + 1 // to the root
	ForProbe                          // only to learn that a rank is there
	ForControl                        // control frames
	ForCollectives                    // the data of collectives, both ways
	ForMessages                       // point-to-point data, from the dialer
)

// A Hello is what each end of a connection says first.
type Hello struct {
	Version    uint16
	Purpose    Purpose
	Job        JobKey
	Generation uint64 // tells a job's worlds apart; 0 until the world is whole
	Instance   uint64 // lets a root recognise itself behind another address
	Rank, Size int
	Host       string
}

func (h Hello) encode() []byte {
	le := binary.LittleEndian
	b := append(le.AppendUint16(append(make([]byte, 0, helloSize), magic...), h.Version), byte(h.Purpose))
	b = le.AppendUint64(le.AppendUint64(append(b, h.Job[:]...), h.Generation), h.Instance)
	b = le.AppendUint32(le.AppendUint32(b, uint32(h.Rank)), uint32(h.Size))
	rest := b[len(b):helloSize]
	_, _ = rand.Read(rest[:nonceSize]) // never fails
	copy(rest[nonceSize:], h.Host)
	return b[:helloSize]
}

// readHello returns a hello of job, decoded and as it was sent.
func readHello(r io.Reader, job JobKey) (Hello, []byte, error) {
	raw := make([]byte, helloSize)
	n, err := io.ReadAtLeast(r, raw, len(magic))
	if err != nil {
		return Hello{}, nil, err
	}
	if string(raw[:len(magic)]) != magic {
		return Hello{}, nil, ErrStranger
	}
	if _, err := io.ReadFull(r, raw[n:]); err != nil {
		return Hello{}, nil, err
	}
	rest := raw[len(magic):]
	take := func(n int) (field []byte) {
		field, rest = rest[:n], rest[n:]
		return field
	}
	le := binary.LittleEndian
	h := Hello{
		Version:    le.Uint16(take(2)),
		Purpose:    Purpose(take(1)[0]),
		Job:        JobKey(take(len(JobKey{}))),
		Generation: le.Uint64(take(8)),
		Instance:   le.Uint64(take(8)),
		Rank:       int(le.Uint32(take(4))),
		Size:       int(le.Uint32(take(4))),
		Host:       string(bytes.TrimRight(rest[nonceSize:], "\x00")),
	}
	if h.Job != job || h.Rank >= h.Size || h.Size > MaxRanks {
		return Hello{}, nil, ErrStranger
	}
	return h, raw, nil
}

// A Greeting is the dialer's half-done handshake. The listener acts on a
// connection only after Prove, so a dialer may greet several and keep one.
type Greeting struct {
	Peer       Hello
	transcript []byte
}

// Greet exchanges hellos with a listener of the same job.
func Greet(conn io.ReadWriter, own Hello) (Greeting, error) {
	sent := own.encode()
	if _, err := conn.Write(sent); err != nil {
		return Greeting{}, err
	}
	peer, received, err := readHello(conn, own.Job)
	return Greeting{peer, append(sent, received...)}, err
}

// Prove shows that the dialer has the secret, and checks that the listener has
// it. The dialer goes first, so a stranger learns nothing by connecting.
func (g Greeting) Prove(conn io.ReadWriter, secret string) error {
	if _, err := conn.Write(proof(secret, "dialer", g.transcript)); err != nil {
		return err
	}
	return readProof(conn, secret, "listener", g.transcript)
}

// Answer runs the listener's side of a handshake and returns the dialer's hello.
func Answer(conn io.ReadWriter, own Hello, secret string) (Hello, error) {
	peer, received, err := readHello(conn, own.Job)
	if err != nil {
		return Hello{}, err
	}
	sent := own.encode()
	if _, err := conn.Write(sent); err != nil {
		return Hello{}, err
	}
	transcript := append(received, sent...)
	if err := readProof(conn, secret, "dialer", transcript); err != nil {
		_, _ = conn.Write(make([]byte, sha256.Size)) // a wrong proof tells the dialer why it is dropped
		return Hello{}, err
	}
	_, err = conn.Write(proof(secret, "listener", transcript))
	return peer, err
}

// proof covers both hellos, and so both ends' nonces: it cannot be replayed.
func proof(secret, role string, transcript []byte) []byte {
	key := sha256.Sum256([]byte(secret))
	mac := hmac.New(sha256.New, key[:])
	mac.Write([]byte(role))
	mac.Write(transcript)
	return mac.Sum(nil)
}

func readProof(r io.Reader, secret, role string, transcript []byte) error {
	got := make([]byte, sha256.Size)
	if _, err := io.ReadFull(r, got); err != nil {
		return err
	}
	if !hmac.Equal(got, proof(secret, role, transcript)) {
		return ErrSecret
	}
	return nil
}
