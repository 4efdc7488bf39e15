//go:build !linux

package shm

// Only Linux has a shared Heap.

func populate([]byte) error { return nil }

func removePages([]byte) {}
