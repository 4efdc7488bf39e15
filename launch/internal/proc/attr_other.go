//go:build !linux

package proc

import "syscall"

// RankAttr makes a process lead a session.
func RankAttr() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setsid: true} }
