// Package gpus answers which GPUs CUDA shows a process, and which of them is a
// rank's. It applies CUDA's rules to what the caller knows of the node, and
// opens no library.
package gpus

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// VisibleVar holds the list of devices that CUDA shows. Unset, it shows all;
// empty, none.
const VisibleVar = "CUDA_VISIBLE_DEVICES"

const (
	gpuPrefix, migPrefix = "GPU-", "MIG-"

	// From this driver on, a process sees one device for each MIG GPU instance,
	// up to maxInstances. Before it, a process that sees one sees nothing else.
	multiInstanceDriver = 570
	maxInstances        = 64
)

// An entry is one item of the list: an index, or else a UUID or a prefix of one.
type entry struct {
	index int
	uuid  string
}

func (e entry) isMIG() bool { return strings.HasPrefix(e.uuid, migPrefix) }

// parseList returns the entries before the first that cannot name a device.
// CUDA reads an index as strtol does, up to the first non-digit, so "0-3" is 0.
func parseList(list string) []entry {
	var entries []entry
	for item := range strings.SplitSeq(list, ",") {
		item = strings.TrimSpace(item)
		if strings.HasPrefix(item, gpuPrefix) || strings.HasPrefix(item, migPrefix) {
			entries = append(entries, entry{uuid: item[:len(gpuPrefix)] + strings.ToLower(item[len(gpuPrefix):])})
			continue
		}
		index, ok := leadingNumber(item)
		if !ok || index < 0 {
			break
		}
		entries = append(entries, entry{index: index})
	}
	return entries
}

func leadingNumber(text string) (int, bool) {
	rest := strings.TrimLeft(strings.TrimLeft(text, "+-"), "0123456789")
	n, err := strconv.Atoi(text[:len(text)-len(rest)])
	return n, err == nil
}

// Listed returns how many devices a value of [VisibleVar] shows, if the node
// has every one that it names. The driver's version may be "".
func Listed(list, driver string) int {
	entries := parseList(list)
	for i, e := range entries {
		if e.isMIG() && !seesSeveralInstances(driver) {
			return 1
		}
		if slices.Contains(entries[:i], e) {
			return 0 // CUDA refuses a list that repeats itself
		}
	}
	return len(entries)
}

// Count returns how many devices CUDA shows a process that has these variables,
// as far as that can be told without asking the driver. It believes [VisibleVar],
// and without that counts the device files that this process may open. If there
// are none, known is false.
func Count(lookupEnv func(string) (string, bool)) (n int, known bool) {
	if list, set := lookupEnv(VisibleVar); set {
		return Listed(list, Driver()), true
	}
	files, _ := filepath.Glob("/dev/nvidia[0-9]*") // the pattern is valid
	for _, file := range files {
		// Unlike open, access does not wake the GPU. It heeds the cgroup's rules too.
		if unix.Access(file, unix.R_OK|unix.W_OK) == nil {
			n++
		}
	}
	return n, n > 0
}

// Driver returns the version of the loaded kernel module, such as 570.86.15, or "".
func Driver() string {
	version, _ := os.ReadFile("/sys/module/nvidia/version")
	return strings.TrimSpace(string(version))
}

// seesSeveralInstances takes a driver of unknown version for a current one.
func seesSeveralInstances(driver string) bool {
	major, _ := leadingNumber(driver)
	return cmp.Or(major, multiInstanceDriver) >= multiInstanceDriver
}
