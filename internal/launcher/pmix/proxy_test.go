package pmix

import (
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

func TestProxyHangsUpLast(t *testing.T) {
	listener, err := net.Listen("tcp4", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	t.Setenv("PMIX_SERVER_URI41", "job@0.1;tcp4://"+listener.Addr().String())
	var idle, serverDone atomic.Bool
	p, err := startProxy(idle.Load)
	if err != nil {
		t.Fatal(err)
	}
	address, ok := strings.CutPrefix(p.uri, "PMIX_SERVER_URI41:;job@0.1;tcp4://")
	if !ok {
		t.Fatalf("the proxy is at %q", p.uri)
	}
	client, err := net.Dial("tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	_, _ = io.WriteString(client, "finalize")
	client.Close() // as the library does when the answer is late

	server, err := listener.Accept()
	if err != nil {
		t.Fatal(err)
	}
	defer server.Close()
	read := func(wait time.Duration) (text string, ended bool) {
		_ = server.SetReadDeadline(time.Now().Add(wait))
		got, err := io.ReadAll(server)
		return string(got), err == nil
	}
	const moment = 50 * time.Millisecond
	idle.Store(true)
	first, ended := read(moment)
	if ended {
		t.Fatal("the proxy hung up before the answer")
	}
	idle.Store(false)
	_, _ = io.WriteString(server, "done")
	second, ended := read(moment)
	if ended {
		t.Fatal("the proxy hung up on a busy server")
	}
	idle.Store(true)
	if third, ended := read(time.Minute); !ended || first+second+third != "finalize" {
		t.Fatalf("the server read %q, and the end: %v", first+second+third, ended)
	}
	time.AfterFunc(moment, func() {
		serverDone.Store(true)
		server.Close()
	})
	if p.finish(); !serverDone.Load() {
		t.Error("finish returned before the server had hung up")
	}
}

func TestBadServerAddress(t *testing.T) {
	t.Setenv("PMIX_SERVER_URI4", "")
	t.Setenv("PMIX_SERVER_URI3", "")
	for uri, want := range map[string]string{"": "is not set", "job@0.1": "no TCP address", "job@0.1;usock:///tmp/s": "no TCP address"} {
		t.Setenv("PMIX_SERVER_URI41", uri)
		if _, err := startProxy(nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", uri, err, want)
		}
	}
}
