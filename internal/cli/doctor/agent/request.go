package agent

import (
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/netip"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/clusterenv/sdk/internal/cli/doctor/network"
	"github.com/clusterenv/sdk/internal/control/socket"
	"github.com/clusterenv/sdk/internal/control/wire"
)

const (
	// Requests travel in segments of the size that every IP network must carry,
	// so that they pass where large packets are dropped.
	smallSegments, fullSegments = 536, 0

	longestMessage = 64 << 20
)

type op string

const (
	opCheckIn op = "check in" // Members is the sender
	opSync    op = "sync"     // add Members, and return those after the first Since
	opFacts   op = "facts"    // Addr is where the rank is reached
	opPaths   op = "paths"    // try the path to each of Members
	opSpeed   op = "speed"    // send to Members[0] for Duration, on as many Streams
	opOrder   op = "order"
	opForward op = "forward" // pass Forward on to Members[0]
	opPing    op = "ping"
	opTether  op = "tether"  // keep the connection, on which the leader says once that it has reported
	opEcho    op = "echo"    // return the echoSize bytes that follow, in Small packets or not
	opReceive op = "receive" // read for Duration, and return the speed
)

type request struct {
	Op op
	// Wait is how long the reply may take.
	Wait     time.Duration
	Members  []Member      `json:",omitempty"`
	Since    int           `json:",omitempty"`
	Addr     netip.Addr    `json:",omitzero"`
	Duration time.Duration `json:",omitempty"`
	Small    bool          `json:",omitempty"`
	Streams  int           `json:",omitempty"`
	Order    Order         `json:",omitempty"`
	Forward  *request      `json:",omitempty"`
}

type reply struct {
	Error   string          `json:",omitempty"`
	Members []Member        `json:",omitempty"`
	Facts   json.RawMessage `json:",omitempty"`
	Paths   []network.State `json:",omitempty"`
	Speed   network.Speed   `json:",omitzero"`
}

// A message is JSON after its length, so that raw data can follow it.
func writeMessage(conn net.Conn, v any) error {
	text, err := json.Marshal(v)
	if err != nil {
		return err
	}
	return writeSmall(conn, append(binary.LittleEndian.AppendUint32(nil, uint32(len(text))), text...))
}

// writeSmall sends each small segment apart. Segmentation offload would pass
// them to a virtual switch as one large packet.
func writeSmall(conn net.Conn, data []byte) error {
	const tcpOptions = 40
	raw, err := conn.(syscall.Conn).SyscallConn()
	if err != nil {
		return err
	}
	var failure error
	err = raw.Write(func(fd uintptr) (done bool) {
		for len(data) > 0 && (failure == nil || errors.Is(failure, unix.EAGAIN)) {
			var n int
			n, failure = unix.SendmsgN(int(fd), data[:min(len(data), smallSegments-tcpOptions)], nil, nil, endOfRecord)
			if data = data[max(n, 0):]; errors.Is(failure, unix.EAGAIN) {
				return false
			}
		}
		return true
	})
	return cmp.Or(err, failure)
}

func readMessage(r io.Reader, v any) error {
	var length uint32
	if err := binary.Read(r, binary.LittleEndian, &length); err != nil {
		return err
	}
	if length > longestMessage {
		return wire.ErrMalformed
	}
	text := make([]byte, length)
	if _, err := io.ReadFull(r, text); err != nil {
		return err
	}
	return json.Unmarshal(text, v)
}

// dial returns a proven connection to the first of addrs at which the wanted peer answers.
func (a *Agent) dial(ctx context.Context, addrs []netip.Addr, port, segment int, wanted func(wire.Hello) bool) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, a.Timeout)
	defer cancel()
	dialer := socket.Dialer{Hello: a.hello, Proof: a.Proof}
	if segment != fullSegments {
		dialer.Control = func(_, _ string, raw syscall.RawConn) error {
			// Where the option is refused, only the test for dropped packets is lost.
			return raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_MAXSEG, segment) })
		}
	}
	greeted, err := dialer.Dial(ctx, addrs, port, wanted)
	if err != nil {
		return nil, err
	}
	return greeted.Conn, nil
}

func (a *Agent) dialMember(ctx context.Context, m Member, addrs []netip.Addr, segment int) (net.Conn, error) {
	return a.dial(ctx, addrs, m.Port, segment, func(peer wire.Hello) bool { return peer.Purpose == wire.ForControl && peer.Rank == m.Rank })
}

// send makes a request of m directly.
func (a *Agent) send(ctx context.Context, m Member, req request) (reply, error) {
	conn, err := a.dialMember(ctx, m, m.controlAddrs(), smallSegments)
	if err != nil {
		return reply{}, err
	}
	return exchange(ctx, conn, req)
}

// exchange makes a request on conn, and closes it.
func exchange(ctx context.Context, conn net.Conn, req request) (r reply, err error) {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	_ = conn.SetDeadline(time.Now().Add(req.Wait))
	if err = writeMessage(conn, req); err == nil {
		err = readMessage(conn, &r)
	}
	if err == nil && r.Error != "" {
		err = errors.New(r.Error)
	}
	return r, err
}
