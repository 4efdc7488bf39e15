package pmi

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// Real launchers are in package launchtest. These tests cover what they never send.

// A script replies with fixed text, a few bytes at a time.
type script struct {
	replies string
	sent    bytes.Buffer
}

func (s *script) send(_ context.Context, p []byte) error {
	s.sent.Write(p)
	return nil
}

func (s *script) receive(_ context.Context, p []byte) (int, error) {
	if s.replies == "" {
		return 0, io.ErrUnexpectedEOF
	}
	n := copy(p[:7], s.replies)
	s.replies = s.replies[n:]
	return n, nil
}

const greeting = "cmd=response_to_init pmi_version=1 rc=0\nkvsname=kvs_7 extra cmd=my_kvsname\r\n"

func TestAllGatherInPieces(t *testing.T) {
	long := bytes.Repeat([]byte("a b=c\n"), 100)
	text := encoding.EncodeToString(long)
	s := &script{replies: greeting + "cmd=get_result rc=-1 msg=key_not_found value=unknown\n" +
		"cmd=put_result rc=0\ncmd=put_result\ncmd=barrier_out\n" +
		"cmd=get_result value=aGk\ncmd=get_result value=" + text[:pieceSize] + ".\ncmd=get_result value=" + text[pieceSize:] + "\n"}
	c := &Client{conn: s}
	if store, err := c.Init(t.Context()); store != "kvs_7" || err != nil {
		t.Fatalf("got %q, %v", store, err)
	}
	if gathered, err := c.Gathered(t.Context(), 1); gathered || err != nil {
		t.Fatalf("a missing key gave %v, %v", gathered, err)
	}
	values, err := c.AllGather(t.Context(), 1, 2, long)
	if err != nil || len(values) != 2 || string(values[0]) != "hi" || !bytes.Equal(values[1], long) {
		t.Fatalf("got %q, %v", values, err)
	}
	if want := "cmd=put kvsname=kvs_7 key=clusterenv1-1-1 value=" + text[pieceSize:] + "\ncmd=barrier_in\n"; !strings.Contains(s.sent.String(), want) {
		t.Errorf("sent %s", &s.sent)
	}
}

func TestBadReplies(t *testing.T) {
	for replies, want := range map[string]string{
		"":                                       "unexpected EOF",
		"HTTP/1.1 400 Bad Request\r\n":           "not PMI-1",
		"cmd=barrier_out\n":                      "in place of response_to_init",
		"cmd=response_to_init rc=-1\n":           "refused",
		"cmd=response_to_init\ncmd=my_kvsname\n": "no name",
		strings.Repeat("x", 2*maxLine):           "no end",
	} {
		if _, err := (&Client{conn: &script{replies: replies}}).Init(t.Context()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: got %v, want %q", replies, err, want)
		}
	}
}

// socketPair returns a rank's descriptor and the launcher's end.
func socketPair(t *testing.T) (int, *os.File) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err = errors.Join(err, unix.SetNonblock(fds[1], true)); err != nil {
		t.Fatal(err)
	}
	launcher := os.NewFile(uintptr(fds[1]), "launcher")
	t.Cleanup(func() { unix.Close(fds[0]); launcher.Close() })
	return fds[0], launcher
}

func TestASilentLauncher(t *testing.T) {
	fd, launcher := socketPair(t)
	c, err := Open(fd)
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	if _, err := c.Init(ctx); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("got %v", err)
	}
	_, _ = launcher.WriteString(greeting)
	if _, err := c.Init(t.Context()); err == nil {
		t.Error("a late reply was taken for that of a new request")
	}
}

func TestOpenRefusesOtherDescriptors(t *testing.T) {
	own, _ := socketPair(t)
	unix.CloseOnExec(own)
	file, err := unix.Open(os.DevNull, unix.O_RDWR, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer unix.Close(file)
	for name, fd := range map[string]int{"closed": 1 << 20, "the program's own socket": own, "a file": file} {
		if _, err := Open(fd); err == nil {
			t.Errorf("%s was accepted", name)
		}
	}
}

func TestKeeperFinalizesWhenTheRankEnds(t *testing.T) {
	fd, launcher := socketPair(t)
	rank := exec.CommandContext(t.Context(), "sleep", "60")
	if err := rank.Start(); err != nil {
		t.Fatal(err)
	}
	if err := Keep("/nonexistent/sh", fd, rank.Process.Pid, false); err == nil {
		t.Error("a missing shell was not reported")
	}
	if err := Keep("/bin/sh", fd, rank.Process.Pid, false); err != nil {
		t.Fatal(err)
	}
	read := func(wait time.Duration) string {
		_ = launcher.SetReadDeadline(time.Now().Add(wait))
		buf := make([]byte, 64)
		n, _ := launcher.Read(buf)
		return string(buf[:n])
	}
	if got := read(300 * time.Millisecond); got != "" {
		t.Errorf("got %q while the rank lived", got)
	}
	_ = rank.Process.Kill()
	defer func() { _ = rank.Wait() }()
	if runtime.GOOS != "linux" { // where a zombie cannot be told from the living
		_ = rank.Wait()
	}
	if got := read(time.Minute); got != "cmd=finalize\n" {
		t.Errorf("got %q", got)
	}
	_, _ = launcher.WriteString("cmd=finalize_ack\n")
}

func FuzzReplies(f *testing.F) {
	f.Add(greeting + "cmd=put_result rc=0\ncmd=barrier_out\ncmd=get_result rc=0 value=aGk\ncmd=get_result value=a.\ncmd=get_result value=Gk\n")
	f.Add("cmd=initack\ncmd=set size=2\ncmd=set rank=1\ncmd=set debug=0\n")
	f.Add("=\n= =\n\n")
	f.Fuzz(func(t *testing.T, replies string) {
		_, _, _ = (&Client{conn: &script{replies: replies}}).Identify(t.Context(), 1)
		s := &script{replies: replies}
		c := &Client{conn: s}
		if _, err := c.Init(t.Context()); err != nil {
			return
		}
		if values, err := c.AllGather(t.Context(), 0, 2, []byte("hi")); err == nil && len(values) != 2 {
			t.Fatalf("got %d values", len(values))
		}
		for line := range strings.Lines(s.sent.String()) {
			if !strings.HasPrefix(line, "cmd=") {
				t.Fatalf("a reply broke the request %q", line)
			}
		}
	})
}
