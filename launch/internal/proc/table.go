// Package proc finds, signals and cleans up the processes that ranks start.
// Where there is no /proc it knows them only by their process groups.
package proc

import (
	"bytes"
	"errors"
	"os"
	"strconv"
	"strings"
	"syscall"

	"github.com/clusterenv/sdk/internal/launcher/process"
)

// A Process is a live process, as /proc described it at one moment.
type Process struct {
	PID      int
	Name     string
	Stopped  bool // by a signal or a debugger
	Children []*Process

	parent, session  int
	started, cpuTime uint64 // in clock ticks
	ignored, caught  uint64 // sets of the standard signals
}

// A table reads processes as they are asked for. It leaves out zombies, which stay
// for ever in a container whose first process reaps nobody.
type table struct {
	buf      [2048]byte
	children map[int][]int // by parent, once all of /proc has had to be read
}

// ancestry returns this process and those above it, or nil where /proc is absent
// or describes another PID namespace.
func (t *table) ancestry() (line []*Process) {
	if self, _ := os.Readlink("/proc/self"); self != strconv.Itoa(os.Getpid()) {
		return nil
	}
	for p := t.process(os.Getpid()); p != nil; p = t.process(p.parent) {
		line = append(line, p)
	}
	return line
}

// adopters returns the processes of which an orphan may become a child.
func adopters(ancestry []*Process) []int {
	pids := []int{1}
	for _, p := range ancestry {
		if p.PID != 1 {
			pids = append(pids, p.PID)
		}
	}
	return pids
}

// process returns a live process, without its children, or nil.
func (t *table) process(pid int) *Process {
	// This runs between a failure and the restart, and os.ReadFile makes three times the calls.
	fd, err := syscall.Open("/proc/"+strconv.Itoa(pid)+"/stat", syscall.O_RDONLY|syscall.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	defer syscall.Close(fd)
	n, _ := syscall.Read(fd, t.buf[:])
	return parseStat(pid, t.buf[:max(n, 0)])
}

func (t *table) childrenOf(pid int) (children []*Process) {
	for _, child := range t.childIDs(pid) {
		if p := t.process(child); p != nil {
			children = append(children, p)
		}
	}
	return children
}

// childIDs asks the kernel. Not all keep such lists, or show those of another user's process.
func (t *table) childIDs(pid int) (ids []int) {
	tasks := "/proc/" + strconv.Itoa(pid) + "/task/"
	if t.children == nil {
		listed := false
		for _, thread := range numbers(namesIn(tasks)) {
			text, err := os.ReadFile(tasks + strconv.Itoa(thread) + "/children")
			ids, listed = append(ids, numbers(strings.Fields(string(text)))...), listed || err == nil
		}
		if listed || errors.Is(syscall.Kill(pid, 0), syscall.ESRCH) {
			return ids
		}
		t.children = map[int][]int{}
		for _, id := range numbers(namesIn("/proc")) {
			if p := t.process(id); p != nil {
				t.children[p.parent] = append(t.children[p.parent], id)
			}
		}
	}
	return t.children[pid]
}

// grow fills in the descendants of p.
func (t *table) grow(p *Process) *Process {
	p.Children = t.childrenOf(p.PID)
	for _, child := range p.Children {
		t.grow(child)
	}
	return p
}

func namesIn(dir string) []string {
	f, err := os.Open(dir)
	if err != nil {
		return nil
	}
	defer f.Close()
	names, _ := f.Readdirnames(0)
	return names
}

func numbers(words []string) (found []int) {
	for _, word := range words {
		if n, err := strconv.Atoi(word); err == nil {
			found = append(found, n)
		}
	}
	return found
}

func parseStat(pid int, stat []byte) *Process {
	open, end := bytes.IndexByte(stat, '('), bytes.LastIndexByte(stat, ')') // the name may hold anything
	fields := strings.Fields(string(stat[end+1:]))
	if open < 0 || end < open || len(fields) < 32 {
		return nil
	}
	field := func(n int) uint64 { // numbered as in proc(5)
		value, _ := strconv.ParseUint(fields[n-3], 10, 64)
		return value
	}
	state, threads := fields[0], field(20)
	if (state == "Z" || state == "X") && threads <= 1 {
		return nil
	}
	return &Process{
		PID: pid, Name: string(stat[open+1 : end]), Stopped: state == "T" || state == "t",
		parent: int(field(4)), session: int(field(6)), started: field(22),
		cpuTime: field(14) + field(15) + field(16) + field(17), ignored: field(33), caught: field(34),
	}
}

// Tree returns p and its descendants, parents first.
func (p *Process) Tree() []*Process {
	tree := []*Process{p}
	for i := 0; i < len(tree); i++ {
		tree = append(tree, tree[i].Children...)
	}
	return tree
}

// Path returns the name of one of p's files in /proc.
func (p *Process) Path(name string) string { return "/proc/" + strconv.Itoa(p.PID) + "/" + name }

// Read returns one of p's files in /proc, or "".
func (p *Process) Read(name string) string {
	text, _ := os.ReadFile(p.Path(name))
	return string(text)
}

// Catches reports whether p has a handler for sig, which may be a real-time signal.
func (p *Process) Catches(sig syscall.Signal) bool {
	if sig < 32 {
		return has(p.caught, sig)
	}
	set, _ := strconv.ParseUint(fieldOf(p.Read("status"), "SigCgt:"), 16, 64)
	return has(set, sig)
}

// Work returns a number that changes when p computes, reads or writes.
func (p *Process) Work() uint64 {
	io := p.Read("io")
	read, _ := strconv.ParseUint(fieldOf(io, "rchar:"), 10, 64)
	written, _ := strconv.ParseUint(fieldOf(io, "wchar:"), 10, 64)
	return uint64(p.PID) + p.cpuTime + read + written
}

// Signal sends sig to p, which may have ended.
func (p *Process) Signal(sig syscall.Signal) { _ = syscall.Kill(p.PID, sig) }

// Recipients returns the processes of p's tree that should get a signal meant
// for p. A program that handles the signal answers for its children, as a
// trainer does for its data loaders. One that does not is about to die, and a
// shell runs no trap until the command that it waits for has ended.
func (p *Process) Recipients(sig syscall.Signal) []*Process {
	recipients := []*Process{p}
	for _, child := range p.Children {
		// A script that traps a signal and runs a command with & passes it on by itself.
		// Such a command starts with SIGQUIT ignored. All shells catch SIGINT.
		background := has(child.ignored, syscall.SIGQUIT) && sig != syscall.SIGINT
		if !p.Catches(sig) || process.IsShell(p.program()) && !background {
			recipients = append(recipients, child.Recipients(sig)...)
		}
	}
	return recipients
}

// program returns the file that p runs. For a script, Name is the script's.
func (p *Process) program() string {
	if file, err := os.Readlink(p.Path("exe")); err == nil {
		return file
	}
	return p.Name
}

func has(set uint64, sig syscall.Signal) bool { return set>>(sig-1)&1 != 0 }

func fieldOf(text, label string) string {
	_, rest, _ := strings.Cut(text, label)
	line, _, _ := strings.Cut(rest, "\n")
	return strings.TrimSpace(line)
}
