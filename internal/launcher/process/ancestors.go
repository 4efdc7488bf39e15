package process

import (
	"bytes"
	"iter"
	"math/bits"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// maxAncestors ends a walk that reused process ids have turned into a loop.
const maxAncestors = 256

// An Ancestor is what /proc tells about a process.
type Ancestor struct {
	PID, Parent int
	Program     string   // the kernel's name for it, at most 15 bytes
	Title       string   // its first argument, which daemons rewrite to say what they serve
	Args        []string // the rest
	Started     string   // in clock ticks since boot; tells it from a later holder of PID
	// Environ holds the variables that it started with, each followed by a
	// zero byte. It is empty for another user's process.
	Environ string
}

// ID tells p from any other process of its host, then or since.
func (p Ancestor) ID() string { return strconv.Itoa(p.PID) + "-" + p.Started }

// Variable returns the value that p started with, or "".
func (p Ancestor) Variable(name string) string {
	for entry := range strings.SplitSeq(p.Environ, "\x00") {
		if len(entry) > len(name) && entry[len(name)] == '=' && strings.HasPrefix(entry, name) {
			return entry[len(name)+1:]
		}
	}
	return ""
}

// Lineage yields the parent, its parent, and so on, as far as /proc shows them.
func (s *Source) Lineage() iter.Seq[Ancestor] {
	if !s.Live() {
		return slices.Values(s.Ancestors)
	}
	return func(yield func(Ancestor) bool) {
		pid := os.Getppid()
		for range maxAncestors {
			p, ok := Find(pid)
			if !ok || !yield(p) {
				return
			}
			pid = p.Parent
		}
	}
}

// Find describes the process pid, if /proc shows it.
func Find(pid int) (Ancestor, bool) {
	// The form is "pid (program) state parent ...", and a program's name may hold anything.
	const parentField, startField = 1, 19
	stat := procFile(pid, "stat")
	open, end := strings.IndexByte(stat, '('), strings.LastIndexByte(stat, ')')
	fields := strings.Fields(stat[end+1:])
	if open < 0 || end < open || len(fields) <= startField {
		return Ancestor{}, false
	}
	parent, err := strconv.Atoi(fields[parentField])
	args := strings.Split(strings.TrimRight(procFile(pid, "cmdline"), "\x00"), "\x00")
	return Ancestor{
		Title:   args[0],
		Args:    args[1:],
		PID:     pid,
		Parent:  parent,
		Program: stat[open+1 : end],
		Started: fields[startField],
		Environ: procFile(pid, "environ"),
	}, err == nil
}

// procFile returns what can be read of one of a process's files.
func procFile(pid int, name string) string {
	file, err := os.Open("/proc/" + strconv.Itoa(pid) + "/" + name)
	if err != nil {
		return ""
	}
	defer file.Close()
	// These files report no size, and one large read is cheaper than many small ones.
	buf := bytes.NewBuffer(make([]byte, 0, 8<<10))
	_, _ = buf.ReadFrom(file) // a process may end at any time
	return buf.String()
}

// Nearest returns the closest ancestor that runs one of programs.
func (s *Source) Nearest(programs ...string) (Ancestor, bool) {
	for p := range s.Lineage() {
		if slices.Contains(programs, p.Program) {
			return p, true
		}
	}
	return Ancestor{}, false
}

// Asleep reports whether p's main thread is waiting for an event at this moment.
func (p Ancestor) Asleep() bool {
	stat := procFile(p.PID, "stat")
	return strings.HasPrefix(stat[strings.LastIndexByte(stat, ')')+1:], " S")
}

// CPUs returns how many CPUs p may run on, or 0.
func (p Ancestor) CPUs() (n int) {
	_, mask, _ := strings.Cut(procFile(p.PID, "status"), "\nCpus_allowed:")
	mask, _, _ = strings.Cut(mask, "\n")
	for word := range strings.SplitSeq(strings.TrimSpace(mask), ",") {
		set, _ := strconv.ParseUint(word, 16, 32)
		n += bits.OnesCount64(set)
	}
	return n
}

// Executable returns the path of p's program, or "".
func (p Ancestor) Executable() string {
	path, _ := os.Readlink("/proc/" + strconv.Itoa(p.PID) + "/exe")
	return path
}

// Library returns the path of the first library that p has loaded and whose
// file name begins with prefix, or "".
func (p Ancestor) Library(prefix string) string {
	for line := range strings.Lines(procFile(p.PID, "maps")) {
		if i := strings.IndexByte(line, '/'); i >= 0 && strings.HasPrefix(filepath.Base(line[i:]), prefix) {
			return strings.TrimSpace(line[i:])
		}
	}
	return ""
}
