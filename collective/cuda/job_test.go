package cuda_test

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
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

// A job runs a test's body on each of several ranks, in child processes.
type job struct {
	hosts   string       // a digit for each rank: the host that it pretends to be on
	backend cuda.Backend // for rank.join
	// gpus is how many GPUs the ranks share. By default each has its own, if the machine has enough.
	gpus int
	// goroutines puts all ranks in one process.
	goroutines bool
	// env returns more variables for a rank's doubles.
	env func(rank int) []string
	// doublesOnly is for tests that steer or inspect the doubles.
	doublesOnly bool
	// violation is what the doubles must complain of.
	violation string
}

func (j job) String() string {
	name := fmt.Sprintf("%s on hosts %s", j.backend, j.hosts)
	if j.gpus > 0 {
		name += fmt.Sprintf(" sharing %d", j.gpus)
	}
	if j.goroutines {
		name += " in one process"
	}
	return name
}

func each(t *testing.T, jobs []job, body func(*rank)) {
	for _, j := range jobs {
		t.Run(j.String(), func(t *testing.T) { j.run(t, body) })
	}
}

// A rank is one member of a job.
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
		j.runChild(t, body)
		return
	}
	shared := []string{"JOB_ID=" + rand.Text()}
	apart := false
	if cudatest.OnHardware() {
		apart = j.fitHardware(t)
	} else {
		shared = append(append(shared, cudatest.Env(t)...), "DOUBLE_DEVICES=8")
	}
	t.Parallel() // most of the time goes in waiting, or in starting CUDA
	var (
		processes  sync.WaitGroup
		complaints = &complaints{T: t, expected: j.violation}
	)
	for id, host := range j.hosts {
		env := slices.Concat(shared, []string{fmt.Sprint("JOB_RANK=", id)})
		if !cudatest.OnHardware() {
			env = append(env, "DOUBLE_HOST="+string(host))
		}
		if apart {
			env = append(env, fmt.Sprint("NCCL_HOSTID=rank", id), "NCCL_SOCKET_IFNAME=lo", "NCCL_NET=Socket", "NCCL_RAS_ENABLE=0")
		}
		if j.env != nil {
			env = append(env, j.env(id)...)
		}
		processes.Go(func() {
			if out, err := cudatest.Child(complaints, env...); err != nil && !strings.Contains(out, deathNote) {
				t.Errorf("rank %d: %v\n%s", id, err, out)
			}
		})
		if j.goroutines {
			break
		}
	}
	processes.Wait()
	if j.violation != "" && !complaints.seen.Load() {
		t.Errorf("the doubles did not report %q", j.violation)
	}
}

// complaints fails a test for any misuse of the doubles but the expected one.
type complaints struct {
	*testing.T
	expected string
	seen     atomic.Bool
}

func (c *complaints) Errorf(format string, args ...any) {
	if c.expected != "" && strings.Contains(fmt.Sprintf(format, args...), c.expected) {
		c.seen.Store(true)
	} else {
		c.T.Errorf(format, args...)
	}
}

// fitHardware skips a job that the machine cannot run. It reports whether NCCL must take
// the ranks to be on different hosts, which is how it lets them share a GPU.
func (j job) fitHardware(t *testing.T) bool {
	if j.doublesOnly {
		t.Skip("this test needs the doubles")
	}
	lib, err := driver.Open()
	if err != nil {
		t.Fatal(err)
	}
	if j.backend != cuda.NCCL {
		return false
	}
	if _, err := nccl.Open(); err != nil {
		t.Skip(err)
	}
	tooFew := len(lib.Devices()) < len(j.hosts)
	if tooFew && j.goroutines {
		t.Skip("NCCL needs a GPU for each rank of a process")
	}
	return tooFew
}

func (j job) runChild(t *testing.T, body func(*rank)) {
	control := cudatest.NewControl(t)
	if !j.goroutines {
		id, _ := strconv.Atoi(os.Getenv("JOB_RANK"))
		j.runRank(t, id, control, body)
		return
	}
	var ranks sync.WaitGroup
	for id := range len(j.hosts) {
		ranks.Go(func() { t.Run(fmt.Sprint("rank ", id), func(t *testing.T) { j.runRank(t, id, control, body) }) })
	}
	ranks.Wait()
}

func (j job) runRank(t *testing.T, id int, control *cudatest.Control, body func(*rank)) {
	r := &rank{T: t, job: j, id: id, size: len(j.hosts), control: control}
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
	r.device, err = cuda.Pick(r.id % cmp.Or(j.gpus, r.size)) // not the local rank: on hardware, all hosts are one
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

// complete returns the error of a call, or else that of waiting for it.
func (r *rank) complete(c *cuda.Comm, err error) error {
	if err != nil {
		return err
	}
	return c.Wait(r.Context())
}

// mustRunAs fails the test unless Backend gives a reason with all of the phrases. On
// hardware, the way in which processes meet depends on how many GPUs there are.
func (r *rank) mustRunAs(c *cuda.Comm, phrases ...string) {
	r.Helper()
	if _, reason := c.Backend(); r.goroutines || !cudatest.OnHardware() {
		r.mustSay(errors.New(reason), phrases...)
	}
}

// gpu returns the driver's context, for what a framework would do with it.
func (r *rank) gpu() driver.Context {
	r.Helper()
	lib, err := driver.Open()
	r.must(err)
	gpu, err := lib.Retain(r.device.Ordinal())
	r.must(err)
	return gpu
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

// large is a number of elements that takes a block of the driver's memory to itself.
const large = 2 << 20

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

// mustHold fails the test unless the doubles have nothing left but that many blocks of memory.
func (r *rank) mustHold(allocations int64) {
	r.Helper()
	if r.goroutines { // the ranks have one count
		r.barrier()
	}
	c := r.control
	got := [...]int64{c.Allocations.Load(), c.Pinned.Load(), c.Imports.Load(), c.Streams.Load(), c.Events.Load(), c.Comms.Load()}
	if want := [len(got)]int64{allocations}; got != want && !cudatest.OnHardware() {
		r.Fatalf("allocations, pinned buffers, imports, streams, events and NCCL communicators: got %v; want %v", got, want)
	}
}
