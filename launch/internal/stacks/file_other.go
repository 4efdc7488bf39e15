//go:build !linux

package stacks

import "os"

func memoryFile(string) *os.File { return nil }
