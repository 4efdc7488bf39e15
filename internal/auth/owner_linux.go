package auth

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const canFindOwner = true

// errNoSocket also covers a socket that its process has closed, which the kernel shows as root's.
var errNoSocket = errors.New("no process of this host holds the connection")

// socketOwner returns the user id of the TCP socket at local that is connected to remote.
func socketOwner(local, remote netip.AddrPort) (int, error) {
	if uid, err := ownerBySockDiag(local, remote); err == nil {
		return uid, nil
	}
	// Sandboxes and small kernels lack sock_diag. The table costs a line for every socket of the host.
	return ownerByProc(local, remote)
}

// ownerBySockDiag looks up one socket, as sock_diag(7) describes.
func ownerBySockDiag(local, remote netip.AddrPort) (int, error) {
	type socketID struct {
		LocalPort, RemotePort [2]byte
		Local, Remote         [16]byte
		Interface             uint32
		Cookie                int64
	}
	var request struct {
		unix.NlMsghdr
		Family, Protocol uint8
		_                uint16
		States           int32
		ID               socketID
	}
	var reply struct {
		unix.NlMsghdr
		_          [4]byte
		ID         socketID
		_          [3]uint32
		UID, Inode uint32
	}
	request.NlMsghdr = unix.NlMsghdr{Len: uint32(binary.Size(request)), Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST}
	request.Family, request.Protocol, request.States, request.ID.Cookie = unix.AF_INET6, unix.IPPROTO_TCP, -1, -1
	if local.Addr().Is4() {
		request.Family = unix.AF_INET
	}
	binary.BigEndian.PutUint16(request.ID.LocalPort[:], local.Port())
	binary.BigEndian.PutUint16(request.ID.RemotePort[:], remote.Port())
	copy(request.ID.Local[:], local.Addr().AsSlice())
	copy(request.ID.Remote[:], remote.Addr().AsSlice())

	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return 0, err
	}
	defer unix.Close(fd)
	var buf [1024]byte
	n, _ := binary.Encode(buf[:], binary.NativeEndian, request) // its size is fixed
	if err := unix.Sendto(fd, buf[:n], 0, &unix.SockaddrNetlink{Family: unix.AF_NETLINK}); err != nil {
		return 0, err
	}
	if n, err = unix.Read(fd, buf[:]); err != nil { // the kernel has replied within Sendto
		return 0, err
	}
	// With no such connection, the kernel describes a listener on the port.
	_, err = binary.Decode(buf[:n], binary.NativeEndian, &reply)
	if err != nil || reply.Type != unix.SOCK_DIAG_BY_FAMILY || reply.Inode == 0 || reply.ID.RemotePort != request.ID.RemotePort {
		return 0, errNoSocket
	}
	return int(reply.UID), nil
}

func ownerByProc(local, remote netip.AddrPort) (int, error) {
	const localField, remoteField, uidField, inodeField = 1, 2, 7, 9
	for _, table := range []struct {
		file string
		ipv6 bool
	}{{"/proc/net/tcp", false}, {"/proc/net/tcp6", true}} {
		text, err := os.ReadFile(table.file)
		if err != nil && !table.ipv6 { // a host may have no IPv6
			return 0, err
		}
		from, to := procEndpoint(local, table.ipv6), procEndpoint(remote, table.ipv6)
		for line := range strings.Lines(string(text)) {
			f := strings.Fields(line)
			if len(f) > inodeField && f[localField] == from && f[remoteField] == to && f[inodeField] != "0" {
				return strconv.Atoi(f[uidField])
			}
		}
	}
	return 0, errNoSocket
}

// procEndpoint writes an endpoint as /proc/net/tcp does: 32-bit words in the host's byte order, and the port.
func procEndpoint(at netip.AddrPort, ipv6 bool) string {
	addr := at.Addr()
	if ipv6 {
		addr = netip.AddrFrom16(addr.As16())
	}
	var text []byte
	for raw := addr.AsSlice(); len(raw) > 0; raw = raw[4:] {
		text = fmt.Appendf(text, "%08X", binary.NativeEndian.Uint32(raw))
	}
	return fmt.Sprintf("%s:%04X", text, at.Port())
}
