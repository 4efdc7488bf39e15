//go:build !linux

package pyhook

import "os"

func memoryFile(string) *os.File { return nil }
