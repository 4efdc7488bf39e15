// Package stacks collects the stacks of ranks that hang, and finds the odd one out.
package stacks

import (
	"bytes"
	"debug/buildinfo"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/clusterenv/sdk/launch/internal/proc"
	"github.com/clusterenv/sdk/launch/internal/pyhook"
)

const (
	maxDump = 128 << 10
	// A dump is whole once it has not grown for settleTime. A process that has not
	// begun one after answerTime will not.
	settleTime = 150 * time.Millisecond
	answerTime = 3 * time.Second

	goDumpHeader = "SIGQUIT: quit"
)

// A Probe gets the stack of one rank.
type Probe struct {
	file *os.File // where Python dumps, or nil

	mu        sync.Mutex
	goProgram *proc.Process // stopped, and waiting for Finish
	expecting bool          // a Go dump, on the rank's standard error
	dump      []byte
}

// NewProbe returns a probe, and the variables that the rank needs for it.
func NewProbe() (*Probe, []string) {
	file, vars := pyhook.NewStackFile()
	return &Probe{file: file}, vars
}

// Close releases the probe.
func (p *Probe) Close() {
	if p.file != nil {
		p.file.Close()
	}
}

// Filter takes the rank's standard error, and returns it less the dump that was asked for.
func (p *Probe) Filter(text []byte) []byte {
	p.mu.Lock()
	defer p.mu.Unlock()
	start := 0
	if p.expecting && len(p.dump) == 0 {
		start = bytes.Index(text, []byte(goDumpHeader))
	}
	if !p.expecting || start < 0 {
		return text
	}
	p.dump = append(p.dump, text[start:min(len(text), start+maxDump-len(p.dump))]...)
	return text[:start]
}

// Begin returns the stack of the rank whose process is root. A Go program dies
// of giving its stack, which would change those of its peers. So it is only
// stopped here, and asked by Finish, once every node has called Begin.
func (p *Probe) Begin(root *proc.Process) Stack {
	tree := root.Tree()
	if i := slices.IndexFunc(tree, func(p *proc.Process) bool { return p.Stopped }); i >= 0 {
		return Stack{Text: tree[i].Name + " is stopped, by a signal or a debugger"}
	}
	var dumps []string
	for _, python := range pythonsIn(root) {
		dumps = append(dumps, p.askPython(python))
	}
	if stack, ok := parsePython(dumps); ok {
		return stack
	}
	stack := fromKernel(tree)
	for _, process := range slices.Backward(tree) {
		if isGo(process) {
			p.goProgram = process
			process.Signal(syscall.SIGSTOP)
			break
		}
	}
	return stack
}

// Finish returns the rank's stack, given what Begin returned.
func (p *Probe) Finish(stack Stack) Stack {
	program := p.goProgram
	if p.goProgram = nil; program == nil {
		return stack
	}
	read := func() string {
		p.mu.Lock()
		defer p.mu.Unlock()
		return string(p.dump)
	}
	if info, err := os.Stat(program.Path("fd/2")); err == nil && info.Mode().IsRegular() { // a wrapper redirected it
		if log, err := os.Open(program.Path("fd/2")); err == nil {
			defer log.Close()
			read = func() string { return readFrom(log, info.Size()) }
		}
	}
	p.expect(true)
	defer p.expect(false)
	program.Signal(syscall.SIGQUIT)
	program.Signal(syscall.SIGCONT)
	if parsed, ok := parseGo(await(read)); ok {
		return parsed
	}
	return stack
}

func (p *Probe) expect(expecting bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.expecting, p.dump = expecting, nil
}

// pythonsIn returns the Python programs in a tree that can dump their stacks. It
// leaves out their workers, such as data loaders, whose number and state vary.
func pythonsIn(p *proc.Process) (found []*proc.Process) {
	const maxPrograms = 3
	command := p.Read("cmdline")
	if strings.Contains(command, "from multiprocessing.") {
		return nil
	}
	if p.Catches(pyhook.StackSignal) && !isGo(p) { // a signal with no handler would kill
		found = append(found, p)
	}
	for _, child := range p.Children {
		if child.Read("cmdline") != command || len(found) == 0 {
			found = append(found, pythonsIn(child)...)
		}
	}
	return found[:min(len(found), maxPrograms)]
}

func isGo(p *proc.Process) bool {
	_, err := buildinfo.ReadFile(p.Path("exe"))
	return err == nil
}

func (p *Probe) askPython(python *proc.Process) string {
	if p.file == nil || p.file.Truncate(0) != nil {
		return ""
	}
	python.Signal(pyhook.StackSignal)
	return await(func() string { return readFrom(p.file, 0) })
}

func readFrom(f *os.File, offset int64) string {
	text, _ := io.ReadAll(io.NewSectionReader(f, offset, maxDump))
	return string(text)
}

// await returns what read gives once that has stopped growing.
func await(read func() string) (dump string) {
	for deadline := time.Now().Add(answerTime); time.Now().Before(deadline); {
		time.Sleep(settleTime)
		before := dump
		if dump = read(); dump != "" && dump == before {
			break
		}
	}
	return dump
}

// fromKernel describes processes that cannot give a stack.
func fromKernel(tree []*proc.Process) Stack {
	const shown = 4
	lines := []string{"no Python or Go stack; its processes:"}
	for _, p := range tree[:min(len(tree), shown)] {
		if wait := p.Read("wchan"); wait != "" && wait != "0" {
			lines = append(lines, "  "+p.Name+", waiting in "+wait)
		} else {
			lines = append(lines, "  "+p.Name)
		}
	}
	return Stack{Text: strings.Join(lines, "\n"), FromKernel: true}
}
