package cuda_test

import (
	"errors"
	"testing"

	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/collective/cuda"
	"github.com/clusterenv/sdk/internal/testenv/cudatest"
)

func TestChoiceOfBackend(t *testing.T) {
	noNCCL := func(t *testing.T) func(int) []string {
		return func(rank int) []string { return onRank(1, cudatest.Unloadable(t, "libnccl.so.2"))(rank) }
	}
	fixed := func(env func(int) []string) func(*testing.T) func(int) []string {
		return func(*testing.T) func(int) []string { return env }
	}
	twoGPUs := fixed(func(int) []string { return []string{"DOUBLE_DEVICES=2"} })
	mig := func(version string) func(*testing.T) func(int) []string {
		return fixed(func(int) []string { return []string{"DOUBLE_MIG=2", "DOUBLE_NCCL_VERSION=" + version} })
	}
	older := fixed(onRank(2, "DOUBLE_NCCL_VERSION=22105"))

	for name, tc := range map[string]struct {
		ask, want cuda.Backend // none is wanted if Join must fail
		env       func(*testing.T) func(int) []string
		says      []string
	}{
		"a GPU each":             {cuda.Auto, cuda.NCCL, fixed(nil), []string{"a GPU of its own"}},
		"shared GPU":             {cuda.Auto, cuda.Ring, twoGPUs, []string{"ranks 0,2 share GPU-"}},
		"shared GPU with NCCL":   {cuda.NCCL, "", twoGPUs, []string{"ranks 0,2 share GPU-", "only the ring"}},
		"MIG":                    {cuda.Auto, cuda.Ring, mig("22907"), []string{"ranks 0-1 have MIG instances of the GPU at 0000:19:00.0"}},
		"MIG with a newer NCCL":  {cuda.Auto, cuda.NCCL, mig("23003"), []string{"a GPU of its own"}},
		"no library":             {cuda.Auto, cuda.Ring, noNCCL, []string{"no NCCL on rank 1"}},
		"no library with NCCL":   {cuda.NCCL, "", noNCCL, []string{"no NCCL on rank 1", "libnccl", "LD_LIBRARY_PATH"}},
		"two versions":           {cuda.Auto, "", older, []string{"NCCL of rank 2 differs", "NCCL 2.21.5"}},
		"two versions with ring": {cuda.Ring, cuda.Ring, older, []string{"asked for"}},
		"NCCL does not start":    {cuda.Auto, "", fixed(onRank(1, "DOUBLE_NCCL_FAIL=1")), []string{"no socket interface found", "NCCL_DEBUG"}},
		"unknown name":           {"gloo", "", fixed(nil), []string{`"gloo" is not a back end`}},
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
				r.sumRanks(c, alloc[int32](r, lendable))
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

func TestNCCLNeverStarts(t *testing.T) {
	job{backend: cuda.NCCL, hosts: "01", env: onRank(1, "DOUBLE_NCCL_FAIL=3"), doublesOnly: true}.run(t, func(r *rank) {
		if r.id == 1 {
			r.Setenv("CLUSTERENV_TIMEOUT", "2s")
		}
		_, err := r.tryJoin()
		r.mustSay(err, "CLUSTERENV_TIMEOUT (2s)", "NCCL_DEBUG")
		r.mustHold(0)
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
