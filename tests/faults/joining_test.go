//go:build linux

package faults

import (
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/clusterenv/sdk/internal/auth"
	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/testenv/lab"
)

// portsGiven keeps parallel tests out of each other's ports.
var portsGiven atomic.Int32

// freePorts returns the first of n ports in a row that are free, below the ephemeral ones.
func freePorts(t *testing.T, n int) int {
	const low, span = 21000, 11000
	for range span / n {
		first, free := low+(os.Getpid()*100+int(portsGiven.Add(int32(n)))-n)%span, true
		for port := first; port < first+n; port++ {
			free = free && isFree(t, port)
		}
		if free {
			return first
		}
	}
	t.Fatal("no free ports")
	return 0
}

// isFree binds port but does not listen: a process that another test is starting
// holds a copy of the socket for a moment, and a listener's would keep the port.
func isFree(t *testing.T, port int) bool {
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = syscall.Close(fd) }()
	return syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1) == nil &&
		syscall.Bind(fd, &syscall.SockaddrInet4{Port: port, Addr: [4]byte{127, 0, 0, 1}}) == nil
}

func rendezvous(t *testing.T) (address, variable string) {
	address = fmt.Sprint("127.0.0.1:", freePorts(t, 1))
	return address, "CLUSTERENV_RENDEZVOUS=" + address
}

func dialWhenUp(t *testing.T, address string) net.Conn {
	for deadline := time.Now().Add(hang); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		if conn, err := net.Dial("tcp", address); err == nil {
			t.Cleanup(func() { conn.Close() })
			return conn
		}
	}
	t.Fatal("nothing listens at", address)
	return nil
}

func TestRankNeverStarts(t *testing.T) {
	t.Parallel()
	all := infos("aaaabbbb", "127.0.0.1")
	j := startAll(t, append(all[:2:2], all[5], all[6]), "CLUSTERENV_TIMEOUT=3s")
	j[1:].tell("join")
	time.Sleep(500 * time.Millisecond) // so the root's deadline is not the first
	j[:1].tell("join")
	for _, got := range j.fail(hang, "missing", "ranks 2-4,7", "CLUSTERENV_TIMEOUT") {
		if !slices.Equal(got.Missing, []int{2, 3, 4, 7}) {
			t.Errorf("missing %v", got.Missing)
		}
	}
	if !strings.Contains(j[0].log(), `missing="ranks 2-4,7"`) {
		t.Error("the root did not log who was missing")
	}
}

func TestRootNeverStarts(t *testing.T) {
	t.Parallel()
	j := startAll(t, infos("aaa", "127.0.0.1")[1:], "CLUSTERENV_TIMEOUT=1s")
	j.tell("join").fail(hang, "missing", "missing rank 0", "127.0.0.1", "refused")
	if !strings.Contains(j[0].log(), "waiting for the root") {
		t.Error("the rank did not log what it waited for")
	}
}

func TestRankDiesWhileOthersJoin(t *testing.T) {
	t.Parallel()
	for victim := range 2 {
		j := startAll(t, infos("aaaa", "127.0.0.1"), "CLUSTERENV_TIMEOUT=9s")
		j[:3].tell("join")
		for !strings.Contains(j[0].log(), `missing="rank 3"`) {
			time.Sleep(20 * time.Millisecond)
		}
		j[victim : victim+1].signal(syscall.SIGKILL)
		j.without(victim, 0, 3).fail(soon, "lost", fmt.Sprintf("rank %d on %s", victim, hostname(t)))
		if victim != 0 { // the root stays a moment, to tell a rank that comes late
			append(job{j[0]}, j[3:].tell("join")...).fail(hang, "lost", "rank 1 on")
		}
	}
}

func TestConflictingCheckIns(t *testing.T) {
	for name, tt := range map[string]struct {
		rank, size int
		words      []string
	}{
		"duplicate":   {1, 4, []string{"rank 1 on", "duplicate"}},
		"second root": {0, 4, []string{"rank 0 on", "duplicate"}},
		"larger":      {2, 5, []string{"rank 0 on", "world size 4", "rank 2 on", "world size 5"}},
		"smaller":     {2, 3, []string{"world size 4", "world size 3"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			all := infos("aaaa", "127.0.0.1")
			all[2].Rank, all[2].WorldSize = tt.rank, tt.size
			j := startAll(t, all)
			j[:3].tell("join")
			time.Sleep(300 * time.Millisecond)
			j[3:].tell("join") // a little late
			j.fail(hang, "mismatch", append(tt.words, hostname(t))...)
		})
	}
}

