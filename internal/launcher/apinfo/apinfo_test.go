package apinfo

import (
	"os"
	"slices"
	"strings"
	"testing"
)

// captured returns the file of "srun --mpi=cray_shasta -N3 -n5 -m cyclic" under Slurm 22.05.
func captured(t testing.TB) []byte {
	file, err := os.ReadFile("testdata/cyclic.apinfo")
	if err != nil {
		t.Fatal(err)
	}
	return file
}

func TestHosts(t *testing.T) {
	got, err := Hosts(captured(t))
	if want := []string{"node9", "node10", "node11", "node9", "node9"}; !slices.Equal(got, want) {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
}

func TestDamagedFiles(t *testing.T) {
	for n := range len(captured(t)) {
		if hosts, err := Hosts(captured(t)[:n]); err == nil {
			t.Errorf("the first %d bytes gave %q", n, hosts)
		}
	}
	for _, c := range []struct {
		offset int
		value  byte
		want   string
	}{
		{0, 0, "its version is 0"},
		{64, 0, "known layout"},    // a rank's record is empty
		{79, 0xff, "known layout"}, // the ranks lie far past the end
		{83, 0x7f, "known layout"}, // two billion ranks
		{156, 3, "rank 0 is on node 3 of 3"},
		{212, 0, "node 0 has no name"},
	} {
		file := captured(t)
		file[c.offset] = c.value
		if _, err := Hosts(file); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("byte %d = %#x: got %v, want %q", c.offset, c.value, err, c.want)
		}
	}
}

func FuzzHosts(f *testing.F) {
	f.Add(captured(f))
	f.Fuzz(func(t *testing.T, file []byte) {
		hosts, err := Hosts(file)
		if err == nil && (len(hosts) == 0 || len(hosts) > len(file)/rankSize || slices.Contains(hosts, "")) {
			t.Fatalf("accepted %q", hosts)
		}
	})
}
