package cuda_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/collective/collectivetest"
	"github.com/clusterenv/sdk/collective/cuda"
	"github.com/clusterenv/sdk/internal/testenv/cudatest"
)

func TestChoiceOfBackend(t *testing.T) {
	noNCCL := func(t *testing.T) func(int) []string {
		return func(rank int) []string {
			return onRank(1, cudatest.Unloadable(t, "libnccl.so.2"), "HOME="+t.TempDir())(rank)
		}
	}
	fixed := func(env func(int) []string) func(*testing.T) func(int) []string {
		return func(*testing.T) func(int) []string { return env }
	}
	twoGPUs := fixed(func(int) []string { return []string{"DOUBLE_DEVICES=2"} })
	mig := func(version string) func(*testing.T) func(int) []string {
		return fixed(func(int) []string { return []string{"DOUBLE_MIG=2", "DOUBLE_NCCL_VERSION=" + version} })
	}
	apart := fixed(func(rank int) []string { return []string{"DOUBLE_DEVICES=1", fmt.Sprint("NCCL_HOSTID=", rank)} })
	older := fixed(onRank(2, "DOUBLE_NCCL_VERSION=22105"))

	for name, tc := range map[string]struct {
		ask, want cuda.Backend // none is wanted if Join must fail
		env       func(*testing.T) func(int) []string
		says      []string
	}{
		"a GPU each":                       {cuda.Auto, cuda.NCCL, fixed(nil), []string{"a GPU of its own"}},
		"shared GPU":                       {cuda.Auto, cuda.Ring, twoGPUs, []string{"ranks 0,2 share GPU-"}},
		"shared GPU with NCCL":             {cuda.NCCL, "", twoGPUs, []string{"ranks 0,2 share GPU-", "only the ring"}},
		"MIG":                              {cuda.Auto, cuda.Ring, mig("22907"), []string{"ranks 0-1 have MIG instances of the GPU at 0000:19:00.0"}},
		"MIG with a newer NCCL":            {cuda.Auto, cuda.Ring, mig("23007"), []string{"MIG instances"}},
		"MIG with NCCL 2.30.4":             {cuda.NCCL, "", mig("23004"), []string{"MIG instances"}},
		"MIG with NCCL 2.30.7":             {cuda.NCCL, cuda.NCCL, mig("23007"), []string{"asked for"}},
		"shared GPU, hosts apart":          {cuda.NCCL, cuda.NCCL, apart, []string{"asked for"}},
		"shared GPU, hosts apart, unasked": {cuda.Auto, cuda.Ring, apart, []string{"share GPU-"}},
		"no library":                       {cuda.Auto, cuda.Ring, noNCCL, []string{"no NCCL on rank 1"}},
		"no library with NCCL":             {cuda.NCCL, "", noNCCL, []string{"no NCCL on rank 1", "libnccl", "LD_LIBRARY_PATH"}},
		"two versions":                     {cuda.Auto, "", older, []string{"NCCL of rank 2 differs", "NCCL 2.21.5"}},
		"two versions with ring":           {cuda.Ring, cuda.Ring, older, []string{"asked for"}},
		"NCCL does not start":              {cuda.Auto, "", fixed(func(int) []string { return []string{"DOUBLE_NCCL_FAIL=1"} }), []string{"no socket interface found", "NCCL_DEBUG"}},
		"unknown name":                     {"gloo", "", fixed(nil), []string{`"gloo" is not a back end`}},
	} {
		t.Run(name, func(t *testing.T) {
			job{backend: tc.ask, hosts: "000", env: tc.env(t), doublesOnly: true}.run(t, func(r *rank) {
				c, err := r.tryJoin()
				if tc.want == "" {
					r.mustSay(err, tc.says...)
					r.mustHold(0)
					r.barrier() // the host communicator is unharmed
					return
				}
				r.must(err)
				got, reason := c.Backend()
				if got != tc.want {
					r.Fatalf("got %s (%s); want %s", got, reason, tc.want)
				}
				r.mustSay(errors.New(reason), tc.says...)
				r.sumRanks(c, alloc[int32](r, large))
				r.must(c.Close())
			})
		})
	}
}

// Hosts of one model have the same PCI addresses, and containers may have one name.
func TestHostsWithLikeBoardsUseNCCL(t *testing.T) {
	env := func(int) []string { return []string{"DOUBLE_DEVICES=1", "DOUBLE_NCCL_VERSION=22907"} }
	job{backend: cuda.NCCL, hosts: "01", env: env, doublesOnly: true}.run(t, func(r *rank) { r.must(r.join().Close()) })
}

// Join keeps to the timeout that its host was given.
func TestNCCLNeverStarts(t *testing.T) {
	for _, blocking := range []string{"1", "0"} {
		t.Run("NCCL_COMM_BLOCKING="+blocking, func(t *testing.T) {
			env := func(int) []string { return []string{"DOUBLE_NCCL_FAIL=3", "NCCL_COMM_BLOCKING=" + blocking} }
			job{backend: cuda.NCCL, hosts: "0", env: env, doublesOnly: true}.run(t, func(r *rank) {
				r.must(collectivetest.Run(r.Context(), 1, func(ctx context.Context, host *collective.Comm) error {
					_, err := cuda.Join(ctx, host, r.device)
					r.mustSay(err, "within 700ms", "NCCL_DEBUG")
					return nil
				}, collective.WithTimeout(700*time.Millisecond)))
				r.eventually("the abort", func() bool { return r.control.Comms.Load() == 0 })
				r.mustHold(0)
			})
		})
	}
}

