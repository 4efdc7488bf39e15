package cuda_test

import (
	"crypto/rand"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/collective/cuda"
	"github.com/clusterenv/sdk/detectors"
	"github.com/clusterenv/sdk/internal/cuda/driver"
	"github.com/clusterenv/sdk/internal/cuda/nccl"
	"github.com/clusterenv/sdk/internal/testenv/cudatest"
)

var backends = []cuda.Backend{cuda.Ring, cuda.NCCL}

// A job runs a test's body in a process for each rank.
type job struct {
	hosts   string       // a digit for each rank: the host that it pretends to be on
	backend cuda.Backend // for rank.join
	// env returns more variables for a rank's doubles.
	env func(rank int) []string
	// doublesOnly is for tests that steer or inspect the doubles.
	doublesOnly bool
}

// A rank is one process of a job.
type rank struct {
	*testing.T
	job
	id, size int
	host     *collective.Comm
	device   *cuda.Device
	control  *cudatest.Control // has no effect on hardware
}

const deathNote = "this rank dies on purpose"

func (j job) run(t *testing.T, body func(*rank)) {
	t.Helper()
	if cudatest.IsChild() {
		j.runRank(t, body)
		return
	}
	shared := []string{"JOB_ID=" + rand.Text()}
	if cudatest.OnHardware() {
		j.fitHardware(t)
		t.Parallel() // most of the time goes in starting CUDA
	} else {
		shared = append(append(shared, cudatest.Env(t)...), "DOUBLE_DEVICES=8")
	}
	var ranks sync.WaitGroup
	for id, host := range j.hosts {
		env := slices.Concat(shared, []string{"JOB_HOSTS=" + j.hosts, fmt.Sprint("JOB_RANK=", id), "DOUBLE_HOST=" + string(host)})
		if j.env != nil {
			env = append(env, j.env(id)...)
		}
		ranks.Go(func() {
			if out, err := cudatest.Child(t, env...); err != nil && !strings.Contains(out, deathNote) {
				t.Errorf("rank %d: %v\n%s", id, err, out)
			}
		})
	}
	ranks.Wait()
}

// fitHardware leaves NCCL no more ranks than there are GPUs.
func (j *job) fitHardware(t *testing.T) {
	if j.doublesOnly {
		t.Skip("this test needs the doubles")
	}
	lib, err := driver.Open()
	if err != nil {
		t.Fatal(err)
	}
	if j.backend == cuda.NCCL {
		if _, err := nccl.Open(); err != nil {
			t.Skip(err)
		}
		gpus := len(lib.Devices())
		if len(j.hosts) > 1 && gpus == 1 {
			t.Skip("NCCL needs a GPU for each rank")
		}
		j.hosts = j.hosts[:min(len(j.hosts), gpus)]
	}
}

func (j job) runRank(t *testing.T, body func(*rank)) {
	j.hosts = os.Getenv("JOB_HOSTS")
	r := &rank{T: t, job: j, size: len(j.hosts), control: cudatest.NewControl(t)}
	r.id, _ = strconv.Atoi(os.Getenv("JOB_RANK"))
	host := j.hosts[r.id : r.id+1]
	info := detectors.ClusterInfo{
		JobID: os.Getenv("JOB_ID"), CoordinatorAddr: "127.0.0.1", Port: 61440,
		Rank: r.id, WorldSize: r.size,
		LocalRank: strings.Count(j.hosts[:r.id], host), LocalSize: strings.Count(j.hosts, host),
		NodeRank: int(host[0] - '0'), NumNodes: int(slices.Max([]byte(j.hosts))-'0') + 1,
	}
	var err error
	r.host, err = collective.Join(t.Context(), info)
	r.must(err)
	defer r.host.Close()
	r.device, err = cuda.Pick(r.id) // not the local rank: on hardware, all hosts are one
	r.must(err)
	body(r)
}

func (r *rank) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// mustSay fails the test unless err has all of the phrases.
func (r *rank) mustSay(err error, phrases ...string) {
	r.Helper()
	for _, phrase := range phrases {
		if err == nil || !strings.Contains(err.Error(), phrase) {
			r.Fatalf("got error %v; want one that says %q", err, phrase)
		}
	}
}

func (r *rank) tryJoin(opts ...cuda.Option) (*cuda.Comm, error) {
	return cuda.Join(r.Context(), r.host, r.device, append([]cuda.Option{cuda.WithBackend(r.backend)}, opts...)...)
}

func (r *rank) join(opts ...cuda.Option) *cuda.Comm {
	r.Helper()
	c, err := r.tryJoin(opts...)
	r.must(err)
	return c
}

func (r *rank) barrier() {
	r.Helper()
	r.must(r.host.Barrier(r.Context()))
}

func (r *rank) die() {
	fmt.Println(deathNote)
	_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
	select {}
}

// lendable is a number of elements from which the ring uses a buffer in place.
const lendable = 2 << 20

func alloc[T collective.Elem](r *rank, n int) cuda.Buffer[T] {
	r.Helper()
	b, err := cuda.Alloc[T](r.device, n)
	r.must(err)
	return b
}

// sumRanks checks an allreduce of the start of buf.
func (r *rank) sumRanks(c *cuda.Comm, buf cuda.Buffer[int32]) {
	r.Helper()
	values := slices.Repeat([]int32{int32(c.Rank() + 1)}, 100)
	buf = buf.Slice(0, len(values))
	r.must(cuda.CopyIn(r.Context(), c, buf, values))
	r.must(cuda.AllReduce(r.Context(), c, buf, buf, collective.Sum))
	r.must(cuda.CopyOut(r.Context(), c, values, buf))
	if want := int32(c.Size() * (c.Size() + 1) / 2); slices.Min(values) != want || slices.Max(values) != want {
		r.Fatalf("got %v; want all %d", values, want)
	}
}

// mustHold fails the test unless the doubles have nothing left but that many allocations.
func (r *rank) mustHold(allocations int64) {
	r.Helper()
	c := r.control
	got := [...]int64{c.Allocations.Load(), c.Pinned.Load(), c.Imports.Load(), c.Streams.Load(), c.Events.Load(), c.Comms.Load()}
	if want := [len(got)]int64{allocations}; got != want && !cudatest.OnHardware() {
		r.Fatalf("allocations, pinned buffers, imports, streams, events and NCCL communicators: got %v; want %v", got, want)
	}
}
