package stacks

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func groupsOf(ranks int, stackOf func(rank int) Stack) []Group {
	var groups []Group
	for rank := range ranks {
		groups = append(groups, NewGroup(stackOf(rank), rank, fmt.Sprint("node", rank/8), rank/8))
	}
	return Merge(groups)
}

func TestSuspect(t *testing.T) {
	waiting, busy := Stack{Text: "all_reduce", Waiting: true}, Stack{Text: "load"}
	pick := func(odd func(int) bool, a, b Stack) func(int) Stack {
		return func(rank int) Stack {
			if odd(rank) {
				return a
			}
			return b
		}
	}
	for want, groups := range map[string][]Group{
		"rank 7001 on node875":         groupsOf(8000, pick(func(r int) bool { return r == 7001 }, busy, Stack{Text: "item"})),
		"rank 1 on node0":              groupsOf(2, pick(func(r int) bool { return r == 1 }, busy, waiting)),
		"8 ranks (16-23) on node2":     groupsOf(1000, pick(func(r int) bool { return r/8 == 2 }, busy, waiting)),
		"rank 3 on node0":              groupsOf(9, pick(func(r int) bool { return r == 3 }, Stack{Text: "barrier", Waiting: true}, waiting)),
		"none, since all are alike":    groupsOf(16, func(int) Stack { return waiting }),
		"none, since all are distinct": groupsOf(8000, func(r int) Stack { return Stack{Text: fmt.Sprint("line ", r)} }),
	} {
		suspect, ok := Suspect(groups)
		if ok == strings.HasPrefix(want, "none") || ok && suspect.Name() != want {
			t.Errorf("got %v, %t; want %s", suspect.Name(), ok, want)
		}
		lines := strings.Split(Report(groups), "\n")
		if len(lines) > maxShown+1 || len(slices.MaxFunc(lines, func(a, b string) int { return len(a) - len(b) })) > 100 ||
			ok && !strings.HasPrefix(lines[len(lines)-1], want) {
			t.Errorf("%s: want a short report that ends with the suspect, got %.500q", want, lines)
		}
	}
}

func TestPythonThreadsAndAddressesAreLeftOut(t *testing.T) {
	dump := func(thread int) []string {
		return []string{fmt.Sprintf("Thread 0x%x (most recent call first):\n  File \"queues.py\", line %[1]d in _feed\n\n"+
			"Current thread 0x%[1]x (most recent call first):\n  File \"/lib/torch/distributed/distributed_c10d.py\", line 30 in barrier\n", thread)}
	}
	a, ok := parsePython(dump(1))
	if b, _ := parsePython(dump(2)); !ok || a != b || !a.Waiting {
		t.Errorf("got %+v and %+v", a, b)
	}
}
