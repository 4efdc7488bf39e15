// Package communicator is the untyped core of package collective/cuda.
//
// A Comm has a private copy of the host communicator, world. World watches the ranks'
// liveness and brings the first failure to all of them, so errors from anywhere else
// defer to it. A call goes onto the stream at once, and into the queue of the Comm's
// proxy, a goroutine that compares it with the other ranks' over world. The proxy also
// does the ring's work on the network.
//
// Each back end keeps a wrong result from passing for a right one in its own way. The
// ring's kernels signal only what they have really done, and compare signatures as they
// meet. NCCL's promise nothing after an abort, so the ranks confirm each call afterwards.
//
// Words: a chunk is one rank's share of a buffer, a segment is what crosses between a
// GPU and the network at a time, and a window is device memory that peers can reach.
// A domain is a set of ranks that can reach each other's windows.
package communicator
