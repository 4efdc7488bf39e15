package gpus

import (
	"fmt"
	"strings"
	"testing"
)

func listing(list string) func(string) (string, bool) {
	return func(name string) (string, bool) {
		if name != VisibleVar || list == "unset" {
			return "", false
		}
		return list, true
	}
}

func nodeOf(gpus int, driver string) Node {
	node := Node{Driver: driver}
	for i := range gpus {
		node.GPUs = append(node.GPUs, GPU{UUID: fmt.Sprintf("GPU-a%d00", i), Model: "A100", PCIBusID: fmt.Sprintf("%02X:00.0", i)})
	}
	return node
}

func describe(v View) string {
	var names []string
	for _, d := range v.Devices {
		names = append(names, strings.TrimSuffix(fmt.Sprint(d.GPU, "/", d.Instance.UUID), "/"))
	}
	return strings.Join(names, " ")
}

// The driver's answer and the list's own must agree wherever the node has what is listed.
func TestListsAreReadAsCUDADoes(t *testing.T) {
	for list, want := range map[string]string{
		"0,1,2,3": "0 1 2 3", "6, 2": "6 2", "3,": "3", "": "", "NoDevFiles": "", "-1": "",
		"0-3": "0", "0,2-3": "0 2", "1gpu2,2ampere": "1 2", "2, +3, -0, 5": "2 3 0 5", "0 1": "0",
		"2,-1": "2", "0,2,-1,1": "0 2", "4,3,two,1": "4 3", "1,,2": "1", `"0,1"`: "", "--1": "",
		"0,1,1": "", "1,01": "", "GPU-a1,GPU-A1": "", "GPU-a700,GPU-A4": "7 4", "99999999999999999999": "",
	} {
		if got := describe(Visible(nodeOf(8, ""), listing(list))); got != want {
			t.Errorf("%q shows %q, want %q", list, got, want)
		}
		if got, known := Count(listing(list)); got != len(strings.Fields(want)) || !known {
			t.Errorf("%q counts %d, want those of %q", list, got, want)
		}
	}
	for list, want := range map[string]string{"unset": "0 1 2", "1,3,0": "1", "GPU-a": "", "0,GPU-b,1": "0", "1,GPU-a1": ""} {
		if got := describe(Visible(nodeOf(3, ""), listing(list))); got != want {
			t.Errorf("of 3 GPUs, %q shows %q, want %q", list, got, want)
		}
	}
}

func TestMIG(t *testing.T) {
	for _, c := range []struct{ driver, list, want string }{
		{"570.86.15", "unset", "0 1/MIG-a 1/MIG-b 2/MIG-d"},
		{"550.54.14", "unset", "1/MIG-a"},
		{"570.86.15", "MIG-d,MIG-a", "2/MIG-d 1/MIG-a"},
		{"550.54.14", "MIG-d,MIG-a", "2/MIG-d"},
		{"580.1", "MIG-c,MIG-b", "1/MIG-c"},
		{"580.1", "1", "1/MIG-a 1/MIG-b"},
		{"550.54.14", "0", "0"},
		{"450.80", "MIG-GPU-a100/2/0", "1/MIG-gpu-a100/2/0"},
		{"580.1", "MIG-a,MIG-a", ""},
	} {
		node := nodeOf(3, c.driver)
		node.GPUs[1].Instances = []Instance{{"MIG-a", 1}, {"MIG-b", 2}, {"MIG-c", 2}}
		node.GPUs[2].Instances = []Instance{{"MIG-d", 1}}
		if got := describe(Visible(node, listing(c.list))); got != c.want {
			t.Errorf("driver %s: %q shows %q, want %q", c.driver, c.list, got, c.want)
		}
	}
	if older, newer := Listed("MIG-a,MIG-b", "550.54.14"), Listed("MIG-a,MIG-b", "570.86.15"); older != 1 || newer != 2 {
		t.Errorf("two instances count as %d and %d, want 1 and 2", older, newer)
	}

	node := nodeOf(10, "570.86.15")
	for i := range 70 {
		node.GPUs[i/7].Instances = append(node.GPUs[i/7].Instances, Instance{fmt.Sprint("MIG-", i), i % 7})
	}
	if got := len(Visible(node, listing("unset")).Devices); got != maxInstances {
		t.Errorf("70 instances show as %d, want %d", got, maxInstances)
	}
}

func TestOrdinal(t *testing.T) {
	mixed := nodeOf(4, "")
	mixed.GPUs[3].Model = "T400"
	for _, c := range []struct {
		node      Node
		list      string
		localRank int
		want      string
	}{
		{nodeOf(4, ""), "unset", 3, "3 <nil>"},
		{nodeOf(4, ""), "2,3", 3, "1 <nil>"},
		{nodeOf(4, ""), "2", -1, "0 <nil>"},
		{nodeOf(4, ""), "unset", -1, "local rank is unknown"},
		{nodeOf(4, ""), "1,1", 0, `"1,1" hides all 4`},
		{nodeOf(0, ""), "unset", 0, "no GPU"},
		{mixed, "unset", 1, "CUDA_DEVICE_ORDER"},
		{mixed, "GPU-a3,GPU-a0", 1, "1 <nil>"},
	} {
		if got := fmt.Sprintln(Visible(c.node, listing(c.list)).Ordinal(c.localRank)); !strings.Contains(got, c.want) {
			t.Errorf("%q, local rank %d: got %q, want %q", c.list, c.localRank, got, c.want)
		}
	}
}
