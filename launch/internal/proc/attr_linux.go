package proc

import "syscall"

// RankAttr makes a process lead a session, and die with the thread that starts it.
func RankAttr() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
}
