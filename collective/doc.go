// Package collective joins the ranks of a job and runs collectives on host
// memory: through shared memory within a host, and over TCP between hosts.
//
//	info, err := clusterenv.Detect()
//	...
//	comm, err := collective.Join(ctx, info)
//	...
//	defer comm.Close()
//	err = collective.AllReduce(ctx, comm, grads, grads, collective.Sum)
//
// # Calls
//
// Every rank must make the same collectives, in the same order, with the same
// type, count, operation and root. Each call checks this: no rank takes wrong
// data for a success, and every rank has the error by its next call. Any
// collective may wait for all ranks, but only [Comm.Barrier] promises to.
//
// A [Comm] makes one call at a time; [Comm.Go] queues calls to run in the
// background. After its first use with a given size, a call on slices
// allocates nothing.
//
// [SendMessage] and [RecvMessage] are apart from those calls: they have tags, and
// any goroutine may use them at any time. [Comm.Stats] says where the time went.
//
// Every rank gets the same bits, and so does a rerun with the same layout of
// ranks and the same release.
//
// # Failure
//
// A rank that dies or freezes, calls that do not match, a context that ends during
// a call other than for a message, and [Comm.Abort] each fail the Comm on every
// rank, and the groups split from it. From then on every call returns the first
// cause: a [*RankError], [*MismatchError] or [*MissingError].
// When a call returns an error its dst is undefined, and nothing uses its
// buffers any more. [Comm.Shrink] goes on with the ranks that are left.
package collective
