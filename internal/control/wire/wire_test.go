package wire

import (
	"bytes"
	"encoding/hex"
	"errors"
	"io"
	"net"
	"net/netip"
	"reflect"
	"testing"

	"github.com/clusterenv/sdk/internal/auth"
)

var hello = Hello{Version: 1, Purpose: ForControl, Job: KeyOf("job", "topic"), Generation: 2, Instance: 3, Rank: 4, Size: 5, Host: "h"}

// Every release must understand this much of every other.
func TestHelloIsFrozen(t *testing.T) {
	const want = "89434c5553454e56" + "0100" + "03" + "d923f251d63e61eae94270a2278127b5" + "0200000000000000" + "0300000000000000" + "04000000" + "05000000"
	raw := hello.encode()
	if got := hex.EncodeToString(raw[:len(want)/2]); got != want || len(raw) != 163 {
		t.Errorf("%d bytes: %s", len(raw), got)
	}
}

// A tap records what passes through a connection.
type tap struct {
	net.Conn
	sent, received bytes.Buffer
}

func (t *tap) Write(b []byte) (int, error) { t.sent.Write(b); return t.Conn.Write(b) }
func (t *tap) Read(b []byte) (int, error)  { return io.TeeReader(t.Conn, &t.received).Read(b) }

func shake(dialer Hello, dialerSecret, listenerSecret string) (line *tap, seen Hello, dialErr, listenErr error) {
	near, far := net.Pipe()
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer far.Close()
		seen, listenErr = Answer(far, hello, auth.FromSecret(listenerSecret))
	}()
	line = &tap{Conn: near}
	greeting, dialErr := Greet(line, dialer)
	if dialErr == nil {
		_, dialErr = greeting.Prove(line, auth.FromSecret(dialerSecret))
	}
	near.Close()
	<-done
	return line, seen, dialErr, listenErr
}

// scripted is a peer that says what it was told to, whatever it hears.
type scripted struct {
	net.Conn
	says io.Reader
}

func (s scripted) Read(b []byte) (int, error)  { return s.says.Read(b) }
func (s scripted) Write(b []byte) (int, error) { return len(b), nil }

func script(says []byte) net.Conn {
	addresses, _ := net.Pipe()
	return scripted{addresses, bytes.NewReader(says)}
}

func TestHandshake(t *testing.T) {
	const secret = "correct horse"
	line, seen, dialErr, listenErr := shake(hello, secret, secret)
	if seen != hello || dialErr != nil || listenErr != nil {
		t.Fatalf("saw %+v, %v, %v", seen, dialErr, listenErr)
	}
	if bytes.Contains(append(line.sent.Bytes(), line.received.Bytes()...), []byte(secret)) {
		t.Error("the secret was sent")
	}
	if _, err := Answer(script(line.sent.Bytes()), hello, auth.FromSecret(secret)); !errors.Is(err, auth.ErrRefused) {
		t.Errorf("a replayed dialer: %v", err)
	}
	replayed := script(line.received.Bytes())
	greeting, _ := Greet(replayed, hello)
	if _, err := greeting.Prove(replayed, auth.FromSecret(secret)); !errors.Is(err, auth.ErrRefused) {
		t.Error("a replayed listener was believed")
	}

	for _, other := range []string{"", "correct horse\x00", "wrong"} {
		if _, _, dialErr, listenErr := shake(hello, other, secret); !errors.Is(dialErr, auth.ErrRefused) || !errors.Is(listenErr, auth.ErrRefused) {
			t.Errorf("secret %q: %v, %v", other, dialErr, listenErr)
		}
	}
	stranger := hello
	stranger.Job = KeyOf("jo", "btopic")
	if line, _, _, err := shake(stranger, secret, secret); !errors.Is(err, ErrStranger) || line.received.Len() > 0 {
		t.Errorf("another job's rank: %v, and it was told %d bytes", err, line.received.Len())
	}
}

func FuzzAnswer(f *testing.F) {
	f.Add(append(hello.encode(), make([]byte, 32)...))
	f.Add([]byte("GET / HTTP/1.1\r\n\r\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if _, err := Answer(script(data), hello, auth.FromSecret("secret")); err == nil {
			t.Error("let in without the secret")
		}
	})
}

func FuzzReadFrame(f *testing.F) {
	f.Add(Frame(FrameHeartbeat, []byte("body")))
	f.Add([]byte{1, 0xff, 0xff, 0xff, 0xff})
	f.Fuzz(func(t *testing.T, data []byte) {
		kind, body, err := ReadFrame(bytes.NewReader(data))
		if len(body) > MaxFrame || err == nil && !bytes.HasPrefix(data, Frame(kind, body)) {
			t.Errorf("kind %d, %d bytes, %v", kind, len(body), err)
		}
	})
}

// What decodes must survive another trip, and be printable.
func FuzzMessages(f *testing.F) {
	f.Add((&Fault{Kind: Missing, Who: Claim{1, 2, "h", "text"}, Remedy: "r", Seq: 7, Ranks: []int{2, 3}}).Encode())
	f.Add(Status{Entered: 1, Sent: 2, Received: 3, Blocked: Call{Seq: 4, Count: 1 << 40, Root: 5, Kind: Reduce, Type: 6, Op: Avg}}.Encode())
	f.Add([]byte(Encoder(nil).Addrs([]netip.Addr{netip.IPv6Loopback(), netip.IPv4Unspecified()})))
	f.Add([]byte{0, 0, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x7f})
	f.Fuzz(func(t *testing.T, data []byte) {
		if fault, err := DecodeFault(data); err == nil {
			if again, err := DecodeFault(fault.Encode()); err != nil || !reflect.DeepEqual(again, fault) || fault.Error() == "" {
				t.Errorf("%+v became %+v, %v", fault, again, err)
			}
		}
		if status, err := DecodeStatus(data); err == nil {
			if again, err := DecodeStatus(status.Encode()); err != nil || again != status || status.Blocked.String() == "" {
				t.Errorf("%+v became %+v, %v", status, again, err)
			}
		}
		addrs := NewDecoder(data).Addrs()
		if again := NewDecoder(Encoder(nil).Addrs(addrs)).Addrs(); !reflect.DeepEqual(again, addrs) {
			t.Errorf("%v became %v", addrs, again)
		}
	})
}
