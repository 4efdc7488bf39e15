package transport_test

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"net"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/clusterenv/sdk/internal/transport"
	"github.com/clusterenv/sdk/internal/transport/shm"
	"github.com/clusterenv/sdk/internal/transport/tcp"
)

// forever is a sleep that no test outlasts.
const forever = time.Hour

// transports makes the two ends of a connection.
var transports = map[string]func(*testing.T) [2]transport.Conn{"shm": shmPair, "tcp": tcpPair}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func shmPair(t *testing.T) (ends [2]transport.Conn) {
	layout := shm.Layout{Members: 2, Pipe: 64 << 10, Channels: 1}
	files, err := shm.Create(layout)
	if errors.Is(err, errors.ErrUnsupported) {
		t.Skip("only Linux shares memory")
	}
	defer shm.CloseAll(must(files, err))
	for self := range ends {
		group := must(shm.Attach([]*os.File{os.NewFile(uintptr(must(unix.Dup(int(files[0].Fd())))), "")}, layout, self))
		t.Cleanup(group.Close)
		ends[self] = group.Conn(0, 1-self)
	}
	return ends
}

func tcpPair(*testing.T) [2]transport.Conn {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	dialed := must(net.Dial("tcp", listener.Addr().String()))
	return [2]transport.Conn{must(tcp.Adopt(dialed, time.Minute)), must(tcp.Adopt(must(listener.Accept()), time.Minute))}
}

func onEveryTransport(t *testing.T, test func(t *testing.T, a, b transport.Conn)) {
	for name, pair := range transports {
		t.Run(name, func(t *testing.T) {
			ends := pair(t)
			t.Cleanup(ends[1].Close)
			test(t, ends[0], ends[1])
		})
	}
}

// pieces cuts the start of data into some buffers.
func pieces(r *rand.Rand, data []byte) (bufs [][]byte) {
	for count := 1 + r.IntN(transport.MaxBuffers); count > 0 && len(data) > 0; count-- {
		n := min(len(data), 1+r.IntN(1<<r.IntN(17)))
		bufs, data = append(bufs, data[:n]), data[n:]
	}
	return bufs
}

// exchange sends out and fills in, and sleeps whenever it can do neither. A lost wake-up hangs it.
func exchange(c transport.Conn, seed uint64, out, in []byte) {
	var poller transport.Poller
	for r := rand.New(rand.NewPCG(seed, 0)); len(out)+len(in) > 0; {
		var wrote, read int
		if len(out) > 0 {
			wrote = must(c.Write(pieces(r, out)))
		}
		if len(in) > 0 {
			read = must(c.Read(pieces(r, in)))
		}
		if out, in = out[wrote:], in[read:]; wrote+read > 0 {
			continue
		}
		if len(out) > 0 {
			c.Watch(&poller, true)
		}
		if len(in) > 0 {
			c.Watch(&poller, false)
		}
		poller.Sleep(forever)
	}
}

func randomBytes(seed byte, n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

func TestBytesArriveInOrder(t *testing.T) {
	onEveryTransport(t, func(t *testing.T, a, b transport.Conn) {
		defer a.Close()
		for _, lengths := range [][2]int{{1, 0}, {0, 8 << 20}, {8 << 20, 6<<20 + 1}} {
			fromA, fromB := randomBytes(1, lengths[0]), randomBytes(2, lengths[1])
			atA, atB, done := make([]byte, len(fromB)), make([]byte, len(fromA)), make(chan struct{})
			go func() { exchange(a, 1, fromA, atA); close(done) }()
			exchange(b, 2, fromB, atB)
			if <-done; !bytes.Equal(atA, fromB) || !bytes.Equal(atB, fromA) {
				t.Errorf("%v bytes did not arrive as they were sent", lengths)
			}
		}
	})
}

func TestNothingWaitsOrAllocates(t *testing.T) {
	onEveryTransport(t, func(t *testing.T, a, b transport.Conn) {
		defer a.Close()
		bufs := [][]byte{make([]byte, 32), make([]byte, 1<<20)}
		for full := false; !full; {
			full = must(a.Write(bufs)) == 0
		}
		var poller transport.Poller
		allocations := testing.AllocsPerRun(3, func() {
			_ = must(a.Write(bufs))
			if must(a.Read(bufs)) != 0 {
				t.Error("read what was never written")
			}
			a.Watch(&poller, false)
			a.Watch(&poller, false)
			poller.Sleep(time.Millisecond)
		})
		if allocations > 0 || a.Stalled(0) || b.Stalled(0) {
			t.Errorf("%v allocations; a slow reader counts as stalled: %v, %v", allocations, a.Stalled(0), b.Stalled(0))
		}
	})
}

func TestDataOutlivesClose(t *testing.T) {
	onEveryTransport(t, func(t *testing.T, a, b transport.Conn) {
		sent, got := randomBytes(1, 1000), make([]byte, 1000)
		exchange(a, 1, sent, nil)
		a.Close()
		if exchange(b, 2, nil, got); !bytes.Equal(got, sent) {
			t.Error("got other bytes")
		}
	})
}

// One sleep watches connections of every transport, and any of them ends it.
func TestSleepOnAllTransports(t *testing.T) {
	var pairs [][2]transport.Conn
	for _, pair := range transports {
		ends := pair(t)
		t.Cleanup(func() { ends[0].Close(); ends[1].Close() })
		pairs = append(pairs, ends)
	}
	var poller transport.Poller
	for _, ends := range pairs {
		done := make(chan struct{})
		time.AfterFunc(20*time.Millisecond, func() { exchange(ends[0], 1, []byte{7}, nil); close(done) })
		for must(ends[1].Read([][]byte{{0}})) == 0 {
			for _, other := range pairs {
				other[1].Watch(&poller, false)
			}
			poller.Sleep(forever)
		}
		<-done
	}
}
