// Package communicator is the untyped core of package collective/cuda.
//
// A Comm has a private copy of the host communicator, world. Every collective
// starts there: the ranks compare their calls, and only then does a back end
// touch the GPU. World also watches the ranks' liveness and carries the first
// failure to all of them, so errors from anywhere else defer to it.
package communicator
