// Package benchmarks holds the comparison with other libraries; see README.md.
package benchmarks

import (
	"encoding/json"
	"encoding/xml"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/clusterenv/sdk/internal/testenv/lab"
)

// TestLongCompare runs every contestant once. It passes whoever is faster.
func TestLongCompare(t *testing.T) {
	lab.Long(t)
	if os.Geteuid() != 0 {
		lab.Missing(t, "the comparison needs root")
	}
	for _, name := range []string{"ompi5", "mpich5", "impi", "py"} {
		lab.Peer(t, name)
	}
	lab.Tool(t, "tc")
	out := t.TempDir()
	cmd := exec.CommandContext(t.Context(), lab.Tool(t, "python3"), "-B", "compare.py",
		"shared", "tcp", "exchange", "links", "--rounds=1", "--size=1048576", "--out", out)
	printed, err := cmd.CombinedOutput()
	if missedTarget := cmd.ProcessState.ExitCode() == 1 && strings.Contains(string(printed), "missed"); err != nil && !missedTarget {
		t.Fatalf("%v\n%s", err, printed)
	}
	read := func(name string) []byte {
		text, err := os.ReadFile(filepath.Join(out, name))
		if err != nil {
			t.Fatal(err)
		}
		return text
	}

	for _, want := range []string{"### shared", "### tcp", "### links", "alltoallv", "pingpong", "MPICH", "Intel MPI", "Gloo", "1 MiB"} {
		if tables := string(read("results.md")); !strings.Contains(tables, want) {
			t.Errorf("no %q in\n%s", want, tables)
		}
	}
	var plot struct {
		Panels []struct{} `xml:"g"`
	}
	if err := xml.Unmarshal(read("results.svg"), &plot); err != nil || len(plot.Panels) != 5 {
		t.Errorf("the plot has %d panels, want 5 (%v)", len(plot.Panels), err)
	}

	// No allreduce sends less than its buffer, which takes 8.4 ms at 1 Gbit/s.
	var links struct {
		Rows []struct{ Microseconds map[string]float64 }
	}
	if err := json.Unmarshal(read("links.json"), &links); err != nil || len(links.Rows) != 1 {
		t.Fatalf("links.json has %d rows, want 1 (%v)", len(links.Rows), err)
	}
	for _, name := range []string{"Open MPI", "clusterenv"} {
		if got := links.Rows[0].Microseconds[name]; got < 7000 {
			t.Errorf("%s took %v us, so the links were not limited", name, got)
		}
	}
}
