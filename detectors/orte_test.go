package detectors

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/clusterenv/sdk/internal/launcher/address"
)

var orteURIs = map[string]string{
	"1531576320.0;tcp://10.96.0.1,10.148.0.1,10.108.0.1:34911":                        "{1531576320 0 [10.96.0.1 10.148.0.1 10.108.0.1]}",
	"1314521088.2;tcp6://[fe80::b9b:ac5d:9cf0:b858,2620:10d:c083:150e::3000:2]:43370": "{1314521088 2 [2620:10d:c083:150e::3000:2]}",
	`"7.0;usock;tcp://127.0.0.1,169.254.1.1,10.0.0.1:5;tcp6://[::1],[fd77::9]:6"`:     "{7 0 [10.0.0.1 fd77::9]}",
	"7.0;tcp://127.0.0.1:5": "{7 0 []}",
	"7.0;tcp://10.0.0.1":    "error",
	"7.0;tcp6://fd77::9":    "error",
	"7.0;tcp://10.0.0:5":    "error",
	"7;tcp://10.0.0.1:5":    "error",
	"":                      "error",
}

var orteNodeLists = map[string]string{
	"login,node[1:9],node[2:10-11]@0(4)": "[login node9 node10 node11]",
	"node[1:9],node[2:11,10]@0(3)":       "[node9 node11 node10]",
	"cn[3:8-10]-ib,10.0.0.7@0(4)":        "[cn008-ib cn009-ib cn010-ib 10.0.0.7]",
	"a,b,c,d@0,2,-1,1":                   "[a d b]",
	"a,b@0(3)":                           "error",
	"a,b@0,0":                            "error",
	"a,b,c@0,-1,2":                       "error",
	"a,b":                                "error",
	"n[1:3-1]@0(3)":                      "error",
}

func checkParser[T any](t *testing.T, cases map[string]string, parse func(string) (T, error)) {
	for text, want := range cases {
		value, err := parse(text)
		if got := fmt.Sprint(value); err == nil && got != want || err != nil && want != "error" {
			t.Errorf("%s: got %s, %v; want %s", text, got, err, want)
		}
	}
}

func TestORTE(t *testing.T) {
	checkParser(t, orteURIs, parseORTEURI)
	checkParser(t, orteNodeLists, parseORTENodes)
}

// Whichever hosts run ranks, exactly one rendezvous must have them all and a root.
func TestOneORTERendezvousIsWhole(t *testing.T) {
	hosts := []string{"login", "a", "b", "c", "d"}
	for busy := 1; busy < 1<<len(hosts); busy++ {
		members, roots := make([]int, len(hosts)), make([]int, len(hosts))
		for daemon := range hosts {
			if busy&(1<<daemon) == 0 {
				continue
			}
			for i, at := range orteRendezvous(exchange{}, orteURI{addrs: hosts[:1]}, daemon, hosts, 0) {
				members[i] |= 1 << daemon
				if at.root {
					roots[i]++
				}
			}
		}
		whole := 0
		for i := range hosts {
			if members[i] == busy && roots[i] == 1 {
				whole++
			}
		}
		if whole != 1 {
			t.Errorf("hosts %05b: %d rendezvous are whole", busy, whole)
		}
	}
}

func TestReachableFirst(t *testing.T) {
	for hosts, want := range map[string]string{
		"192.168.0.1/24 10.0.0.1/24, 10.0.0.2/24":                                "10.0.0.1", // a network that only rank 0 is on
		"172.20.0.1/16 10.0.0.1/32, 172.20.0.1/16 10.0.0.2/32":                   "10.0.0.1", // a bridge that all have
		"10.0.0.1/24 fd00::1/128, fd00::2/128":                                   "fd00::1",
		"10.0.0.1/24 fd00::1/64, fd00::1/64 10.0.0.1/24, 10.0.0.2/24 fd00::2/64": "10.0.0.1", // two ranks on one host
	} {
		var byRank []networks
		for host := range strings.SplitSeq(hosts, ",") {
			var nets networks
			for _, text := range strings.Fields(host) {
				nets = append(nets, netip.MustParsePrefix(text))
			}
			byRank = append(byRank, nets)
		}
		if got := reachableFirst(byRank).addrs(); got[0].String() != want {
			t.Errorf("%s: got %v, want %s first", hosts, got, want)
		}
	}
}

func FuzzORTEURI(f *testing.F) {
	for seed := range orteURIs {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		uri, _ := parseORTEURI(text)
		if slices.ContainsFunc(uri.addrs, func(addr string) bool { return !address.IsHost(addr) || address.IsLocalOnly(addr) }) {
			t.Fatalf("got %q", uri.addrs)
		}
	})
}

func FuzzORTENodes(f *testing.F) {
	for seed := range orteNodeLists {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if hosts, _ := parseORTENodes(text); slices.Contains(hosts, "") {
			t.Fatalf("a daemon has no host: %q", hosts)
		}
	})
}
