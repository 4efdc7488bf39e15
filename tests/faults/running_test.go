//go:build linux

package faults

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/clusterenv/sdk/internal/testenv/lab"
)

const (
	peerTimeout    = 1500 * time.Millisecond
	peerTimeoutVar = "CLUSTERENV_PEER_TIMEOUT=1.5s"
)

// mustShrink checks that the survivors go on, renumbered in order.
func mustShrink(t *testing.T, survivors job, count int) {
	t.Helper()
	for i, got := range survivors.do("shrink") {
		if got.Rank != i || got.Size != len(survivors) {
			t.Errorf("survivor %d is rank %d of %d", i, got.Rank, got.Size)
		}
	}
	survivors.do("sum", count)
}

func TestRankDies(t *testing.T) {
	everywhere(t, func(t *testing.T, layout string, count int) {
		for _, victim := range []int{0, 3} {
			j := joined(t, layout)
			j.do("loop", count)
			j[victim : victim+1].signal(syscall.SIGKILL)
			survivors := j.without(victim)
			first := survivors.fail(soon, "lost", fmt.Sprintf("rank %d on %s", victim, hostname(t)))
			for i, again := range survivors.tell("sum", 1).hear(hang) {
				if again.Err != first[i].Err || again.Culprit != victim || again.Host != hostname(t) {
					t.Errorf("the first cause did not stick: %+v, then %+v", first[i], again)
				}
			}
			mustShrink(t, survivors, count)
		}
	})
}

func TestSurvivorsThatExitAreNotBlamed(t *testing.T) {
	j := joined(t, "abcdefgh")
	j.do("loop", 1000)
	j[5:6].signal(syscall.SIGKILL)
	for _, r := range j.without(5) {
		job{r}.fail(hang, "lost", "rank 5 on")
		job{r}.signal(syscall.SIGKILL)
	}
}

// Among so many ranks most are not neighbours, and the news has to go round the host that is lost.
func TestHostIsLostInALargerWorld(t *testing.T) {
	const hosts, each = 3, 11
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGSTOP} {
		t.Run(signal.String(), func(t *testing.T) {
			j := joined(t, strings.Repeat("abc", each), peerTimeoutVar)
			j.do("sum", 1)
			var lost []int
			for rank := 0; rank < len(j); rank += hosts {
				lost = append(lost, rank)
				j[rank : rank+1].signal(signal)
			}
			survivors := j.without(lost...)
			for _, got := range survivors.tell("sum", 1).fail(peerTimeout+soon, "lost") {
				if !slices.Contains(lost, got.Culprit) {
					t.Errorf("rank %d blames a survivor: %s", got.Rank, got.Err)
				}
			}
			mustShrink(t, survivors, counts["small"])
		})
	}
}

// One after another, the silent ranks that are no neighbours would take longer than Shrink has.
func TestLongLoneSurvivorLearnsThatItIsAMinority(t *testing.T) {
	lab.Long(t)
	j := joined(t, strings.Repeat("a", 64), peerTimeoutVar, "CLUSTERENV_TIMEOUT=30s")
	j[:63].signal(syscall.SIGSTOP)
	j[63:].tell("sum", 1).fail(hang, "lost")
	j[63:].tell("shrink").fail(hang, "minority")
}

func TestRankFreezes(t *testing.T) {
	everywhere(t, func(t *testing.T, layout string, count int) {
		t.Parallel()
		j := joined(t, layout, peerTimeoutVar)
		j.do("loop", count)
		victim := count % 3 // 2 and 1
		frozen := j[victim : victim+1]
		frozen.signal(syscall.SIGSTOP)
		survivors := j.without(victim)
		survivors.fail(peerTimeout+soon, "lost", fmt.Sprintf("rank %d on %s", victim, hostname(t)), "silent")
		mustShrink(t, survivors, count)

		frozen.signal(syscall.SIGCONT) // it must not start a second world
		frozen.fail(hang, "lost")
		frozen.tell("shrink").fail(hang, "minority")
		survivors.do("sum", count)
	})
}

func TestSlownessAndSuspensionAreNoFault(t *testing.T) {
	for _, layout := range []string{"aaaa", "abcd"} {
		t.Run(layout, func(t *testing.T) {
			t.Parallel()
			j := joined(t, layout, peerTimeoutVar)
			j.without(2).tell("sum", counts["large"])
			before := cpuTime(t, j[0])
			time.Sleep(2 * peerTimeout)
			if used := cpuTime(t, j[0]) - before; used > peerTimeout/2 {
				t.Errorf("a waiting rank used %v of CPU", used)
			}
			j.signal(syscall.SIGSTOP)
			time.Sleep(2 * peerTimeout)
			j.signal(syscall.SIGCONT)
			j[2:3].tell("sum", counts["large"])
			j.succeed()
			j.do("sum", counts["small"])
		})
	}
}

