//go:build linux && cgo

package gpu

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
	"github.com/NVIDIA/go-nvml/pkg/nvml/mock/dgxa100"

	"github.com/clusterenv/sdk/detectors"
	"github.com/clusterenv/sdk/internal/sys/gpus"
)

// A node is go-nvml's mock DGX, with the calls that it lacks.
type node struct {
	*dgxa100.Server
	calls   []string               // those that change something
	answers map[string]nvml.Return // by call; otherwise success
	open    int
}

func newNode(t *testing.T, model, env string) *node {
	n := &node{Server: dgxa100.New(), answers: map[string]nvml.Return{}}
	n.InitFunc = func() nvml.Return { n.open++; return nvml.SUCCESS }
	n.ShutdownFunc = func() nvml.Return { n.open--; return nvml.SUCCESS }
	for i := range n.Devices {
		call := func(name string, args ...any) nvml.Return {
			n.calls = append(n.calls, fmt.Sprint(i, " ", name, args))
			return n.answers[name]
		}
		d := n.gpu(i)
		d.Name, d.UUID = model, fmt.Sprintf("GPU-a%d00-ffff", i)
		d.GetPciInfoFunc = func() (nvml.PciInfo, nvml.Return) { return nvml.PciInfo{Bus: uint32(0x19 + i)}, nvml.SUCCESS }
		d.GetMaxClockInfoFunc = func(c nvml.ClockType) (uint32, nvml.Return) {
			return map[nvml.ClockType]uint32{nvml.CLOCK_MEM: 1215, nvml.CLOCK_GRAPHICS: 1410}[c], n.answers["max"]
		}
		d.SetPersistenceModeFunc = func(mode nvml.EnableState) nvml.Return { return call("persist", mode) }
		d.SetMemoryLockedClocksFunc = func(lo, hi uint32) nvml.Return { return call("memory", lo, hi) }
		d.SetGpuLockedClocksFunc = func(lo, hi uint32) nvml.Return { return call("graphics", lo, hi) }
		d.SetApplicationsClocksFunc = func(memory, graphics uint32) nvml.Return { return call("application", memory, graphics) }
		d.ResetMemoryLockedClocksFunc = func() nvml.Return { return call("memory") }
		d.ResetGpuLockedClocksFunc = func() nvml.Return { return call("graphics") }
		d.ResetApplicationsClocksFunc = func() nvml.Return { return call("application") }
	}

	for _, name := range []string{gpus.VisibleVar, "CUDA_DEVICE_ORDER"} {
		t.Setenv(name, "")
		os.Unsetenv(name)
	}
	if env != "unset" {
		t.Setenv(gpus.VisibleVar, env)
	}
	original := newLibrary
	newLibrary = func() nvml.Interface { return n }
	t.Cleanup(func() {
		if newLibrary = original; n.open != 0 {
			t.Errorf("NVML was left open %d times", n.open)
		}
	})
	return n
}

func (n *node) gpu(i int) *dgxa100.Device { return n.Devices[i].(*dgxa100.Device) }

// fail makes the handle of GPU i answer ret.
func (n *node) fail(i int, ret nvml.Return) {
	n.DeviceGetHandleByIndexFunc = func(index int) (nvml.Device, nvml.Return) {
		if index == i {
			return nil, ret
		}
		return n.Devices[index], nvml.SUCCESS
	}
}

// partition gives GPU i instances MIG-1234, MIG-2234 and so on, of these GPU instances.
func (n *node) partition(i int, gpuInstances ...int) {
	d := n.gpu(i)
	d.MigMode = nvml.DEVICE_MIG_ENABLE
	d.GetMaxMigDeviceCountFunc = func() (int, nvml.Return) { return 7, nvml.SUCCESS }
	d.GetMigDeviceHandleByIndexFunc = func(slot int) (nvml.Device, nvml.Return) {
		if slot < 1 || slot > len(gpuInstances) {
			return nil, nvml.ERROR_NOT_FOUND
		}
		instance := dgxa100.NewDevice(0)
		instance.UUID = fmt.Sprintf("MIG-%d234", slot)
		instance.GetGpuInstanceIdFunc = func() (int, nvml.Return) { return gpuInstances[slot-1], nvml.SUCCESS }
		return instance, nvml.SUCCESS
	}
}

