//go:build linux

package faults

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/clusterenv/sdk/internal/testenv/lab"
)

func shell(t *testing.T, l *lab.Lab, host, script string) string {
	t.Helper()
	out, err := l.Command(t.Context(), host, "sh", "-ec", script).CombinedOutput()
	if err != nil {
		t.Fatalf("on %s: %s: %v: %s", host, script, err, out)
	}
	return string(out)
}

// drop makes host discard the incoming packets that match.
func drop(t *testing.T, l *lab.Lab, host, match string) {
	lab.Tool(t, "nft")
	shell(t, l, host, `nft 'add table inet cut; add chain inet cut in { type filter hook input priority 0; }; add rule inet cut in `+match+` drop'`)
}

func TestLongNetworkIsCut(t *testing.T) {
	lab.Long(t)
	for name, count := range counts {
		t.Run(name, func(t *testing.T) {
			self(t)
			l := lab.Start(t, 3)
			j := startAllInLab(t, l, infos("aabbc", "node9"), peerTimeoutVar)
			j.do("join")
			j.do("loop", count)
			drop(t, l, "node9", "iifname eth0")
			majority, minority := j[2:], j[:2]
			majority.fail(peerTimeout+soon, "lost", "on node9")
			minority.fail(peerTimeout+soon, "lost", "on node1")
			minority.tell("shrink")
			mustShrink(t, majority, count)
			minority.fail(hang, "minority")
		})
	}
}

// Two hosts lose each other while both still reach the rest.
func TestLongNetworkIsPartlyCut(t *testing.T) {
	lab.Long(t)
	self(t)
	l := lab.Start(t, 5)
	j := startAllInLab(t, l, infos("abcde", "10.77.0.9"), peerTimeoutVar)
	j.do("join")
	j.do("loop", counts["small"])
	drop(t, l, "node9", "ip saddr 10.77.0.10")
	j.failOnPath([2]int{0, 1}, "rank 0 on node9", "rank 1 on node10")
	var survivors job
	for i, got := range j.tell("shrink").hear(hang) {
		if got.Err == "" {
			survivors = append(survivors, j[i])
		}
	}
	if len(survivors) != 4 {
		t.Fatalf("%d ranks went on", len(survivors))
	}
	if got := survivors.do("sum", counts["large"]); got[0].Size != len(survivors) {
		t.Errorf("the world has %d ranks, and %d went on", got[0].Size, len(survivors))
	}
}

// Heartbeats get through and data does not, as where one hop's MTU is too small.
func TestOnlyLargePacketsAreLost(t *testing.T) {
	self(t)
	l := lab.Start(t, 2)
	drop(t, l, "node10", "meta length gt 1000")
	j := startAllInLab(t, l, infos("ab", "node9"), peerTimeoutVar)
	j.do("join")
	j.do("sum", counts["small"])
	j.tell("sum", counts["large"]).failOnPath([2]int{0, 1}, "rank 0 on node9", "rank 1 on node10", "has not delivered")
}

func TestLongAwkwardNetworks(t *testing.T) {
	lab.Long(t)
	const (
		noIPv4  = "ip -4 addr flush dev eth0"
		noIPv6  = "ip -6 addr flush dev eth0"
		docker  = "ip link add docker0 type bridge; ip addr add 172.17.0.1/16 dev docker0; ip link set docker0 up"
		ownName = `echo "127.0.1.1 $(hostname)" >hosts.$$; grep -v "$(hostname)" /etc/hosts >>hosts.$$; mount --bind hosts.$$ /etc/hosts`
	)
	for name, tt := range map[string]struct {
		setUp       [3]string
		coordinator string
		env         []string
		addr        string // what rank 2's address must start with
	}{
		"name maps to 127.0.1.1": {setUp: [3]string{ownName, ownName, ownName}, coordinator: "node9"},
		"docker0 everywhere":     {setUp: [3]string{docker, docker, docker}, coordinator: "node9-v4", addr: "10.77."},
		"docker0 is selected too": {
			setUp: [3]string{docker, docker, docker}, coordinator: "node9", env: []string{"CLUSTERENV_IFNAME=docker,eth"},
		},
		"IPv6 only":      {setUp: [3]string{noIPv4, noIPv4, noIPv4}, coordinator: "node9", addr: "fd77:"},
		"IPv6 literal":   {coordinator: "fd77::9", addr: "fd77:"},
		"mixed families": {setUp: [3]string{"", "", noIPv6}, coordinator: "node9"},
		"one rank in IPv6 alone": {
			setUp: [3]string{"", noIPv4, ""}, coordinator: "node9", addr: "fd77:",
		},
		"rank 0 is not on the coordinator": {coordinator: "node10"},
	} {
		t.Run(name, func(t *testing.T) {
			self(t)
			l := lab.Start(t, 3)
			for i, script := range tt.setUp {
				shell(t, l, fmt.Sprint("node", 9+i), script)
			}
			j := startAllInLab(t, l, infos("aabbc", tt.coordinator), tt.env...)
			replies := j.do("join")
			if got := replies[2].Addr; !strings.HasPrefix(got, tt.addr) || strings.HasPrefix(replies[0].Addr, "127.") {
				t.Errorf("ranks 0 and 2 are at %s and %s", replies[0].Addr, got)
			}
			if !replies[0].Shared || replies[1].Shared {
				t.Errorf("rank 0 shares with rank 1: %v; rank 1 with rank 2: %v", replies[0].Shared, replies[1].Shared)
			}
			j.do("soak", 2, len(j))
		})
	}
}

func TestNameIsNotYetInDNS(t *testing.T) {
	self(t)
	l := lab.Start(t, 2)
	j := startAllInLab(t, l, infos("ab", "leader.job"), "GODEBUG=netdns=cgo").tell("join")
	time.Sleep(500 * time.Millisecond)
	shell(t, l, "login", "echo 10.77.0.9 leader.job >>/etc/hosts")
	j.succeed()
	j.do("sum", 10)
}

// The launcher says that the ranks are on one node, and they are not.
func TestSharingIsProbed(t *testing.T) {
	self(t)
	l := lab.Start(t, 2)
	var j job
	for i, info := range infos("aa", "node9") {
		j = append(j, startCommand(t, l.Command(t.Context(), fmt.Sprint("node", 9+i), self(t)), info))
	}
	if j.do("join")[0].Shared {
		t.Error("ranks on two hosts share memory")
	}
	j.do("sum", counts["large"])
}

func TestOneHostListensOnLoopbackOnly(t *testing.T) {
	self(t)
	l := lab.Start(t, 1)
	all := infos("aaa", "node9")
	for i := range all {
		all[i].NumNodes = 1
	}
	startAllInLab(t, l, all).do("join")
	listeners := strings.Fields(shell(t, l, "node9", "ss -Hltn | awk '{print $4}'"))
	for _, address := range listeners {
		if !strings.HasPrefix(address, "127.0.0.1:") {
			t.Errorf("a rank listens at %s", address)
		}
	}
	if len(listeners) < len(all) {
		t.Errorf("listeners: %v", listeners)
	}
}

func TestInterfaceFilterMatchesNothing(t *testing.T) {
	self(t)
	j := startAllInLab(t, lab.Start(t, 1), infos("ab", "node9")[:1], "CLUSTERENV_IFNAME=ib0")
	j.tell("join").fail(hang, "", `CLUSTERENV_IFNAME="ib0"`, "eth0")
}
