package evidence

import (
	"io/fs"
	"path"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/clusterenv/sdk/internal/sys/cgroup"
)

// An OOMWatch follows the kernel's count of the processes that it killed for
// lack of memory: in this control group, or failing that on the host.
type OOMWatch struct {
	root fs.FS
	file string

	mu    sync.Mutex
	count int
	rose  time.Time
}

// OOMInterval is how often to call [OOMWatch.Recent], so that it can date a kill.
const OOMInterval = 5 * time.Second

// WatchOOM starts to count. Root is the root of the file system.
func WatchOOM(root fs.FS) *OOMWatch {
	var files []string
	for _, dir := range cgroup.Dirs(root, "memory") {
		files = append(files, path.Join(dir, "memory.events"), path.Join(dir, "memory.oom_control"))
	}
	w := &OOMWatch{root: root}
	for _, w.file = range append(files, "proc/vmstat") {
		if count, ok := w.read(); ok {
			w.count = count
			break
		}
	}
	return w
}

func (w *OOMWatch) read() (int, bool) {
	text, _ := fs.ReadFile(w.root, w.file)
	for line := range strings.Lines(string(text)) {
		if number, ok := strings.CutPrefix(line, "oom_kill "); ok {
			count, err := strconv.Atoi(strings.TrimSpace(number))
			return count, err == nil
		}
	}
	return 0, false
}

// Recent returns the evidence of a kill in the last moments, or "".
func (w *OOMWatch) Recent() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	if count, ok := w.read(); ok && count > w.count {
		w.count, w.rose = count, time.Now()
	}
	if time.Since(w.rose) > 3*OOMInterval {
		return ""
	}
	return "oom_kill in /" + w.file + " rose to " + strconv.Itoa(w.count)
}
