// Command probe is a rank under test. It writes what Detect said, beside the
// truth, to a file in the directory that its first argument names.
package main

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/clusterenv/sdk/clusterenv"
	"github.com/clusterenv/sdk/internal/launcher/mpi"
)

var (
	rankVar  = flag.String("rank", "", "the `variable` that holds the true rank")
	before   = flag.String("before", "", "detect while this MPI `library` is initialised")
	after    = flag.String("after", "", "initialise this MPI `library` after detecting")
	child    = flag.String("child", "", "run this `program` after detecting")
	linger   = flag.Duration("linger", 0, "every rank but 1 waits this long before it reports")
	deadline = flag.Duration("timeout", 40*time.Second, "the timeout of detection")
)

type report struct {
	Info       clusterenv.ClusterInfo
	Err        string
	Elapsed    time.Duration
	Rank, Host string // the truth; Host is the last number of its address
	MasterAddr string
}

// Open MPI 5's mpirun may never end if a rank on another host exits at once.
const leastLife = 100 * time.Millisecond

func main() {
	start := time.Now()
	flag.Parse()
	r := report{Rank: os.Getenv(*rankVar), Host: hostNumber(), MasterAddr: os.Getenv("MASTER_ADDR")}
	if err := run(&r); err != nil {
		r.Err = err.Error()
	}
	if r.Rank != "1" {
		time.Sleep(*linger)
	}
	time.Sleep(time.Until(start.Add(leastLife)))
	text, _ := json.Marshal(r)
	name := fmt.Sprintf("%s%s-%s-%s.json", flag.Arg(0), os.Getenv("SLURM_ARRAY_TASK_ID"), r.Host, rand.Text())
	if err := os.WriteFile(filepath.Clean(name), text, 0o644); err != nil {
		log.Fatal(err)
	}
}

func run(r *report) error {
	if *before != "" {
		return withMPI(*before, r, func() error { return detect(r) })
	}
	if err := detect(r); err != nil {
		return err
	}
	if *after != "" {
		return withMPI(*after, r, func() error { return nil })
	}
	if *child != "" {
		// os/exec leaves inherited descriptors, such as PMI_FD, open.
		out, err := exec.Command(*child).CombinedOutput()
		size := r.Info.WorldSize
		if err != nil || !strings.Contains(string(out), fmt.Sprintf("size=%d sum=%d ", size, size*(size-1)/2)) {
			return fmt.Errorf("the MPI program printed %q: %v", out, err)
		}
	}
	return nil
}

func detect(r *report) (err error) {
	environ, start := os.Environ(), time.Now()
	r.Info, err = clusterenv.Detect(clusterenv.WithTimeout(*deadline))
	if r.Elapsed = time.Since(start); err != nil {
		return err
	}
	if !slices.Equal(environ, os.Environ()) {
		return errors.New("the environment changed")
	}
	if r.Info.Rank == 0 { // alone, so that a second exchange would time out
		again, err := clusterenv.Detect(clusterenv.WithTimeout(time.Second))
		if again.Notes = r.Info.Notes; err != nil || !reflect.DeepEqual(again, r.Info) {
			return fmt.Errorf("a second call gave %+v, %v", again, err)
		}
	}
	return nil
}

// withMPI calls f between MPI_Init and a collective that must still work.
func withMPI(library string, r *report, f func() error) error {
	_, err := mpi.Run(context.Background(), mpi.Any, []string{library}, func(w *mpi.World) error {
		if err := f(); err != nil {
			return err
		}
		ranks, err := w.AllGather([]byte{byte(w.Rank)})
		if err == nil && (len(ranks) != r.Info.WorldSize || int(ranks[w.Size-1][0]) != w.Size-1) {
			return fmt.Errorf("MPI gathered %v in a world of %d", ranks, r.Info.WorldSize)
		}
		return err
	})
	return err
}

func hostNumber() string {
	addrs, _ := net.InterfaceAddrs()
	for _, addr := range addrs {
		if number, ok := strings.CutPrefix(addr.String(), "10.77.0."); ok {
			return strings.TrimSuffix(number, "/24")
		}
	}
	return ""
}