func cpuTime(t *testing.T, r *rank) time.Duration {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", r.cmd.Process.Pid))
	if err != nil {
		t.Fatal(err)
	}
	fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')'):]))
	user, _ := strconv.Atoi(fields[12])
	system, _ := strconv.Atoi(fields[13])
	return time.Duration(user+system) * 10 * time.Millisecond
}

func TestDeadlineNamesTheRanksThatHadNotEntered(t *testing.T) {
	everywhere(t, func(t *testing.T, layout string, count int) {
		j := joined(t, layout+layout)
		j.do("sum", count)
		j[6:7].signal(syscall.SIGSTOP)
		waiting := j.without(2, 3, 6)
		waiting[1:].tell("sum", count)
		waiting[:1].tell("sum", count, 500)
		for _, got := range waiting.fail(hang, "missing", "ranks 2-3,6 on "+hostname(t)+" had not entered", "AllReduce") {
			if !slices.Equal(got.Missing, []int{2, 3, 6}) {
				t.Errorf("missing %v", got.Missing)
			}
		}
	})
}

func TestRanksDisagree(t *testing.T) {
	everywhere(t, func(t *testing.T, layout string, count int) {
		j := joined(t, layout)
		j.without(1).tell("sum", count)
		j[1:2].tell("max", count)
		j.fail(hang, "mismatch", "Sum", "Max", "rank 1 on "+hostname(t))
	})
}

func TestCancellationIsToldToThePeers(t *testing.T) {
	everywhere(t, func(t *testing.T, layout string, count int) {
		j := joined(t, layout)
		j.without(1, 3).tell("sum", count)
		j[1:2].tell("cancel", count, 50)
		j.without(3).fail(hang, "rank", "rank 1 on "+hostname(t), "context canceled")
		j[3:].tell("sum", count).fail(hang, "rank", "rank 1 on")
	})
}

func TestRankThatClosesFirstIsNoFault(t *testing.T) {
	everywhere(t, func(t *testing.T, layout string, count int) {
		j := joined(t, layout)
		j.tell("sum", count).tell("close")
		j.succeed()
		j.succeed()
	})
}

func TestRankThatExitsWhenDoneSpoilsNoResult(t *testing.T) {
	everywhere(t, func(t *testing.T, layout string, count int) {
		j := joined(t, layout)
		j.do("sum", count) // which makes the connections
		j.tell("sum", min(count, 1<<14)).tell("exit").succeed()
	})
}

func TestRankThatExitsRightAfterJoinCanBeShrunkAway(t *testing.T) {
	for i := range 16 {
		j, leaver := startAll(t, infos([]string{"aaaa", "abcd"}[i%2], "127.0.0.1")), i/2%4
		j[leaver : leaver+1].tell("join").tell("exit")
		survivors := j.without(leaver)
		survivors.do("join")
		survivors.tell("sum", 1).fail(hang, "lost", fmt.Sprintf("rank %d on", leaver))
		mustShrink(t, survivors, 1)
	}
}

// TestLongSoak kills ranks at random moments, some of them while the others shrink.
func TestLongSoak(t *testing.T) {
	lab.Long(t)
	seeds := 14
	if text := os.Getenv("SOAK_SEEDS"); text != "" {
		seeds, _ = strconv.Atoi(text)
	}
	for seed := range seeds {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			// Among ten ranks, unlike seven, some are not neighbours.
			layouts := []string{"aaaaaaa", "abcdefg", "aaabbcc", "abababa", "aaaaaaaaaa", "aabbccddef", strings.Repeat("abc", 7)}
			layout := layouts[seed%len(layouts)]
			finalSize := len(layout) - 3
			random := rand.New(rand.NewPCG(uint64(seed), 0))
			j := joined(t, layout).tell("soak", seed, finalSize)
			for len(j) > finalSize {
				time.Sleep(time.Duration(random.IntN([]int{5, 130, 400}[random.IntN(3)])) * time.Millisecond)
				victim := random.IntN(len(j))
				j[victim : victim+1].signal(syscall.SIGKILL)
				j = slices.Delete(j, victim, victim+1)
			}
			for i, got := range j.succeed() {
				if got.Rank != i || got.Size != finalSize || got.Calls < 50 {
					t.Errorf("survivor %d: %+v", i, got)
				}
			}
		})
	}
}
