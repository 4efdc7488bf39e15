package process

import (
	"slices"
	"strings"
)

// IsShell reports whether a program, by its name or path, is a shell.
func IsShell(program string) bool {
	name := program[strings.LastIndexByte(program, '/')+1:]
	return slices.Contains([]string{"sh", "bash", "dash", "ash", "busybox", "zsh", "ksh", "mksh", "fish", "csh", "tcsh"}, name)
}
