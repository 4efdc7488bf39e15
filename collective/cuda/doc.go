// Package cuda runs collectives on the memory of NVIDIA GPUs.
//
// [Pick] returns this rank's GPU, and [Join] makes a [Comm] from it and a host
// communicator. Collectives take a [Buffer] where package collective takes a
// slice, and are enqueued on the Comm's stream; [Comm.Wait] waits for them.
//
// There are two back ends. [NCCL] brings NVLink and RDMA, and is the default where
// libnccl loads and every rank has a GPU of its own. NCCL reads its variables
// once, so apply the nccltune plan before the first Join. [Ring] needs only the
// driver, and lets ranks share a GPU. On both, ranks that disagree on a call get
// a [collective.MismatchError] by Wait, and the loss of a rank gives the others a
// [collective.RankError].
//
// libcuda and libnccl are opened at run time, so a build needs cgo but no CUDA.
// Without cgo, or anywhere but on Linux, the package builds and Pick says so.
//
// docs/gpus.md says which of this code has run on which hardware.
package cuda
