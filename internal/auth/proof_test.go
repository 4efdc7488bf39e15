package auth

import (
	"bytes"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"
)

// connect returns the two ends of a connection over loopback.
func connect(t testing.TB, address string) (dialer, listener net.Conn) {
	t.Helper()
	l, err := net.Listen("tcp", address)
	if err != nil {
		t.Skipf("cannot listen on %s: %v", address, err)
	}
	defer l.Close()
	if dialer, err = net.Dial("tcp", l.Addr().String()); err == nil {
		listener, err = l.Accept()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { dialer.Close(); listener.Close() })
	return dialer, listener
}

// shake runs both sides, and closes both ends.
func shake(near, far net.Conn, dialer, listener *Proof) (session *Proof, dialErr, acceptErr error) {
	accepted := make(chan error)
	go func() {
		err := listener.Accept(far, []byte("hellos"))
		if err != nil {
			far.Close()
		}
		accepted <- err
	}()
	if session, dialErr = dialer.Dial(near, []byte("hellos"), "pod-1"); dialErr != nil {
		near.Close()
	}
	acceptErr = <-accepted
	near.Close()
	far.Close()
	return session, dialErr, acceptErr
}

func TestCheckInGivesTheSessionKey(t *testing.T) {
	proofs := map[string]func() *Proof{"secret": func() *Proof { return FromSecret("s") }}
	if canFindOwner {
		proofs["user"] = func() *Proof { return distributed(byUser, sameUser{}) }
	}
	for name, newProof := range proofs {
		for _, address := range []string{"127.0.0.1:0", "[::1]:0"} {
			t.Run(name+"/"+address, func(t *testing.T) {
				root := newProof()
				near, far := connect(t, address)
				session, dialErr, acceptErr := shake(near, far, newProof(), root)
				if dialErr != nil || acceptErr != nil {
					t.Fatal(dialErr, acceptErr)
				}
				near, far = net.Pipe()
				if _, dialErr, acceptErr = shake(near, far, session, root.Session()); dialErr != nil || acceptErr != nil {
					t.Fatal("the next connection:", dialErr, acceptErr)
				}
			})
		}
	}
}

func TestRefusals(t *testing.T) {
	for name, c := range map[string]struct {
		dialer, listener *Proof
		says             string
	}{
		"another secret":       {FromSecret("a"), FromSecret("b"), "a different CLUSTERENV_SECRET"},
		"another method":       {FromSecret("a"), shared(byJobKey, "a"), "the launcher's key"},
		"a method with no key": {distributed(byUser, sameUser{}), FromSecret("a"), "the user id"},
		"a key offered to one": {FromSecret("a"), distributed(byUser, sameUser{}), "the user id"},
		"no check-in":          {FromSecret("a"), FromSecret("a").Session(), "the session key"},
	} {
		t.Run(name, func(t *testing.T) {
			near, far := connect(t, "127.0.0.1:0")
			_, dialErr, acceptErr := shake(near, far, c.dialer, c.listener)
			for _, err := range []error{dialErr, acceptErr} {
				if !errors.Is(err, ErrRefused) || !strings.Contains(err.Error(), c.says) {
					t.Errorf("got %v, want a refusal with %q", err, c.says)
				}
			}
		})
	}
}

// between is a connection that seems to be between two other addresses.
type between struct {
	net.Conn
	local, remote string
}

func (b between) LocalAddr() net.Addr {
	return net.TCPAddrFromAddrPort(netip.MustParseAddrPort(b.local))
}
func (b between) RemoteAddr() net.Addr {
	return net.TCPAddrFromAddrPort(netip.MustParseAddrPort(b.remote))
}

// pipeFrom connects a dialer at from, which dials dialed, to a listener at 192.0.2.1:100.
func pipeFrom(from, dialed string) (dialer, listener net.Conn) {
	near, far := net.Pipe()
	return between{near, from, dialed}, between{far, "192.0.2.1:100", from}
}

func TestCheckInCannotBePassedOnFromAnotherPort(t *testing.T) {
	near, far := pipeFrom("192.0.2.2:5", "192.0.2.1:99")
	if _, dialErr, acceptErr := shake(near, far, FromSecret("s"), FromSecret("s")); !errors.Is(dialErr, ErrRefused) || !errors.Is(acceptErr, ErrRefused) {
		t.Error(dialErr, acceptErr)
	}
}

func TestPeerList(t *testing.T) {
	var names []string
	for i := range 1000 {
		names = append(names, fmt.Sprintf("pod-%d.service", i))
	}
	list := newPeerList(append(names, "2001:db8::7"))
	var asked []string
	published := false
	list.resolve = func(_ context.Context, _, name string) ([]netip.Addr, error) {
		if asked = append(asked, name); !published {
			return nil, errors.New("no such host")
		}
		return []netip.Addr{netip.MustParseAddr("::ffff:192.0.2.2")}, nil
	}
	root := distributed(byPeerList, list)
	try := func(from string) error {
		near, far := pipeFrom(from, "192.0.2.1:100")
		_, dialErr, acceptErr := shake(near, far, distributed(byPeerList, newPeerList(nil)), root)
		if (dialErr == nil) != (acceptErr == nil) {
			t.Errorf("from %s the ends differ: %v, %v", from, dialErr, acceptErr)
		}
		return dialErr
	}
	for range 3 {
		if err := try("192.0.2.2:5"); err == nil || errors.Is(err, ErrRefused) {
			t.Fatalf("before the pod has a record: %v, want an error that is worth a retry", err)
		}
	}
	published = true
	clear(list.asked)
	if err := errors.Join(try("192.0.2.2:5"), try("[2001:db8::7]:5")); err != nil {
		t.Error(err)
	}
	if try("192.0.2.3:5") == nil {
		t.Error("a host that gave a listed pod's name got in")
	}
	if len(asked) > 4 || strings.Count(strings.Join(asked, " "), "pod-1.service") != len(asked) {
		t.Errorf("looked up %v", asked)
	}
}

// Every release must be able to prove membership to every other, to report that they differ.
func TestProofIsFrozen(t *testing.T) {
	var sent bytes.Buffer
	p := FromSecret("s")
	_ = p.write(&sent, p.mac(p.key, "dialer", &net.TCPAddr{Port: 100}, []byte("hellos")))
	if got := hex.EncodeToString(sent.Bytes()); got != "02200072f53c0eac118ed3f9b081cb2014f25c736347fe603f028bc28e1818af7b37bc" {
		t.Error(got)
	}
}
