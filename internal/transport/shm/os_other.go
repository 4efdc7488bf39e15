//go:build !linux

package shm

import (
	"errors"
	"math"
	"net"
	"os"
	"sync/atomic"
	"time"
)

// Domain is empty: only Linux shares memory, and every group here is Alone.
func Domain() string { return "" }

// Create is not supported.
func Create(Layout) ([]*os.File, error) { return nil, errors.ErrUnsupported }

// CreateFile is not supported.
func CreateFile(int) (*os.File, error) { return nil, errors.ErrUnsupported }

// Send is not supported.
func Send(*net.UnixConn, []*os.File) error { return errors.ErrUnsupported }

// Receive is not supported.
func Receive(*net.UnixConn) ([]*os.File, error) { return nil, errors.ErrUnsupported }

func physicalMemory() int { return math.MaxInt }

func futexWait(_ *atomic.Uint32, _ uint32, limit time.Duration) { time.Sleep(limit) }

func futexWake(*atomic.Uint32) {}

func (*wakeSocket) open() bool { return false }

func (*wakeSocket) wake(uint64) {}

func (*wakeSocket) drain() {}

func (*wakeSocket) close() {}