// picked returns "ordinal:index", or the error.
func picked(localRank int) string {
	ordinal, d, err := ForRank(detectors.ClusterInfo{LocalRank: localRank})
	if err != nil {
		return err.Error()
	}
	return fmt.Sprintf("%d:%d", ordinal, d.Index)
}

func TestList(t *testing.T) {
	newNode(t, "A100", "1")
	all, err := List()
	if err != nil || len(all) != 8 {
		t.Fatalf("got %d GPUs, %v", len(all), err)
	}
	if got, want := fmt.Sprint(all[2]), "{2 GPU-a200-ffff A100 00000000:1B:00.0 42949672960 [] }"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if visible, err := Visible(); err != nil || len(visible) != 1 || visible[0].Index != 1 {
		t.Errorf("Visible: %v, %v", visible, err)
	}
}

func TestForRank(t *testing.T) {
	for _, c := range []struct {
		env  string
		rank int
		want string
	}{
		{"unset", 5, "5:5"},
		{"unset", 11, "3:3"},
		{"6,2", 1, "1:2"},
		{"6, 2", 2, "0:6"},
		{"5", 5, "0:5"},
		{"5", detectors.Unknown, "0:5"},
		{"0,2,-1,1", 2, "0:0"},
		{"3,8,1", 1, "0:3"},
		{"GPU-a700-ffff,GPU-A4", 1, "1:4"},
		{"GPU-a", 0, `CUDA_VISIBLE_DEVICES="GPU-a" hides all 8 GPUs`},
		{"", 0, "hides all"},
		{"NoDevFiles", 0, "hides all"},
		{"1,1", 0, "hides all"},
		{"unset", detectors.Unknown, "local rank is unknown"},
	} {
		t.Run(c.env, func(t *testing.T) {
			newNode(t, "A100", c.env)
			if got := picked(c.rank); !strings.Contains(got, c.want) {
				t.Errorf("local rank %d: got %q, want %q", c.rank, got, c.want)
			}
		})
	}
}

