// Package clusterenv tells a process where it stands in a distributed job,
// under any launcher: its rank, its node, and where rank 0 can be reached.
//
//	info, err := clusterenv.Detect()
//
// The answer is right, or it is an error that names the remedy. With no
// launcher at all it is a world of one.
package clusterenv

import (
	"context"

	"github.com/clusterenv/sdk/detectors"
)

type (
	// ClusterInfo says where a process stands in its job.
	ClusterInfo = detectors.ClusterInfo
	// A Note explains one thing about a detection.
	Note = detectors.Note
	// A Detector recognises one launcher. See [WithDetector].
	Detector = detectors.Detector
	// Env is a Detector's view of the process.
	Env = detectors.Env
)

// Unknown stands for a count or index that offline detection cannot tell.
const Unknown = detectors.Unknown

// ErrNotPresent is how a [Detector] says that its launcher did not start this process.
var ErrNotPresent = detectors.ErrNotPresent

// Detect is [DetectContext] with no context of the caller's.
func Detect(opts ...Option) (ClusterInfo, error) {
	return DetectContext(context.Background(), opts...)
}

// DetectContext finds the innermost launcher of this process, and returns what
// it says.
//
// Where the variables cannot tell the layout, as under mpirun on several
// hosts, the ranks exchange their hosts' identities. Every rank must then make
// the call, which waits for the others until ctx ends or the timeout passes
// (see [WithTimeout]). A process exchanges once: later calls, from any
// goroutine, reuse the result.
//
// Detection changes no variable, and the program or its child may still call MPI_Init.
func DetectContext(ctx context.Context, opts ...Option) (ClusterInfo, error) {
	var o options
	for _, opt := range opts {
		if opt.apply != nil {
			opt.apply(&o)
		}
	}
	return detectors.Detect(ctx, Env(o.source.Handle()), o.custom...)
}
