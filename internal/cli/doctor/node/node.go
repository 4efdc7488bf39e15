// Package node checks the hardware and limits of one host. It only reads, and
// what it cannot read it reports as not checked.
package node

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/clusterenv/sdk/internal/cli/doctor/problem"
)

// A Result is what the checks found.
type Result struct {
	Parts    []Part
	Problems []Problem
	// Traits holds, by name, what should be the same on all hosts of a job.
	Traits map[string]Trait
}

// A Part is one thing that is examined, such as the kernel's log.
type Part struct {
	Name    string `json:"name"`
	Checked bool   `json:"checked"`
	// Text says what was seen, or why it was not checked.
	Text string `json:"text"`
}

// A Problem is a fault of this host.
type Problem struct {
	problem.Problem
	// MayBeIntended is set for what is no fault if most hosts of a job have it, such
	// as a port with no cable.
	MayBeIntended bool
}

// A Trait is a property to compare between hosts.
type Trait struct {
	Value string
	// Amount is set for hardware of which a faulty host has less than the others.
	Amount float64
}

// A check examines one Part. It returns what it saw, or why it could not look.
type check struct {
	part string
	run  func(root string, r *Result) (string, error)
}

var gpuCheck = check{"GPUs", checkGPUs}

// Check examines this host, reading sys, dev and proc under root. It returns
// when ctx ends, even if a driver has hung.
func Check(ctx context.Context, root string) Result {
	return run(ctx, root, check{"RDMA", checkRDMA}, gpuCheck, check{"kernel log", checkKernelLog},
		check{"limits", checkLimits}, check{"disks", checkDisks})
}

// CheckGPUs examines only the GPUs, of which each rank of a host may see its own.
func CheckGPUs(ctx context.Context) Result { return run(ctx, "/", gpuCheck) }

func run(ctx context.Context, root string, checks ...check) Result {
	results := make([]chan Result, len(checks))
	for i, c := range checks {
		results[i] = make(chan Result, 1)
		go func() { results[i] <- c.result(root) }()
	}
	all := Result{Traits: map[string]Trait{}}
	for i, c := range checks {
		var r Result
		select {
		case r = <-results[i]:
		case <-ctx.Done():
			if r = c.unfinished(); len(results[i]) > 0 {
				r = <-results[i]
			}
		}
		all.Parts, all.Problems = append(all.Parts, r.Parts...), append(all.Problems, r.Problems...)
		maps.Copy(all.Traits, r.Traits)
	}
	return all
}

func (c check) result(root string) Result {
	r := Result{Traits: map[string]Trait{}}
	if text, err := c.run(root, &r); err != nil {
		r.skip(c.part, err)
	} else {
		r.Parts = append([]Part{{c.part, true, text}}, r.Parts...)
	}
	return r
}

func (c check) unfinished() (r Result) {
	r.skip(c.part, errors.New("no answer in time"))
	r.report(problem.Error, "look for a hung driver or mount with dmesg, or raise --time-limit", "the check of the %s did not finish", c.part)
	return r
}

func (r *Result) skip(part string, why error) {
	r.Parts = append(r.Parts, Part{part, false, why.Error()})
}

func (r *Result) report(severity problem.Severity, remedy, format string, args ...any) {
	r.Problems = append(r.Problems, Problem{Problem: problem.Problem{Severity: severity, Text: fmt.Sprintf(format, args...), Remedy: remedy}})
}

// reportOdd is report for a problem that may be intended.
func (r *Result) reportOdd(severity problem.Severity, remedy, format string, args ...any) {
	r.report(severity, remedy, format, args...)
	r.Problems[len(r.Problems)-1].MayBeIntended = true
}

func (r *Result) amount(name string, amount float64) {
	r.Traits[name] = Trait{strconv.FormatFloat(amount, 'f', -1, 64), amount}
}

// ReadText returns a regular file's trimmed text, or "" if it cannot.
func ReadText(path ...string) string {
	file := filepath.Join(path...)
	if stat, err := os.Stat(file); err != nil || !stat.Mode().IsRegular() {
		return ""
	}
	text, _ := os.ReadFile(file)
	return strings.TrimSpace(string(text))
}

// leadingNumber returns the number with which a file starts, as in "400 Gb/sec (4X NDR)", or 0.
func leadingNumber(path ...string) float64 {
	word, _, _ := strings.Cut(ReadText(path...), " ")
	n, _ := strconv.ParseFloat(word, 64)
	return n
}

// unreadable says briefly why the file called name could not be read.
func unreadable(name string, err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("no %s", name)
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return fmt.Errorf("%s: %w", name, err)
}

// usual returns the commonest value, and of several the greatest.
func usual(values []float64) (best float64) {
	counts := map[float64]int{}
	for _, v := range values {
		if counts[v]++; counts[v] > counts[best] || counts[v] == counts[best] && v > best {
			best = v
		}
	}
	return best
}
