//go:build linux

package faults

import (
	"fmt"
	"testing"
	"time"

	"github.com/clusterenv/sdk/internal/testenv/lab"
)

func (j job) failOnPath(ends [2]int, words ...string) {
	j[0].t.Helper()
	for _, got := range j.fail(hang, "path", words...) {
		if got.Ends != ends {
			j[0].t.Errorf("the ends are %v, want %v", got.Ends, ends)
		}
	}
}

func TestLongBrokenPathNamesBothEnds(t *testing.T) {
	lab.Long(t)
	self(t)
	t.Parallel()
	lab.Tool(t, "nft")
	l := lab.Start(t, 4)
	j := startAllInLab(t, l, infos("abaaaacddddd", "10.77.0.9"), peerTimeoutVar)
	j.do("ping")
	for rank := range j { // in order, so that each finds a neighbour and needs no other edge
		j[rank : rank+1].tell("join")
		time.Sleep(20 * time.Millisecond)
	}
	j.succeed()
	shell(t, l, "node11", `nft 'add table inet cut; add chain inet cut in { type filter hook input priority 0; };
		add rule inet cut in ip saddr 10.77.0.10 drop; add rule inet cut in ip6 saddr fd77::10 drop'`)

	// Join finds it, also where its deadline comes before the peer timeout.
	short := startAllInLab(t, l, infos("abcd", "10.77.0.9"), "CLUSTERENV_TIMEOUT=8s")
	short.do("ping")
	short.tell("join")
	startAllInLab(t, l, infos("abcd", "10.77.0.9"), peerTimeoutVar).tell("join").failOnPath([2]int{1, 2}, "rank 1 on node10", "rank 2 on node11")
	short.failOnPath([2]int{1, 2}, "rank 1 on node10", "rank 2 on node11")

	// Ranks 1 and 6 of 12 become neighbours when one between them is gone. Shrink must not try that world for ever.
	j[3:4].do("close")
	j.without(3).tell("shrink")
	j[6:7].fail(hang, "minority")
	if got := j.without(3, 6).succeed(); got[0].Size != 10 {
		t.Errorf("%d ranks went on", got[0].Size)
	}
}

// Each rank is in a container at the same private address.
func TestRanksBehindNAT(t *testing.T) {
	self(t)
	t.Parallel()
	lab.Tool(t, "nft")
	l := lab.Start(t, 3)
	dir := t.TempDir()
	for _, info := range infos("abc", "") {
		shell(t, l, hostOf(info), fmt.Sprintf(`box=%s/$(hostname); touch $box
			unshare --net=$box ip link set lo up
			ip link add docker0 up type veth peer name eth0 netns $box
			ip addr add 172.17.0.1/16 dev docker0
			nsenter --net=$box sh -ec "ip addr add 172.17.0.2/16 dev eth0; ip link set eth0 up; ip route add default via 172.17.0.1"
			echo 1 >/proc/sys/net/ipv4/ip_forward
			nft 'add table ip nat; add chain ip nat in { type nat hook prerouting priority -100; }; add chain ip nat out { type nat hook postrouting priority 100; };
				add rule ip nat in fib daddr type local tcp dport 29500-29520 dnat to 172.17.0.2; add rule ip nat out ip saddr 172.17.0.0/16 masquerade'`, dir))
	}
	inContainers := func(variable string) (j job) {
		for _, info := range infos("abc", "10.77.0.9") {
			host := hostOf(info)
			j = append(j, startCommand(t, l.Command(t.Context(), host, "nsenter", "--net="+dir+"/"+host, self(t)), info, variable))
		}
		return j
	}

	published := inContainers("CLUSTERENV_PORT_RANGE=29500-29519")
	for i, got := range published.do("join") {
		if want := fmt.Sprint("10.77.0.", 9+i); got.Addr != want {
			t.Errorf("rank %d is at %s, want %s", i, got.Addr, want)
		}
	}
	published.do("sum", counts["large"])

	onlyRootPublished := inContainers("CLUSTERENV_RENDEZVOUS=10.77.0.9:29520")
	onlyRootPublished.tell("join").fail(hang, "path", "behind NAT", "CLUSTERENV_PORT_RANGE", "host's network")
}
