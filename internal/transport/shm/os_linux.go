package shm

import (
	"errors"
	"fmt"
	"math"
	"net"
	"os"

	"golang.org/x/sys/unix"
)

// Domain is equal for processes that can probably share memory, and empty if
// this one cannot. Only a successful Receive proves that they can.
func Domain() string {
	namespace, _ := os.Readlink("/proc/self/ns/net") // which holds the abstract sockets
	return fmt.Sprint(namespace, os.Geteuid())
}

// Create returns the files of a new group: its buffers and pipes and, unless
// a limit on file sizes forbids it, its heap.
func Create(layout Layout) ([]*os.File, error) {
	main, err := CreateFile(layout.size())
	if err != nil {
		return nil, err
	}
	if heap, err := CreateFile(layout.Members * regionSize); err == nil {
		return []*os.File{main, heap}, nil
	}
	return []*os.File{main}, nil
}

// CreateFile returns an anonymous file of size bytes, which only this user can open.
func CreateFile(size int) (*os.File, error) {
	fd, err := unix.MemfdCreate("clusterenv", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	file := os.NewFile(uintptr(fd), "shared memory")
	if err := errors.Join(file.Truncate(int64(size)), file.Chmod(0o600)); err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

// Send passes files to the other end of conn, if it is the same user.
func Send(conn *net.UnixConn, files []*os.File) error {
	if err := sameUser(conn); err != nil {
		return err
	}
	var fds []int
	for _, file := range files {
		fds = append(fds, int(file.Fd()))
	}
	_, _, err := conn.WriteMsgUnix([]byte{byte(len(fds))}, unix.UnixRights(fds...), nil)
	return err
}

// Receive returns the files that the same user sends on conn.
func Receive(conn *net.UnixConn) ([]*os.File, error) {
	if err := sameUser(conn); err != nil {
		return nil, err
	}
	count, control := make([]byte, 1), make([]byte, unix.CmsgSpace(2*4))
	_, n, _, _, err := conn.ReadMsgUnix(count, control)
	if err != nil {
		return nil, err
	}
	var files []*os.File
	if messages, _ := unix.ParseSocketControlMessage(control[:n]); len(messages) > 0 {
		fds, _ := unix.ParseUnixRights(&messages[0])
		for _, fd := range fds {
			files = append(files, os.NewFile(uintptr(fd), "shared memory"))
		}
	}
	if len(files) != int(count[0]) { // the kernel drops what there is no room for
		CloseAll(files)
		return nil, os.NewSyscallError("recvmsg", unix.EMFILE)
	}
	return files, nil
}

func sameUser(conn *net.UnixConn) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	var peer *unix.Ucred
	closed := raw.Control(func(fd uintptr) { peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	if err := errors.Join(closed, err); err != nil {
		return err
	}
	if int(peer.Uid) != os.Geteuid() {
		return fmt.Errorf("the other end is user %d", peer.Uid)
	}
	return nil
}

func physicalMemory() int {
	var info unix.Sysinfo_t
	if unix.Sysinfo(&info) != nil {
		return math.MaxInt
	}
	return int(info.Totalram+info.Totalswap) * int(info.Unit)
}
