package agent

import (
	"cmp"
	"context"
	"io"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/clusterenv/sdk/internal/cli/doctor/network"
	"github.com/clusterenv/sdk/internal/control/socket"
)

const (
	// echoSize fills two packets of a jumbo frame.
	echoSize = 20 << 10
	// pathSteps is how many timeouts the test of one path may take: two dials and two echoes.
	pathSteps = 4

	blockSize = 1 << 20
	// leastReceived makes a transfer over a very slow link last for more than a few packets.
	leastReceived = 16 << 10
	pings         = 4
	sampleEvery   = 4 * time.Millisecond
	// starvedRate is what a thousandth of a CPU can send. Below it the network is
	// the limit, and the kernel's estimate may still be that of the first burst.
	starvedRate = 2e6
)

// zeros is what every transfer sends.
var zeros = make([]byte, blockSize)

// AnyHostIsUp reports whether the host of any of members accepts or refuses a
// connection to the member's port. So it works after the agents have closed.
func AnyHostIsUp(ctx context.Context, members []Member) bool {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var dials sync.WaitGroup
	var up atomic.Bool
	for _, m := range members {
		for i, addr := range m.dataAddrs() {
			if i > 0 && socket.IsLocal(addr) { // such as a bridge that every host has
				continue
			}
			dials.Go(func() {
				conn, err := new(net.Dialer).DialContext(ctx, "tcp", netip.AddrPortFrom(addr, uint16(m.Port)).String())
				if err == nil {
					conn.Close()
				}
				if (Attempt{Err: err}).HostIsUp() {
					up.Store(true)
					cancel()
				}
			})
		}
	}
	dials.Wait()
	return up.Load()
}

func (a *Agent) tryPaths(to []Member) []network.State {
	states := make([]network.State, len(to))
	Each(len(to), func(i int) { states[i] = a.tryPath(to[i]) })
	return states
}

// tryPath sends packets of full size both ways, and if they do not arrive, the same data in small ones.
func (a *Agent) tryPath(to Member) network.State {
	switch connected, echoed := a.tryEcho(to, fullSegments); {
	case !connected:
		return network.Unreachable
	case echoed:
		return network.Good
	}
	// A link that is only slow takes about as long for either.
	start := time.Now()
	if _, echoed := a.tryEcho(to, smallSegments); echoed && time.Since(start) < a.Timeout/2 {
		return network.DropsLarge
	}
	return network.Stalls
}

func (a *Agent) tryEcho(to Member, segment int) (connected, echoed bool) {
	conn, err := a.dialMember(a.ctx, to, to.dataAddrs(), segment)
	if err != nil {
		return false, false
	}
	defer reset(conn)
	defer context.AfterFunc(a.ctx, func() { conn.Close() })()
	_ = conn.SetDeadline(time.Now().Add(a.Timeout))
	if err = writeMessage(conn, request{Op: opEcho, Small: segment == smallSegments}); err == nil {
		err = writeEcho(conn, segment == smallSegments)
	}
	if err == nil {
		_, err = io.CopyN(io.Discard, conn, echoSize)
	}
	return true, err == nil
}

func echo(conn net.Conn, small bool) {
	if _, err := io.CopyN(io.Discard, conn, echoSize); err == nil {
		_ = writeEcho(conn, small)
	}
}

func writeEcho(conn net.Conn, small bool) error {
	if small {
		return writeSmall(conn, zeros[:echoSize])
	}
	_, err := conn.Write(zeros[:echoSize])
	return err
}

// reset closes conn and drops what it has not sent, which would slow the next test.
func reset(conn net.Conn) {
	if tcp, ok := conn.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0)
	}
	conn.Close()
}

