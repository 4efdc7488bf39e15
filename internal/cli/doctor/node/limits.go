package node

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/clusterenv/sdk/internal/cli/doctor/problem"
)

// Unlimited is the value of a limit that is not set.
const Unlimited = math.MaxInt64

const (
	// lowLockedMemory is where AWS's health check warns. NCCL's guide asks for no limit.
	lowLockedMemory = 16 << 30
	// lowOpenFiles is the usual default, which data loaders and NCCL's sockets outgrow.
	lowOpenFiles = 1024

	// A file system is full, or nearly so, below both a size and a share of its own.
	fullBytes, fullShare             = 64 << 20, 0.01
	nearlyFullBytes, nearlyFullShare = 1 << 30, 0.05
)

// ProcessLimits returns this process's limits on open files and on locked memory, in bytes.
func ProcessLimits(root string) (openFiles, lockedMemory int64, err error) {
	listed := ReadText(root, "proc/self/limits")
	read := func(title string, resource int) int64 {
		if m := regexp.MustCompile(title + `\s+(\d+|unlimited)`).FindStringSubmatch(listed); m != nil {
			if n, err := strconv.ParseInt(m[1], 10, 64); err == nil {
				return n
			}
			return Unlimited
		}
		var limit unix.Rlimit
		if failed := unix.Getrlimit(resource, &limit); failed != nil {
			err = failed
			return Unlimited
		}
		return int64(min(limit.Cur, Unlimited))
	}
	openFiles, lockedMemory = read("Max open files", unix.RLIMIT_NOFILE), read("Max locked memory", unix.RLIMIT_MEMLOCK)
	return openFiles, lockedMemory, err
}

func checkLimits(root string, r *Result) (string, error) {
	openFiles, lockedMemory, err := ProcessLimits(root)
	if err != nil {
		return "", err
	}
	if openFiles <= lowOpenFiles {
		r.report(problem.Warning, "raise it with ulimit -n, or in the launcher's own settings", "the limit on open files is only %d", openFiles)
	}
	if ports, _ := readPorts(root); lockedMemory < lowLockedMemory && slices.ContainsFunc(ports, port.active) {
		r.report(problem.Warning,
			"lift it with ulimit -l unlimited, Docker's --ulimit memlock=-1, or Slurm's PropagateResourceLimitsExcept=MEMLOCK",
			"the limit on locked memory (memlock) is %d KiB, too little for RDMA", lockedMemory>>10)
	}
	if r.Problems != nil {
		return "low", nil
	}
	return "sufficient", nil
}

func checkDisks(root string, r *Result) (string, error) {
	var checked []string
	seen := map[uint64]bool{}
	for _, dir := range []string{"/", "/tmp", os.TempDir(), "/var/tmp", "/dev/shm"} {
		const readOnly = 1 // ST_RDONLY; an image is always full
		var stat unix.Stat_t
		var fs unix.Statfs_t
		path := filepath.Join(root, dir)
		if unix.Stat(path, &stat) != nil || unix.Statfs(path, &fs) != nil || fs.Flags&readOnly != 0 || fs.Blocks == 0 {
			continue
		}
		if device := uint64(stat.Dev); !seen[device] { //nolint:unconvert // its type differs on macOS
			seen[device], checked = true, append(checked, dir)
			r.checkSpace(dir, float64(fs.Bavail)*float64(fs.Bsize), float64(fs.Bavail)/float64(fs.Blocks), fs.Files > 0 && fs.Ffree == 0)
		}
	}
	if checked == nil {
		return "", errors.New("no writable file system was found")
	}
	return strings.Join(checked, " "), nil
}

func (r *Result) checkSpace(dir string, freeBytes, freeShare float64, outOfInodes bool) {
	remedy := fmt.Sprintf("free some space; du -x %s shows what takes it", dir)
	switch {
	case outOfInodes:
		r.report(problem.Error, "delete files there; df -i shows the count", "the disk of %s is full: it has no inodes left", dir)
	case freeBytes < fullBytes && freeShare < fullShare:
		r.report(problem.Error, remedy, "the disk of %s is full", dir)
	case freeBytes < nearlyFullBytes && freeShare < nearlyFullShare:
		r.report(problem.Warning, remedy, "the disk of %s is nearly full", dir)
	}
}
