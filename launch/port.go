package launch

import (
	"errors"
	"math"
	"math/rand/v2"
	"net"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/clusterenv/sdk/detectors"
	"github.com/clusterenv/sdk/internal/launcher/address"
	"github.com/clusterenv/sdk/internal/launcher/marker"
)

// portIsDerived reports whether nobody chose info's port. Where the notes do not
// say, as in a result of Assign or for a port that a parent handed on, its range decides.
func portIsDerived(info detectors.ClusterInfo) bool {
	i := slices.IndexFunc(info.Notes, isPortSource)
	if i < 0 || info.Notes[i].Text == marker.Var || !address.MayBeDerived(info.Port) {
		return address.MayBeDerived(info.Port)
	}
	return strings.HasPrefix(info.Notes[i].Text, address.DerivedFrom)
}

func isPortSource(n detectors.Note) bool {
	return n.Kind == detectors.NoteSource && n.Subject == "port"
}

// A portChooser picks the ports on which rank 0 may listen.
type portChooser struct {
	used []int
	lock net.Listener
}

// choose returns the job's own port for the first attempt, unless detection
// derived it and it is taken. Otherwise it returns a free port that no attempt has
// had: next to the last if that was the user's, since a firewall may allow few.
func (c *portChooser) choose(info detectors.ClusterInfo, last int) int {
	c.release()
	own, derived := info.Port, portIsDerived(info)
	port := own
	c.used = append(c.used, last)
	if last == 0 && (!derived || c.take(own)) {
		return own
	}
	for try := 1; try <= 256; try++ {
		if port = max(own, last) + try; derived {
			port = address.PortFor(rand.Uint64())
		} else if port > math.MaxUint16 {
			port = own - try
		}
		if port != own && !slices.Contains(c.used, port) && c.take(port) {
			break
		}
	}
	return port
}

// take reports whether a port is free, and keeps other launchers from taking it
// in the seconds before rank 0 listens. The lock is an abstract socket, which
// belongs to the network namespace as the port does.
func (c *portChooser) take(port int) bool {
	if runtime.GOOS == "linux" {
		lock, err := net.Listen("unix", "@clusterenv-port-"+strconv.Itoa(port))
		if isInUse(err) {
			return false
		}
		c.lock = lock
	}
	if !canBind(port) {
		c.release()
		return false
	}
	return true
}

func (c *portChooser) release() {
	if c.lock != nil {
		c.lock.Close()
		c.lock = nil
	}
}

// canBind binds a port without listening, so that nobody can connect meanwhile.
func canBind(port int) bool {
	syscall.ForkLock.RLock() // a child would keep it bound
	defer syscall.ForkLock.RUnlock()
	for family, addr := range map[int]syscall.Sockaddr{
		syscall.AF_INET: &syscall.SockaddrInet4{Port: port}, syscall.AF_INET6: &syscall.SockaddrInet6{Port: port},
	} {
		if fd, err := syscall.Socket(family, syscall.SOCK_STREAM, 0); err == nil {
			err = syscall.Bind(fd, addr)
			syscall.Close(fd)
			if isInUse(err) {
				return false
			}
		}
	}
	return true
}

func isInUse(err error) bool { return errors.Is(err, syscall.EADDRINUSE) }
