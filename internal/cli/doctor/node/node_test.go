package node

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/clusterenv/sdk/internal/cli/doctor/problem"
)

type files = map[string]string

func portFile(card int, name string) string {
	return fmt.Sprintf("%s/mlx5_%d/ports/1/%s", rdmaClass, card, name)
}

func write(t *testing.T, root string, tree files) {
	t.Helper()
	for name, text := range tree {
		file := filepath.Join(root, name)
		if err := os.MkdirAll(filepath.Dir(file), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(file, []byte(text+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
	}
}

// machine returns the root of a healthy host with four cards, after the changes.
func machine(t *testing.T, changes files) string {
	tree := files{
		"dev/kmsg":         "6,1,0,-;Linux version 6.8.0",
		"proc/self/limits": "Max open files  65536  65536  files\nMax locked memory  unlimited  unlimited  bytes",
	}
	for card := range 4 {
		for name, text := range (files{
			"state": "4: ACTIVE", "phys_state": "5: LinkUp", "rate": "400 Gb/sec (4X NDR)",
			"link_layer": "InfiniBand", "counters/symbol_error": "0",
		}) {
			tree[portFile(card, name)] = text
		}
	}
	maps.Copy(tree, changes)
	root := t.TempDir()
	write(t, root, tree)
	return root
}

// wantProblem checks that r has only the problem that starts with want, or none if that is empty.
func wantProblem(t *testing.T, r Result, want string) {
	t.Helper()
	var got []string
	for _, p := range r.Problems {
		if got = append(got, string(p.Severity)+": "+p.Text); p.Remedy == "" {
			t.Errorf("%q has no remedy", p.Text)
		}
	}
	if want == "" && got != nil || want != "" && (len(got) != 1 || !strings.HasPrefix(got[0], want)) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestFilesOfAHost(t *testing.T) {
	down := func(physical string, cards ...int) files {
		tree := files{}
		for _, card := range cards {
			tree[portFile(card, "state")], tree[portFile(card, "phys_state")] = "1: DOWN", physical
		}
		return tree
	}
	with := func(tree files, name, text string) files { tree[name] = text; return tree }
	logged := func(lines ...string) files { return files{"dev/kmsg": "4,9,5,-;" + strings.Join(lines, "\n4,9,5,-;")} }
	const gpu, card = "NVRM: Xid (PCI:0000:3b:00): ", rdmaClass + "/mlx5_2/"
	for name, c := range map[string]struct {
		changes files
		want    string
	}{
		"healthy":          {},
		"a port down":      {down("2: Polling", 2), "error: RDMA port mlx5_2:1 is DOWN (Polling)"},
		"a port shut down": {down("3: Disabled", 2), "warning: RDMA port mlx5_2:1 is DOWN"},
		"an unused port":   {with(down("3: Disabled", 2), portFile(2, "link_layer"), "Ethernet"), "note: RDMA port mlx5_2:1"},
		"no cable":         {with(down("2: Polling", 2), card+"board_id", "storage"), "warning: RDMA port mlx5_2:1"},
		"a lost cable": {
			with(with(down("2: Polling", 2), card+"board_id", "storage"), portFile(2, "counters/link_downed"), "1"), "error: RDMA port mlx5_2:1",
		},
		"a slow port":      {files{portFile(0, "rate"): "100 Gb/sec (1X NDR)"}, "error: RDMA port mlx5_0:1 runs at 100 Gbit/s, and its siblings at 400"},
		"a slower model":   {files{portFile(2, "rate"): "100 Gb/sec", card + "board_id": "storage"}, ""},
		"a narrow slot":    {files{card + "device/current_link_width": "8", card + "device/max_link_width": "16"}, "warning: the PCIe link of mlx5_2:1 is x8"},
		"a few errors":     {files{portFile(1, "counters/link_downed"): "1"}, "note: RDMA port mlx5_1:1 has counted errors: link_downed 1"},
		"many errors":      {files{portFile(1, "counters/symbol_error"): "65535"}, "warning: RDMA port mlx5_1:1 has counted errors: symbol_error 65535"},
		"no such counter":  {files{portFile(1, "counters/link_downed"): "N/A (no PMA)"}, ""},
		"a fatal Xid":      {logged(gpu+"48, pid=1, DBE", gpu+"48, pid=2, DBE"), "error: GPU 0000:3b:00 logged Xid 48"},
		"off the bus":      {logged(gpu+"79, GPU has fallen off the bus.", "NVRM: GPU 0000:3b:00.0: GPU has fallen off the bus."), "error: GPU 0000:3b:00 logged Xid 79"},
		"a program's Xid":  {logged(gpu + "31, pid=79, name=python, MMU Fault"), "note: GPU 0000:3b:00 logged Xid 31"},
		"another Xid":      {logged(gpu + "92, High single-bit ECC error rate"), "warning: GPU 0000:3b:00 logged Xid 92"},
		"a recovery":       {logged(gpu + "154, GPU recovery action changed from 0x0 (None) to 0x2 (Node Reboot Required)"), "error: GPU 0000:3b:00 logged Xid 154: Node Reboot"},
		"a fatal SXid":     {logged("nvidia-nvswitch3: SXid (PCI:0000:c1:00.0): 20034, Fatal, Link 30", "nvidia-nvswitch3: SXid (PCI:0000:c1:00.0): 20034, Data {0x1}"), "error: NVSwitch"},
		"a driver reload":  {logged(gpu+"119, Timeout", "NVRM: loading NVIDIA UNIX x86_64 Kernel Module"), ""},
		"a Realtek card":   {logged("r8169 0000:02:00.0 eth0: RTL8168h, XID 541, IRQ 79"), ""},
		"few files":        {files{"proc/self/limits": "Max open files 256 256 files\nMax locked memory unlimited unlimited"}, "warning: the limit on open files is only 256"},
		"little to lock":   {files{"proc/self/limits": "Max open files 9999 9999 files\nMax locked memory 65536 65536"}, "warning: the limit on locked memory (memlock) is 64 KiB"},
		"an unknown state": {files{portFile(1, "state"): ""}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			wantProblem(t, run(t.Context(), machine(t, c.changes), check{"RDMA", checkRDMA}, check{"log", checkKernelLog}, check{"limits", checkLimits}), c.want)
		})
	}
}

func TestWhatCannotBeReadIsNotChecked(t *testing.T) {
	unchecked := func(root string) (names []string) {
		for _, part := range run(t.Context(), root, check{"RDMA", checkRDMA}, check{"log", checkKernelLog}).Parts {
			if !part.Checked {
				names = append(names, part.Name)
			}
		}
		return names
	}
	masked := t.TempDir()
	write(t, masked, files{portFile(0, "rate"): "", "dev/other": ""})
	if err := os.Symlink(os.DevNull, filepath.Join(masked, "dev/kmsg")); err != nil {
		t.Fatal(err)
	}
	for root, want := range map[string]string{
		t.TempDir():     "[RDMA log]",
		masked:          "[RDMA port mlx5_0:1 RDMA log]",
		machine(t, nil): "[]",
		machine(t, files{portFile(1, "state"): ""}): "[RDMA port mlx5_1:1]",
	} {
		if got := fmt.Sprint(unchecked(root)); got != want {
			t.Errorf("not checked: %s, want %s", got, want)
		}
	}
}

func TestRisingCounters(t *testing.T) {
	root := machine(t, files{portFile(0, "counters/symbol_error"): "7"})
	risen := WatchCounters(root)
	write(t, root, files{portFile(3, "counters/symbol_error"): "2"})
	wantProblem(t, Result{Problems: risen()}, "warning: symbol_error of RDMA port mlx5_3:1 rose by 2")
}

func TestSpace(t *testing.T) {
	for _, c := range []struct {
		free, total float64
		noInodes    bool
		want        string
	}{
		{64 << 20, 64 << 20, false, ""},
		{50 << 30, 10 << 40, false, ""},
		{500 << 20, 100 << 30, false, "warning: the disk of /tmp is nearly full"},
		{4096, 100 << 30, false, "error: the disk of /tmp is full"},
		{50 << 30, 100 << 30, true, "error: the disk of /tmp is full: it has no inodes"},
	} {
		var r Result
		r.checkSpace("/tmp", c.free, c.free/c.total, c.noInodes)
		wantProblem(t, r, c.want)
	}
}

func TestAHungCheckIsAnError(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	r := run(ctx, "/", check{"GPUs", func(string, *Result) (string, error) {
		cancel()
		<-t.Context().Done()
		return "", unix.EIO
	}})
	wantProblem(t, r, string(problem.Error)+": the check of the GPUs did not finish")
	if slices.ContainsFunc(r.Parts, func(p Part) bool { return p.Checked }) {
		t.Errorf("the parts are %v", r.Parts)
	}
}
