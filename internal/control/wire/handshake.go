package wire

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"io"
	"net"

	"github.com/clusterenv/sdk/internal/auth"
)

// Version numbers everything that follows the handshake, the layout of shared
// memory and the choice of algorithms included. The handshake itself is frozen,
// so that ranks of any two versions can tell each other which they speak.
const Version = 2

// MaxRanks bounds the size of a job.
const MaxRanks = 1 << 17

const (
	magic     = "\x89CLUSENV"
	nonceSize = 16
	hostSize  = 96
	helloSize = len(magic) + 2 + 1 + len(JobKey{}) + 8 + 8 + 4 + 4 + nonceSize + hostSize
)

// ErrStranger refuses a hello that is not of this job.
var ErrStranger = errors.New("another program or job answered")

// A JobKey identifies one rendezvous of one job.
type JobKey [16]byte

// KeyOf returns the key of a job's rendezvous on a topic.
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
	ForMessages                       // the data of Send and Recv, from the dialer
	ForTagged                         // tagged messages
	ForShrink                         // control frames, until the dialer detaches
	ForTransfer                       // the data of one call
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
	host       string
	transcript []byte
}

// Greet exchanges hellos with a listener of the same job.
func Greet(conn io.ReadWriter, own Hello) (Greeting, error) {
	sent := own.encode()
	if _, err := conn.Write(sent); err != nil {
		return Greeting{}, err
	}
	peer, received, err := readHello(conn, own.Job)
	return Greeting{peer, own.Host, append(sent, received...)}, err
}

// Prove shows that the dialer belongs to the job, and checks that the listener
// does. It returns the proof for the world's later connections.
func (g Greeting) Prove(conn net.Conn, proof *auth.Proof) (*auth.Proof, error) {
	return proof.Dial(conn, g.transcript, g.host)
}

// Answer runs the listener's side of a handshake and returns the dialer's hello,
// which after an error is only what a stranger has said.
func Answer(conn net.Conn, own Hello, proof *auth.Proof) (Hello, error) {
	peer, received, err := readHello(conn, own.Job)
	if err != nil {
		return Hello{}, err
	}
	sent := own.encode()
	if _, err := conn.Write(sent); err != nil {
		return Hello{}, err
	}
	return peer, proof.Accept(conn, append(received, sent...))
}
