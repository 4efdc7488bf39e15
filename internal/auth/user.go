package auth

import (
	"fmt"
	"net"
	"net/netip"
	"os"
)

// sameUser gives the key to a process on this host that has this one's user id.
type sameUser struct{}

func (sameUser) issue(conn net.Conn, _ string, k key) ([]byte, error) {
	if err := checkUser(conn); err != nil {
		return nil, err
	}
	return k[:], nil
}

func (sameUser) redeem(conn net.Conn, issued []byte) (key, error) {
	if len(issued) != len(key{}) {
		return key{}, ErrOtherUser
	}
	return key(issued), checkUser(conn)
}

// checkUser asks the kernel who owns the other end of a connection within this host.
func checkUser(conn net.Conn) error {
	uid, err := socketOwner(endpoint(conn.RemoteAddr()), endpoint(conn.LocalAddr()))
	switch {
	case err != nil:
		return fmt.Errorf("finding the user at the other end: %w; if that persists, %s", err, setSecret)
	case uid != os.Geteuid():
		return ErrOtherUser
	}
	return nil
}

func endpoint(addr net.Addr) netip.AddrPort {
	tcp, _ := addr.(*net.TCPAddr)
	at := tcp.AddrPort()
	return netip.AddrPortFrom(at.Addr().Unmap().WithZone(""), at.Port())
}
