//go:build linux

package faults

import (
	"flag"
	"fmt"
	"net"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/clusterenv/sdk/internal/control/wire"
)

var fullSize = flag.Bool("full", false, "join 1,024 ranks under a limit of 256 open files, and not 80 under 64")

func TestNoDescriptorForEveryRank(t *testing.T) {
	size, limit := 80, 64
	if *fullSize {
		size, limit = 1024, 256
	}
	j := startAll(t, infos(strings.Repeat("a", size), "127.0.0.1"), "CLUSTERENV_TRANSPORT=tcp", "CLUSTERENV_LOG=off")
	j.do("rlimit", unix.RLIMIT_NOFILE, limit)
	j.do("join")
	j[:1].signal(syscall.SIGKILL)
	for i, got := range j[1:].do("shrink") {
		if got.Rank != i || got.Size != size-1 {
			t.Errorf("survivor %d is rank %d of %d", i, got.Rank, got.Size)
		}
	}
	j[1:].do("sum", 1)
}

// Strangers that say nothing, or only the hello that anyone can make from the job id, outnumber the root's descriptors.
func TestStrangersDoNotHoldUpTheJob(t *testing.T) {
	const strangers, limit = 6000, 1024
	var own syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &own); err != nil || own.Cur < 2*strangers {
		t.Skip("needs a higher open file limit")
	}
	for _, greet := range []bool{false, true} {
		t.Run(fmt.Sprint("greet=", greet), func(t *testing.T) {
			address, variable := rendezvous(t)
			all := infos("aaa", "127.0.0.1")
			j := startAll(t, all, variable)
			j.do("rlimit", unix.RLIMIT_NOFILE, limit)
			j[:1].tell("join")
			hello := wire.Hello{Version: wire.Version, Purpose: wire.ForCheckIn, Job: wire.KeyOf(all[0].JobID, "engine"), Rank: 1, Size: 3}
			start := time.Now()
			for range strangers {
				if conn := dialWhenUp(t, address); greet {
					_, _ = wire.Greet(mute{conn}, hello)
				}
			}
			connected := time.Now()
			if held := sockets(t, j[0]); held > limit/2 {
				t.Errorf("the root holds %d sockets", held)
			}
			j[1:].tell("join")
			j.succeed()
			t.Logf("the strangers connected in %v, and the ranks then joined in %v", connected.Sub(start), time.Since(connected))
			j.do("sum", 10)
		})
	}
}

// A mute connection waits for no answer.
type mute struct{ net.Conn }

func (mute) Read([]byte) (int, error) { return 0, net.ErrClosed }
