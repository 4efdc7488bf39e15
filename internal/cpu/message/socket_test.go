package message

import (
	"net"
	"testing"
)

// A receiver that spins tries its socket millions of times a second.
func TestTryingASocketAllocatesNothing(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	conn, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	s, err := newSocket(conn)
	if err != nil {
		t.Fatal(err)
	}
	defer s.close()
	buf := make([]byte, 1)
	allocations := testing.AllocsPerRun(100, func() {
		read, readErr := s.tryRead(buf)
		written, writeErr := s.tryWrite(buf, buf)
		if read != 0 || written != 2 || readErr != nil || writeErr != nil {
			t.Fatalf("read %d bytes (%v) and wrote %d (%v); want 0 and 2", read, readErr, written, writeErr)
		}
	})
	if allocations != 0 {
		t.Errorf("got %v allocations", allocations)
	}
}