func TestUnusualNodes(t *testing.T) {
	mixed := func(n *node) { n.gpu(3).Name = "T400" }
	mig := func(n *node) { n.partition(4, 1) }
	lost := func(i int) func(*node) { return func(n *node) { n.fail(i, nvml.ERROR_GPU_IS_LOST) } }
	for _, c := range []struct {
		name, env string
		change    func(*node)
		want      string
	}{
		{"mixed models", "unset", mixed, "CUDA_DEVICE_ORDER=PCI_BUS_ID"},
		{"mixed models by UUID", "GPU-a1,GPU-a3", mixed, "1:3"},
		{"mixed models by bus", "unset", func(n *node) { mixed(n); os.Setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID") }, "1:1"},
		{"indices out of bus order", "unset", func(n *node) { n.Devices[1], n.Devices[6] = n.Devices[6], n.Devices[1] }, "1:6"},
		{"cgroup", "0,1", func(n *node) { n.fail(0, nvml.ERROR_NO_PERMISSION) }, "1:2"},
		{"lost GPU", "unset", lost(6), "GPU 6: ERROR_GPU_IS_LOST"},
		{"another job's lost GPU", "2,7", lost(6), "1:7"},
		{"another job's lost GPU, by UUID", "GPU-a2,GPU-a3", lost(0), "1:3"},
		{"lost GPU by UUID", "GPU-a2,GPU-a6", lost(6), "GPU 6: ERROR_GPU_IS_LOST"},
		{"several instances, older driver", "4", func(n *node) { n.partition(4, 1, 2) }, "0:4"},
		{"several instances", "4", func(n *node) { n.partition(4, 1, 2); n.DriverVersion = "570.86.15" }, "1:4"},
		{"one GPU instance", "4", func(n *node) { n.partition(4, 1, 1); n.DriverVersion = "570.86.15" }, "0:4"},
		{"MIG", "MIG-1234,MIG-9", mig, "0:4"},
		{"MIG, older form", "MIG-GPU-a400-ffff/1/0", mig, "0:4"},
		{"no GPU", "unset", func(n *node) { n.DeviceGetCountFunc = func() (int, nvml.Return) { return 0, nvml.SUCCESS } }, "no GPU"},
	} {
		t.Run(c.name, func(t *testing.T) {
			c.change(newNode(t, "A100", c.env))
			if got := picked(1); !strings.Contains(got, c.want) {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}

func TestNoLibrary(t *testing.T) {
	newNode(t, "", "unset")
	newLibrary = func() nvml.Interface { return nvml.New(nvml.WithLibraryPath("/no/such/libnvidia-ml.so.1")) }
	if _, err := List(); !errors.Is(err, ErrUnavailable) || !strings.Contains(err.Error(), "install") {
		t.Errorf("got %v, want ErrUnavailable with a remedy", err)
	}
}

func TestClocks(t *testing.T) {
	const asked = "3 persist[1]; 3 memory[1215 1215]; 3 graphics[1410 1410]"
	for _, c := range []struct {
		model   string
		change  func(Options) ([]Change, error)
		answers map[string]nvml.Return
		want    string
	}{
		{"NVIDIA H100 80GB HBM3", Boost, nil, asked},
		{"Tesla V100", Boost, map[string]nvml.Return{"memory": nvml.ERROR_NOT_SUPPORTED}, asked + "; 3 application[1215 1410]"},
		{"Virtual", Boost, map[string]nvml.Return{"max": nvml.ERROR_NOT_SUPPORTED}, "3 persist[1]"},
		{"NVIDIA H200", Reset, map[string]nvml.Return{"application": nvml.ERROR_DEPRECATED}, "3 memory[]; 3 graphics[]; 3 application[]; 3 persist[0]"},
	} {
		t.Run(c.model, func(t *testing.T) {
			n := newNode(t, c.model, "3")
			n.answers = c.answers
			if changes, err := c.change(Options{DryRun: true}); err != nil || len(changes) == 0 || n.calls != nil {
				t.Fatalf("a dry run gave %v, %v and called %q", changes, err, n.calls)
			}
			changes, err := c.change(Options{})
			if got := strings.Join(n.calls, "; "); err != nil || got != c.want {
				t.Errorf("called %q, %v; want %q", got, err, c.want)
			}
			if got := slices.ContainsFunc(changes, func(c Change) bool { return c.Unsupported }); got != (c.answers != nil) {
				t.Errorf("changes are %v", changes)
			}
		})
	}
}

func TestClocksOfOtherJobsStay(t *testing.T) {
	for _, c := range []struct {
		env    string
		change func(*node)
		want   string
	}{
		{"MIG-1234", func(n *node) { n.partition(4, 1, 2) }, "GPU 4 is partitioned by MIG"},
		{"unset", func(n *node) { n.partition(4, 1, 2); n.DriverVersion = "570.86.15" }, "GPU 4 is partitioned by MIG"},
		{"3", func(n *node) { n.fail(1, nvml.ERROR_GPU_IS_LOST) }, "list UUIDs"},
	} {
		t.Run(c.env, func(t *testing.T) {
			n := newNode(t, "A100", c.env)
			c.change(n)
			for _, change := range []func(Options) ([]Change, error){Boost, Reset} {
				if _, err := change(Options{}); err == nil || !strings.Contains(err.Error(), c.want) || n.calls != nil {
					t.Errorf("got %v after %q, want %q and no call", err, n.calls, c.want)
				}
			}
		})
	}
}

func TestClocksStopAtAnError(t *testing.T) {
	n := newNode(t, "A100", "unset")
	n.answers["memory"] = nvml.ERROR_NO_PERMISSION
	changes, err := Boost(Options{})
	if err == nil || !strings.Contains(err.Error(), "run as root") || len(changes) != 1 || len(n.calls) != 2 {
		t.Errorf("got %v, %v after %q", changes, err, n.calls)
	}
}

func TestAbsentFunctionsAreNotCalled(t *testing.T) {
	n := newNode(t, "A100", "0")
	n.LookupSymbolFunc = func(symbol string) error {
		if strings.Contains(symbol, "ApplicationsClocks") {
			return errors.New("undefined symbol")
		}
		return nil
	}
	if _, err := Reset(Options{}); err != nil || len(n.calls) != 3 || slices.Contains(n.calls, "0 application[]") {
		t.Errorf("called %q, %v", n.calls, err)
	}
}
