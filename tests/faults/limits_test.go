//go:build linux

package faults

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/clusterenv/sdk/internal/testenv/lab"
)

func TestLimitsAndForbiddenCalls(t *testing.T) {
	for name, tt := range map[string]struct {
		rank    int
		command []any
		shared  bool
	}{
		"memfd_create": {0, []any{"forbid", unix.SYS_MEMFD_CREATE}, false},
		"passed files": {2, []any{"forbid", unix.SYS_RECVMSG, unix.MSG_CMSG_CLOEXEC}, false},
		"sched_yield":  {1, []any{"forbid", unix.SYS_SCHED_YIELD}, true},
		"affinity":     {1, []any{"forbid", unix.SYS_SCHED_GETAFFINITY}, true},
		"small files":  {0, []any{"rlimit", unix.RLIMIT_FSIZE, 1 << 16}, false},
		"no heap file": {0, []any{"rlimit", unix.RLIMIT_FSIZE, 1 << 30}, true},
		"64 files":     {0, []any{"rlimit", unix.RLIMIT_NOFILE, 64}, true},
	} {
		t.Run(name, func(t *testing.T) {
			j := startAll(t, infos("aaaa", "127.0.0.1"))
			j[tt.rank : tt.rank+1].do(tt.command...)
			for _, got := range j.do("join") {
				if got.Shared != tt.shared {
					t.Errorf("rank %d shares memory: %v", got.Rank, got.Shared)
				}
			}
			j.do("soak", 1, len(j))
			if warned := strings.Contains(j[tt.rank].log(), "no shared memory"); warned == tt.shared {
				t.Errorf("warned of the fall back to TCP: %v", warned)
			}
		})
	}
}

// Wherever the descriptors run out, the job works or the error names the limit.
func TestLowFileLimit(t *testing.T) {
	for _, layout := range []string{"aaaa", "abcd"} {
		for limit := 6; limit < 22; limit++ {
			t.Run(fmt.Sprint(layout, limit), func(t *testing.T) {
				t.Parallel()
				timeout := hang / 2
				if limit < 12 { // the rank may be unable to tell the others, who then wait it out
					timeout = 3 * time.Second
				}
				j := startAll(t, infos(layout, "127.0.0.1"), fmt.Sprint("CLUSTERENV_TIMEOUT=", timeout))
				limited := j[limit%2 : limit%2+1]
				limited.do("rlimit", unix.RLIMIT_NOFILE, limit)
				replies := j.tell("join").hear(hang)
				if !slices.ContainsFunc(replies, func(r reply) bool { return r.Err != "" }) {
					replies = j.tell("sum", counts["large"]).hear(hang)
				}
				if got := replies[limit%2].Err; got != "" && !strings.Contains(got, fmt.Sprint("open file limit is ", limit)) {
					t.Errorf("the error does not name the limit: %s", got)
				}
			})
		}
	}
}

func TestSmallDevShmAndNothingLeftBehind(t *testing.T) {
	self(t)
	l := lab.Start(t, 1)
	shell(t, l, "node9", "mount -o remount,size=64m /dev/shm")
	temp := t.TempDir()
	j := startAllInLab(t, l, infos("aaaa", "127.0.0.1"), "TMPDIR="+temp)
	if !j.do("join")[0].Shared {
		t.Error("the ranks do not share memory")
	}
	j.do("alloc", 16<<20) // 256 MiB in all
	j.do("loop", counts["large"])
	for _, r := range j {
		_ = syscall.Kill(-r.cmd.Process.Pid, syscall.SIGKILL) // its group, for the lab's wrapper
		for range r.replies {                                 // until it has gone
		}
	}
	if left := shell(t, l, "node9", "find /dev/shm . -mindepth 1; tail -n +2 /proc/sysvipc/shm"); left != "" {
		t.Errorf("left behind: %s", left)
	}
	if left, _ := os.ReadDir(temp); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}
