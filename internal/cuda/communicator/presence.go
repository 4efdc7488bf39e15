package communicator

import (
	"crypto/rand"
	"net"
	"sync"
	"sync/atomic"
)

// A presence tells when the other members of a domain no longer have this rank's memory
// open, because they have closed it or died. A communicator could not, once it has failed.
//
// Each member listens on a socket of the host, and accepts nothing. The others connect, and
// the kernel ends their connections when the listener is closed or its process is gone.
type presence struct {
	listener   net.Listener
	others     []chan struct{} // each is closed once a member has left
	left       atomic.Uint64   // a bit for each of the first 64 members that has
	incomplete bool            // a member is out of reach, as in another network namespace
}

// announce returns the name for the others to watch, which is empty if there is none.
func (p *presence) announce() string {
	name := "@clusterenv-cuda-" + rand.Text()
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: name})
	if err != nil {
		return ""
	}
	p.listener = listener
	return name
}

func (p *presence) watch(member int, name string) {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: name})
	if err != nil {
		p.incomplete = true
		return
	}
	left := make(chan struct{})
	p.others = append(p.others, left)
	go func() {
		_, _ = conn.Read(make([]byte, 1)) // nothing but the end ever comes
		_ = conn.Close()
		p.left.Or(1 << member)
		close(left)
	}()
}

// staying keeps listeners from the garbage collector, which would close them.
var staying sync.Map

// stay is for a rank that cannot close the others' memory. They learn when its process ends.
func (p *presence) stay() { staying.Store(p.listener, nil) }

// leave tells the others that this rank has closed their memory. The result is closed once
// all that are in reach have done the same.
func (p *presence) leave() <-chan struct{} {
	if p.listener != nil {
		_ = p.listener.Close() // it has carried nothing
	}
	others, gone := p.others, make(chan struct{})
	p.listener, p.others, p.incomplete = nil, nil, false
	go func() {
		for _, left := range others {
			<-left
		}
		close(gone)
	}()
	return gone
}
