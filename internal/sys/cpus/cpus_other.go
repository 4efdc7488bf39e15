//go:build !linux

package cpus

import (
	"os"
	"runtime"
)

// Yield lets something else run.
func Yield() { runtime.Gosched() }

// Current returns 0: the CPU cannot be told.
func Current() int { return 0 }

// Kernel identifies the host.
func Kernel() string {
	name, _ := os.Hostname()
	return name
}

// Allowed returns a bitmap of all CPUs.
func Allowed() []byte { return all() }

// Quota returns 0: there is no limit.
func Quota() (cpus float64, group uint64) { return 0, 0 }
