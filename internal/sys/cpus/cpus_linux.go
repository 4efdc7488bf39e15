package cpus

import (
	"os"
	"path"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/clusterenv/sdk/internal/sys/cgroup"
)

// Yield lets another thread have this CPU.
func Yield() { _, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) }

// Current returns the CPU that the caller runs on, or 0 if that cannot be told.
func Current() int {
	var cpu uint32
	_, _, _ = unix.RawSyscall(unix.SYS_GETCPU, uintptr(unsafe.Pointer(&cpu)), 0, 0)
	return int(cpu)
}

// Kernel identifies the running kernel, whose CPUs its processes compete for.
func Kernel() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return string(id)
}

// Allowed returns a bitmap of the CPUs that this process may run on.
func Allowed() []byte {
	var set unix.CPUSet
	if unix.SchedGetaffinity(0, &set) != nil {
		return all()
	}
	var bitmap []byte
	for cpu, left := 0, set.Count(); left > 0; cpu++ {
		if set.IsSet(cpu) {
			bitmap, left = with(bitmap, cpu), left-1
		}
	}
	return bitmap
}

// Quota returns the tightest limit that this process's control groups put on
// it, in CPUs, and that group's identity. It returns 0 if there is no limit.
func Quota() (cpus float64, group uint64) { return quotaUnder("/") }

func quotaUnder(root string) (cpus float64, group uint64) {
	for _, dir := range cgroup.Dirs(os.DirFS(root), "cpu") {
		read := func(name string) string {
			text, _ := os.ReadFile(path.Join(root, dir, name))
			return string(text) + " "
		}
		limit := max(ratio(read("cpu.max")), ratio(read("cpu.cfs_quota_us")+read("cpu.cfs_period_us")))
		var stat unix.Stat_t
		if limit > 0 && (cpus == 0 || limit < cpus) && unix.Stat(path.Join(root, dir), &stat) == nil {
			cpus, group = limit, stat.Ino
		}
	}
	return cpus, group
}

// ratio divides a quota by its period. It is not positive for "max" or -1.
func ratio(text string) float64 {
	fields := strings.Fields(text)
	if len(fields) != 2 {
		return 0
	}
	quota, _ := strconv.ParseFloat(fields[0], 64)
	period, _ := strconv.ParseFloat(fields[1], 64)
	return quota / max(period, 1)
}
