//go:build !linux

package pmi

// ServerPID returns 0: only Linux tells who is at the other end of PMI_FD.
func ServerPID(int) int { return 0 }