// measure returns the speed of all streams together. A stream that fails adds nothing.
func (a *Agent) measure(req request) (total network.Speed) {
	speeds := make([]network.Speed, req.Streams)
	var ready, streams sync.WaitGroup
	ready.Add(req.Streams)
	for i := range speeds {
		streams.Go(func() {
			// Rates add up only if they are from the same time, so the streams start together.
			awaitOthers := sync.OnceFunc(func() { ready.Done(); ready.Wait() })
			defer awaitOthers()
			to := req.Members[0]
			if conn, err := a.dialMember(a.ctx, to, to.dataAddrs(), fullSegments); err == nil {
				speeds[i] = a.transmit(conn, req.Duration, awaitOthers)
			}
		})
	}
	streams.Wait()
	for _, s := range speeds {
		total.Rate, total.Ceiling, total.RoundTrip = total.Rate+s.Rate, total.Ceiling+s.Ceiling, cmp.Or(total.RoundTrip, s.RoundTrip)
	}
	return total
}

// transmit sends until the receiver replies with the rate that it saw, and closes conn.
// It calls ready between its pings and its data.
func (a *Agent) transmit(conn net.Conn, d time.Duration, ready func()) (speed network.Speed) {
	var sending sync.WaitGroup
	defer sending.Wait()
	defer reset(conn)
	defer context.AfterFunc(a.ctx, func() { conn.Close() })()
	_ = conn.SetDeadline(time.Now().Add(d + 2*a.Timeout))
	if writeMessage(conn, request{Op: opReceive, Duration: d, Wait: a.Timeout}) != nil {
		return speed
	}
	shortest := a.Timeout
	for range pings {
		start := time.Now()
		if _, err := conn.Write(zeros[:1]); err != nil {
			return speed
		}
		if _, err := io.CopyN(io.Discard, conn, 1); err != nil {
			return speed
		}
		shortest = min(shortest, time.Since(start))
	}

	ready()
	sending.Go(func() {
		for err := error(nil); err == nil; {
			_, err = conn.Write(zeros)
		}
	})
	var r reply
	replied := make(chan error, 1)
	go func() { replied <- readMessage(conn, &r) }()
	estimate, err := medianDeliveryRate(conn, d/4, replied)
	if err != nil {
		return speed
	}
	speed = network.Speed{Rate: r.Speed.Rate, Ceiling: r.Speed.Rate, RoundTrip: shortest.Seconds() * 1e6}
	if speed.Rate > starvedRate {
		speed.Ceiling = max(speed.Rate, estimate)
	}
	return speed
}

// medianDeliveryRate samples conn from the end of the warm-up until done has a result.
func medianDeliveryRate(conn net.Conn, warmUp time.Duration, done <-chan error) (float64, error) {
	var samples []float64
	for pause := warmUp; ; pause = sampleEvery {
		select {
		case <-time.After(pause):
			samples = append(samples, deliveryRate(conn))
		case err := <-done:
			samples = append(samples, deliveryRate(conn))
			slices.Sort(samples)
			return samples[(len(samples)-1)/2], err
		}
	}
}

// receive is the other end of transmit. It leaves out the first quarter of the
// time, which has TCP's slow start and the burst that a throttled link allows.
func receive(conn net.Conn, req request) {
	buf := make([]byte, blockSize)
	for range pings {
		if _, err := io.ReadFull(conn, buf[:1]); err != nil {
			return
		}
		_, _ = conn.Write(buf[:1])
	}
	_ = conn.SetReadDeadline(time.Now().Add(req.Duration + req.Wait))
	_, _ = conn.Read(buf[:1]) // the sender may first wait for its other streams
	start := time.Now()
	from, received := start, 0
	for counting := false; time.Since(from) < req.Duration*3/4 || received < leastReceived; {
		n, err := conn.Read(buf)
		if received += n; err != nil {
			break
		}
		if !counting && time.Since(start) > req.Duration/4 {
			counting, from, received = true, time.Now(), 0
		}
	}
	rate := float64(received) / time.Since(from).Seconds()
	if writeMessage(conn, reply{Speed: network.Speed{Rate: rate}}) == nil {
		// To close with data unread would reset the connection before the reply has arrived.
		_ = conn.SetReadDeadline(time.Now().Add(req.Wait))
		for err := error(nil); err == nil; {
			_, err = conn.Read(buf)
		}
	}
}
