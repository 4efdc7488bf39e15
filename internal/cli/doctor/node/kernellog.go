package node

import (
	"bytes"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/clusterenv/sdk/internal/cli/doctor/problem"
)

// longestLog is twice the largest buffer that the kernel can be built with.
const longestLog = 64 << 20

var (
	// fatalXids are those for which GCM, gpud and the clouds' checks take a node out of service.
	fatalXids = map[int]string{
		48: "a double-bit ECC error", 64: "a failed row remap", 74: "an NVLink error", 79: "fallen off the bus",
		95: "an uncontained ECC error", 119: "a GSP timeout", 120: "a GSP error",
	}
	applicationXids = []int{13, 31, 43, 45}

	xidLine    = regexp.MustCompile(`\b(S?Xid) \((?:PCI:)?([[:xdigit:]:.]+)[^)]*\): (\d+),? *(.*)`)
	offBusLine = regexp.MustCompile(`NVRM: .*?([[:xdigit:]]{4}:[[:xdigit:]]{2}:[[:xdigit:]]{2}).*fallen off the bus`)
	// recoveryAction matches the text of Xid 154 if the driver now asks for one.
	recoveryAction = regexp.MustCompile(`to 0x0*[1-9a-f][[:xdigit:]]* \((.+?)\)`)
)

// An xid is an error that NVIDIA's driver logged for a GPU (Xid) or an NVSwitch (SXid).
type xid struct {
	kind, device string
	code         int
	detail       string
}

func checkKernelLog(root string, r *Result) (string, error) {
	log, err := readKernelLog(filepath.Join(root, "dev/kmsg"))
	if err != nil {
		return "", unreadable("/dev/kmsg", err)
	}
	xids := findXids(log)
	for _, x := range xids {
		r.reportXid(x)
	}
	if len(xids) == 0 {
		return "no Xids", nil
	}
	return "has Xids", nil
}

// readKernelLog returns the records since the log was last cleared. It does not
// use package os, whose Read would wait for the next record.
func readKernelLog(file string) (string, error) {
	fd, err := unix.Open(file, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return "", err
	}
	defer unix.Close(fd)
	_, _ = unix.Seek(fd, 0, unix.SEEK_DATA) // where it fails, the whole log is read
	var log bytes.Buffer
	for record := make([]byte, 16<<10); log.Len() < longestLog; {
		n, err := unix.Read(fd, record)
		switch {
		case errors.Is(err, unix.EPIPE), errors.Is(err, unix.EINTR): // EPIPE: records were overwritten meanwhile
		case errors.Is(err, unix.EAGAIN):
			return log.String(), nil
		case err != nil:
			return "", err
		case n == 0 && log.Len() == 0: // a container may have /dev/null in its place
			return "", errors.New("it is empty")
		case n == 0:
			return log.String(), nil
		default:
			log.Write(record[:n])
		}
	}
	return "", fmt.Errorf("it is over %d MiB", longestLog>>20)
}

// findXids returns the last of each code for each device, since the driver was last loaded.
func findXids(log string) (xids []xid) {
	index := map[xid]int{}
	for line := range strings.Lines(log) {
		var x xid
		if !strings.Contains(line, "NVRM") && !strings.Contains(line, "SXid") {
			continue
		} else if m := xidLine.FindStringSubmatch(line); m != nil {
			code, _ := strconv.Atoi(m[3])
			x = xid{m[1], m[2], code, strings.TrimSpace(m[4])}
		} else if m := offBusLine.FindStringSubmatch(line); m != nil {
			x = xid{kind: "Xid", device: m[1], code: 79}
		} else {
			if strings.Contains(line, "NVRM: loading NVIDIA") {
				xids, index = nil, map[xid]int{}
			}
			continue
		}
		key := xid{kind: x.kind, device: x.device, code: x.code}
		if i, seen := index[key]; !seen {
			index[key], xids = len(xids), append(xids, x)
		} else if x.kind == "Xid" { // an SXid's first line gives its severity, and the rest its data
			xids[i] = x
		}
	}
	return xids
}

func (r *Result) reportXid(x xid) {
	const repair = "reboot the node, or reset the GPU and clear the log with dmesg -C; if it comes back, have the hardware repaired"
	logged := fmt.Sprintf("GPU %s logged Xid %d", x.device, x.code)
	switch action := recoveryAction.FindStringSubmatch(x.detail); {
	case x.kind == "SXid" && strings.HasPrefix(x.detail, "Fatal"):
		r.report(problem.Error, repair, "NVSwitch %s logged the fatal SXid %d", x.device, x.code)
	case x.kind == "SXid":
		r.report(problem.Warning, "see the fabric manager's log", "NVSwitch %s logged SXid %d", x.device, x.code)
	case fatalXids[x.code] != "":
		r.report(problem.Error, repair, "%s: %s", logged, fatalXids[x.code])
	case x.code == 154 && action != nil:
		r.report(problem.Error, repair, "%s: %s", logged, action[1])
	case slices.Contains(applicationXids, x.code):
		r.report(problem.Note, "debug the program that ran then; the node is not at fault", "%s, an application's own error", logged)
	default:
		r.report(problem.Warning, "look it up in NVIDIA's catalog of Xids, and see whether it comes back", "%s", logged)
	}
}