// The group's rank 0 is not on the host that the variable names.
func TestNCCLIgnoresCommID(t *testing.T) {
	const address = "127.0.0.1:1"
	env := func(int) []string { return []string{"NCCL_COMM_ID=" + address} }
	job{backend: cuda.NCCL, hosts: "01", env: env}.run(t, func(r *rank) {
		reversed, err := r.host.Split(r.Context(), 0, -r.id)
		r.must(err)
		defer reversed.Close()
		first, buf := r.join(), alloc[int32](r, 100)
		second, err := cuda.Join(r.Context(), reversed, r.device, cuda.WithBackend(cuda.NCCL))
		r.must(err)
		r.sumRanks(first, buf)
		r.sumRanks(second, buf)
		r.must(errors.Join(first.Close(), second.Close()))
		if got := os.Getenv("NCCL_COMM_ID"); got != address {
			r.Errorf("NCCL_COMM_ID is now %q", got)
		}
	})
}

// The call is inside NCCL, waiting to connect to a rank that never makes it.
func TestNCCLIsAbortedWhileItConnects(t *testing.T) {
	for _, blocking := range []string{"1", "0"} {
		for _, fault := range []string{"death", "deadline"} {
			t.Run(fault+" with NCCL_COMM_BLOCKING="+blocking, func(t *testing.T) {
				env := func(int) []string { return []string{"DOUBLE_NCCL_CONNECT=1", "NCCL_COMM_BLOCKING=" + blocking} }
				job{backend: cuda.NCCL, hosts: "01", env: env}.run(t, func(r *rank) {
					c, buf, ctx := r.join(), alloc[int32](r, 100), r.Context()
					r.sumRanks(c, buf)
					r.barrier()
					switch {
					case r.id == 1 && fault == "death":
						time.Sleep(100 * time.Millisecond)
						r.die()
					case r.id == 1:
						r.eventually("the failure", func() bool { return c.Err() != nil })
					case fault == "death":
						r.mustBlame(r.complete(c, cuda.Send(ctx, c, buf, 1)), 1)
					default:
						ctx, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
						defer cancel()
						if err := cmp.Or(cuda.Send(ctx, c, buf, 1), c.Wait(ctx)); !errors.Is(err, context.DeadlineExceeded) {
							r.Fatalf("got %v; want the deadline", err)
						}
					}
					r.must(c.Close())
					r.mustHold(1)
				})
			})
		}
	}
}

// Join takes the host's way when the kernels cannot meet, and says why.
func TestSelfTestFindsKernelsThatCannotMeet(t *testing.T) {
	all := func(setting string) func(int) []string { return func(int) []string { return []string{setting} } }
	for name, j := range map[string]job{
		"lost flags":                  {hosts: "000", env: onRank(1, "DOUBLE_IPC=3")},
		"lost flags between hosts":    {hosts: "001", env: onRank(1, "DOUBLE_IPC=3")},
		"streams that do not overlap": {hosts: "00", gpus: 1, goroutines: true, env: all("DOUBLE_SERIAL=1")},
	} {
		j.backend, j.doublesOnly = cuda.Ring, true
		t.Run(name, func(t *testing.T) {
			j.run(t, func(r *rank) {
				c, buf := r.join(cuda.WithTestLimit(200*time.Millisecond)), alloc[int32](r, 100)
				r.mustRunAs(c, "ranks meet on the host, since on rank 0 its kernels did not meet")
				r.sumRanks(c, buf)
				r.must(c.Close())
			})
		})
	}
}

func TestRanksWithOneStreamMeetOnTheHost(t *testing.T) {
	job{backend: cuda.Ring, hosts: "00", gpus: 1, goroutines: true}.run(t, func(r *rank) {
		c := r.join(cuda.WithStream(0))
		r.mustRunAs(c, "ranks 0-1 have one stream")
		r.sumRanks(c, alloc[int32](r, 100))
		r.must(c.Close())
	})
}

func TestDoublesRefuseAKernelThatWaitsForAnotherProcessOnItsGPU(t *testing.T) {
	env := func(rank int) []string { return []string{fmt.Sprint("DOUBLE_UUID=", rank)} }
	job{backend: cuda.Ring, hosts: "00", gpus: 1, env: env, doublesOnly: true, violation: "another process on its own GPU"}.run(t, func(r *rank) {
		_, err := r.tryJoin()
		r.mustSay(err, "illegal memory access")
	})
}

func TestRanksAskForDifferentBackends(t *testing.T) {
	job{hosts: "00"}.run(t, func(r *rank) {
		_, err := r.tryJoin(cuda.WithBackend(backends[r.id]))
		if _, ok := errors.AsType[*collective.MismatchError](err); !ok {
			r.Fatalf("got %v; want a MismatchError", err)
		}
		r.mustSay(err, "back end ring", "back end nccl")
	})
}