func TestLongLateDuplicateLeavesTheJobAlone(t *testing.T) {
	lab.Long(t)
	t.Parallel()
	all := infos("aaa", "127.0.0.1")
	j, extras := startAll(t, all), startAll(t, all[:2])
	j.do("join")
	extras.tell("join").fail(hang, "mismatch", "duplicate")
	time.Sleep(3 * time.Second) // after which one might belong to another world, and so waits for its deadline
	startAll(t, all[1:2], "CLUSTERENV_TIMEOUT=2s").tell("join").fail(hang, "mismatch", "rank 1 on", "duplicate")
	startAll(t, all).do("join")
	j.do("sum", 10)
}

func TestJobsInARowWithOneID(t *testing.T) {
	t.Parallel()
	all := infos("aaa", "127.0.0.1")
	first, second := startAll(t, all), startAll(t, all)
	first.do("join")
	first[1:].do("close")
	second[1:].tell("join") // while the first root is still there
	time.Sleep(200 * time.Millisecond)
	first[:1].do("close")
	second[:1].tell("join")
	second.succeed()
	second.do("join") // and twice in one process
	second.do("sum", 10)
}

func TestOtherWireVersion(t *testing.T) {
	t.Parallel()
	address, variable := rendezvous(t)
	all := infos("aaaa", "127.0.0.1")
	j := startAll(t, all[:3], variable, "CLUSTERENV_SECRET=shared")
	j[:2].tell("join")
	conn := dialWhenUp(t, address)
	greeting, err := wire.Greet(conn, wire.Hello{
		Version: wire.Version + 1, Purpose: wire.ForCheckIn, Job: wire.KeyOf(all[0].JobID, "engine"), Rank: 3, Size: 4, Host: "newer",
	})
	if err == nil {
		_, err = greeting.Prove(conn, auth.FromSecret("shared"))
	}
	if err != nil || greeting.Peer.Version != wire.Version || greeting.Peer.Host != hostname(t) {
		t.Fatalf("the newer rank learnt %+v, %v", greeting.Peer, err)
	}
	j[2:].tell("join")
	j.fail(hang, "mismatch", fmt.Sprintf("%s speaks wire version %d", hostname(t), wire.Version),
		fmt.Sprintf("rank 3 on newer speaks wire version %d", wire.Version+1))
}

func TestStrangersAreDropped(t *testing.T) {
	t.Parallel()
	const secret = "hunter2-hunter2"
	first := freePorts(t, 4)
	env := []string{fmt.Sprintf("CLUSTERENV_PORT_RANGE=%d-%d", first+1, first+3), fmt.Sprint("CLUSTERENV_RENDEZVOUS=127.0.0.1:", first)}
	all := infos("abc", "127.0.0.1")
	j := startAll(t, all, append(env, "CLUSTERENV_SECRET="+secret)...)
	pester := func(port int) {
		address := fmt.Sprint("127.0.0.1:", port)
		dialWhenUp(t, address) // and stay idle
		dialWhenUp(t, address).Close()
		for _, text := range []string{"GET /healthz HTTP/1.1\r\n\r\n", "\x16\x03\x01\x02\x00\x01\x00\x01\xfc", strings.Repeat("\xff", 9000)} {
			conn := dialWhenUp(t, address)
			_, _ = io.WriteString(conn, text)
			_ = conn.SetReadDeadline(time.Now().Add(hang))
			if said, err := io.ReadAll(conn); len(said) > 0 || os.IsTimeout(err) {
				t.Errorf("a stranger was told %q, %v", said, err)
			}
		}
	}
	j[:1].tell("join")
	pester(first)
	otherJob := job{start(t, infos("abc", "127.0.0.1")[1], append(env, "CLUSTERENV_TIMEOUT=1s")...)}.tell("join")
	noSecret := job{start(t, all[1], env...)}.tell("join")
	otherJob.fail(hang, "missing")
	noSecret.fail(hang, "", "CLUSTERENV_SECRET")

	j[1:].tell("join")
	j.succeed()
	for port := first + 1; port <= first+3; port++ {
		pester(port)
	}
	j.do("sum", counts["large"])
	for _, r := range j {
		if strings.Contains(r.log(), secret) {
			t.Error("the secret is in a log")
		}
	}
}

func TestRootPortIsTaken(t *testing.T) {
	t.Parallel()
	// Of 8 ports, 4 are left for the root and the ranks. Whatever holds the others never answers.
	first := freePorts(t, 8)
	for port := first; port < first+8; port += 2 {
		l, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
		if err != nil {
			t.Fatal(err)
		}
		defer l.Close()
	}
	for range 8 { // the series starts at a taken port in half of all jobs
		j := joined(t, "abc", fmt.Sprintf("CLUSTERENV_PORT_RANGE=%d-%d", first, first+7))
		j.do("sum", 10)
		j.do("close")
	}
	j := startAll(t, infos("ab", "127.0.0.1")[:1], fmt.Sprint("CLUSTERENV_RENDEZVOUS=127.0.0.1:", first))
	j.tell("join").fail(hang, "", fmt.Sprint("port ", first), "taken", "CLUSTERENV_RENDEZVOUS")
}
