package numa

import (
	"fmt"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
)

func TestCores(t *testing.T) {
	file := func(text string) *fstest.MapFile { return &fstest.MapFile{Data: []byte(text + "\n")} }
	machine := func(devices ...int) fstest.MapFS {
		root := fstest.MapFS{"sys/devices/system/node/node0/cpulist": file("0-1,4"), "sys/devices/system/node/node1/cpulist": file("2-3,5")}
		for gpu, cpus := range []string{"0-1,4", "0-1,4", "2-3,5", "6-7"} {
			bus := fmt.Sprintf("0000:%x:00.0", 0x1a+gpu)
			root["proc/driver/nvidia/gpus/"+bus+"/information"] = file(fmt.Sprintf("Model: \t H100\nGPU UUID: \t GPU-%d\nDevice Minor: \t %[1]d", gpu))
			root["sys/bus/pci/devices/"+bus+"/local_cpulist"] = file(cpus)
		}
		for _, gpu := range devices {
			root[fmt.Sprint("dev/nvidia", gpu)] = file("")
		}
		return root
	}
	for _, tt := range []struct {
		name, visible string
		root          fstest.MapFS
		want          string
	}{
		{"in order", "", machine(0, 1, 2, 3), "[[0 1 4] [0 1 4] [2 3] [0 1 2 3 4]]"},
		{"listed", "2,0", machine(0, 1, 2, 3), "[[2 3] [0 1 4] [2 3] [0 1 4]]"},
		{"hidden by the scheduler", "0", machine(2), "[[2 3] [2 3] [2 3] [2 3]]"},
		{"no GPU", "", machine(), "[[0 1 4] [0 1 4] [2 3] [2 3]]"},
	} {
		lookup := func(name string) (string, bool) {
			return tt.visible, name == "CUDA_VISIBLE_DEVICES" && tt.visible != ""
		}
		got, err := Host{Root: tt.root, LookupEnv: lookup, Allowed: []int{0, 1, 2, 3, 4}}.Cores(4)
		if fmt.Sprint(got) != tt.want || err != nil {
			t.Errorf("%s: got %v, %v; want %s", tt.name, got, err, tt.want)
		}
	}
}

func TestOnlyTheChildIsBound(t *testing.T) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	before, err := Allowed()
	if err != nil {
		t.Skip(err)
	}
	last := before[len(before)-1:]
	var out []byte
	err = On(last, func() (err error) {
		out, err = exec.Command("grep", "Cpus_allowed_list", "/proc/self/status").Output()
		return err
	})
	if after, _ := Allowed(); err != nil || !strings.HasSuffix(string(out), fmt.Sprintf("\t%d\n", last[0])) || !slices.Equal(after, before) {
		t.Errorf("the child has %q, %v; this thread had %v and has %v", out, err, before, after)
	}
}
