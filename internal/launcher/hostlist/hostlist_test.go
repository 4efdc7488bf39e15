package hostlist

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"
)

type recorded struct {
	Expr string
	Want json.RawMessage // the hosts, or "error"
}

// recordedLists holds what scontrol makes of each list.
func recordedLists(t testing.TB) (cases []recorded) {
	text, err := os.ReadFile("testdata/hostlists.json")
	if err == nil {
		err = json.Unmarshal(text, &cases)
	}
	if err != nil || len(cases) == 0 {
		t.Fatalf("%d cases: %v", len(cases), err)
	}
	return cases
}

func TestRecordedLists(t *testing.T) {
	for _, c := range recordedLists(t) {
		var want []string
		wantErr := json.Unmarshal(c.Want, &want) != nil
		list, err := Parse(c.Expr)
		if got := slices.Collect(list.All()); (err != nil) != wantErr || !slices.Equal(got, want) {
			t.Errorf("%q: got %q, %v; want %s", c.Expr, got, err, c.Want)
		}
	}
}

func TestThreeBracketsCountAsInSlurm(t *testing.T) {
	list, err := Parse("[1-2][3-4][5-6]")
	if got := strings.Join(slices.Collect(list.All()), " "); err != nil || got != "135 136 235 236 145 146 245 246" {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestErrorsNameTheCause(t *testing.T) {
	for text, want := range map[string]string{
		"n[1-2":                           `has no "]"`,
		"n1-2]":                           `has no "["`,
		"n[]":                             "not a number",
		"n[3-1]":                          "backwards",
		"n[1-65537]":                      "more than 65536",
		"n[0-18446744073709551615]":       "more than 65536",
		"a[1-65536]b[1-65536]":            "more than 1048576",
		strings.Repeat("n[1-65536] ", 17): "more than 1048576",
		strings.Repeat("[1-2]", 10_000):   "more than 1048576",
	} {
		if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: got %v, want %q", text, err, want)
		}
	}
}

func TestAHugeListIsNotExpanded(t *testing.T) {
	allocs := testing.AllocsPerRun(10, func() {
		list, err := Parse("r[01-16]n[1-65536]")
		if err != nil || list.Len() != MaxHosts || list.At(0) != "r01n1" || list.At(MaxHosts-1) != "r16n65536" {
			t.Fatalf("got %d hosts from %s, %v", list.Len(), list.At(0), err)
		}
	})
	if allocs > 20 {
		t.Errorf("%v allocations", allocs)
	}
}

func TestCounts(t *testing.T) {
	counts, err := ParseCounts("8(x2), 1,3(x1)")
	got := []int{counts.Len(), counts.Sum(), counts.At(-1), counts.At(0), counts.At(1), counts.At(2), counts.At(3), counts.At(4)}
	if want := []int{4, 20, 0, 8, 8, 1, 3, 0}; err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v, %v; want %v", got, err, want)
	}
	for _, text := range []string{"", "2,", "2(x", "2(x3", "2(3)", "2(x0)", "-1", "2(x-1)", "x", "2)", "1(x1048577)", "9999999999"} {
		if _, err := ParseCounts(text); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, c := range recordedLists(f) {
		f.Add(c.Expr)
	}
	f.Fuzz(func(t *testing.T, text string) {
		list, err := Parse(text)
		if err != nil || list.Len() > 1000 {
			return
		}
		hosts := slices.Collect(list.All())
		again, err := Parse(strings.Join(hosts, ","))
		if err != nil || len(hosts) != list.Len() || !slices.Equal(hosts, slices.Collect(again.All())) {
			t.Fatalf("%q does not parse as itself: %v", hosts, err)
		}
		for i, host := range append(hosts, "") {
			if list.At(i) != host {
				t.Fatalf("At(%d) is %q, want %q", i, list.At(i), host)
			}
		}
	})
}

func FuzzParseCounts(f *testing.F) {
	for _, seed := range []string{"2(x3)", "4,1(x2)", "0", "1048576(x1048576)", "2(x"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		counts, err := ParseCounts(text)
		if err != nil || counts.Len() > 1000 {
			return
		}
		sum := 0
		for i := range counts.Len() {
			sum += counts.At(i)
		}
		if sum != counts.Sum() {
			t.Fatalf("the counts add up to %d, not %d", sum, counts.Sum())
		}
	})
}

func BenchmarkFirstOfAMillion(b *testing.B) {
	for b.Loop() {
		list, _ := Parse("r[01-16]n[1-65536]")
		list.At(0)
	}
}
