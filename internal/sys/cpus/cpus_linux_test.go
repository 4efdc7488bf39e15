package cpus

import (
	"os"
	"runtime"
	"testing"
	"testing/fstest"
)

func TestAllowed(t *testing.T) {
	if got := Count(Allowed()); got != runtime.NumCPU() {
		t.Errorf("%d CPUs, want %d", got, runtime.NumCPU())
	}
}

func TestQuota(t *testing.T) {
	for want, files := range map[float64]map[string]string{
		0: {"proc/self/cgroup": "0::/\n", "sys/fs/cgroup/cpu.max": "max 100000\n"},
		1.5: {
			"proc/self/cgroup":               "0::/job/step\n",
			"sys/fs/cgroup/job/cpu.max":      "150000 100000\n",
			"sys/fs/cgroup/job/step/cpu.max": "400000 100000\n",
		},
		2: {
			"proc/self/cgroup":                            "5:cpuset:/\n4:cpu,cpuacct:/not/mounted\n",
			"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us":  "200000\n",
			"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000\n",
		},
		3: { // the kernel and the directory name the controllers in different orders
			"proc/self/cgroup": "3:cpuacct,cpu:/job\n",
			"sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_quota_us":  "300000\n",
			"sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_period_us": "100000\n",
		},
		4: {"sys/fs/cgroup/cpu.max": "400000 100000\n"}, // no /proc
		5: {"sys/fs/cgroup/cpu/cpu.cfs_quota_us": "500000", "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000"},
		6: { // a part of the tree, mounted somewhere else
			"proc/self/cgroup":           "0::/pods/a/step\n",
			"proc/self/mountinfo":        "41 30 0:35 /pods/a /my\\040groups rw shared:4 - cgroup2 none rw\n",
			"my groups/step/cpu.max":     "600000 100000\n",
			"my groups/pods/a/cpu.max":   "100000 100000\n",
			"my groups/neighbor/cpu.max": "100000 100000\n",
		},
	} {
		tree, root := fstest.MapFS{}, t.TempDir()
		for name, text := range files {
			tree[name] = &fstest.MapFile{Data: []byte(text)}
		}
		if err := os.CopyFS(root, tree); err != nil {
			t.Fatal(err)
		}
		if got, _ := quotaUnder(root); got != want {
			t.Errorf("got %v, want %v", got, want)
		}
	}
}
