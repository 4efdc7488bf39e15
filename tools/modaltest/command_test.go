package modaltest

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/clusterenv/sdk/internal/testenv/lab"
)

// The lab's hosts by rank, which is in the order of neither names nor addresses.
var (
	numbers = []int{10, 9, 11}
	tasks   = []string{"ta-10", "ta-9", "ta-11"}
	ipv6    = []string{"fd77::10", "fd77::9", "fd77::11"}
	ipv4    = []string{"192.0.2.10", "192.0.2.9", "192.0.2.11"}
)

// containers are hosts as Modal has them: all named modal, with IPv6 only, and
// each with its own answer for i6pn.modal.local. They have no route out and no DNS.
type containers struct {
	*lab.Lab
}

func startContainers(t *testing.T) containers {
	c := containers{lab.Start(t, len(numbers))}
	for rank, n := range numbers {
		c.setHosts(t, rank, true)
		setUp := c.Command(t.Context(), fmt.Sprint("node", n), "sh", "-ec",
			`hostname modal; ip -4 addr flush dev eth0; mount -n --bind "$0" /etc/hosts`, c.file("hosts", rank))
		if out, err := setUp.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
	}
	return c
}

func (c containers) file(kind string, rank int) string {
	return filepath.Join(c.Dir(), fmt.Sprint(kind, rank))
}

func (c containers) setHosts(t *testing.T, rank int, resolves bool) {
	text := "127.0.0.1 localhost modal\n::1 localhost\n"
	if resolves {
		text += ipv6[rank] + " i6pn.modal.local\n"
	}
	if err := os.WriteFile(c.file("hosts", rank), []byte(text), 0o644); err != nil {
		t.Error(err)
	}
}

// A call is one call of a clustered function.
type call struct {
	size, started int // as the arguments say; containers that run the command
	socket        string
	env           func(rank int) []string
}

// run runs a command in the containers at once, and returns their outputs by rank.
func (c containers) run(t *testing.T, call call, command ...string) ([]string, error) {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	outputs, errs := make([]string, call.started), make([]error, call.started)
	var wg sync.WaitGroup
	for rank := range call.started {
		if err := os.WriteFile(c.file("args", rank), arguments(t, tasks[rank], call.size), 0o644); err != nil {
			t.Fatal(err)
		}
		cmd := c.Command(ctx, fmt.Sprint("node", numbers[rank]), command[0], command[1:]...)
		cmd.Env = append(cmd.Env, "MODAL_IS_REMOTE=1", "MODAL_CLOUD_PROVIDER=CLOUD_PROVIDER_OCI", "MODAL_TASK_ID="+tasks[rank],
			"MODAL_CONTAINER_ARGUMENTS_PATH="+c.file("args", rank), "MODAL_SERVER_URL=unix:"+call.socket)
		if call.env != nil {
			cmd.Env = append(cmd.Env, call.env(rank)...)
		}
		wg.Go(func() {
			var stderr bytes.Buffer
			cmd.Stderr = &stderr
			out, err := cmd.Output()
			if outputs[rank] = string(out); err != nil {
				errs[rank] = fmt.Errorf("rank %d: %w: %s%s", rank, err, out, &stderr)
			}
		})
	}
	wg.Wait()
	return outputs, errors.Join(errs...)
}

// serve starts s and returns a call of all containers that uses it.
func serve(t *testing.T, s *server) call {
	s.tasks, s.ipv4 = tasks, ipv4
	return call{size: len(tasks), started: len(tasks), socket: s.start(t, "unix", socketPath(t)).String()}
}

func handDown(rank int) []string {
	text, _ := json.Marshal(map[string]any{"cluster_id": "cu-test", "rank": rank, "container_ips": ipv6, "container_ipv4_ips": ipv4})
	return []string{"CLUSTERENV_MODAL_CLUSTER=" + string(text)}
}

type detection struct {
	Launcher    string
	JobID       string `json:"job_id"`
	Rank        int
	WorldSize   int        `json:"world_size"`
	LocalRank   int        `json:"local_rank"`
	LocalSize   int        `json:"local_size"`
	NodeRank    int        `json:"node_rank"`
	NumNodes    int        `json:"num_nodes"`
	Coordinator string     `json:"coordinator_addr"`
	NodeAddrs   [][]string `json:"node_addrs"`
}

func decode(t *testing.T, line string) (d detection) {
	t.Helper()
	if err := json.Unmarshal([]byte(line), &d); err != nil {
		t.Fatalf("%q: %v", line, err)
	}
	return d
}

func checkDetections(t *testing.T, outputs []string, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
	for rank, out := range outputs {
		want := detection{"modal", "cu-test", rank, 3, 0, 1, rank, 3, ipv6[0], [][]string{{ipv6[0], ipv4[0]}, {ipv6[1], ipv4[1]}, {ipv6[2], ipv4[2]}}}
		if got := decode(t, out); !reflect.DeepEqual(got, want) {
			t.Errorf("got  %+v\nwant %+v", got, want)
		}
	}
}

func checkError(t *testing.T, err error, parts ...string) {
	t.Helper()
	if err == nil || slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(err.Error(), part) }) {
		t.Errorf("got %v, want an error with %q", err, parts)
	}
}

// build builds a command of the SDK in its own module, which has its dependencies.
func build(t *testing.T, pkg string) string {
	t.Chdir("../..")
	defer t.Chdir("tools/modaltest")
	return lab.Build(t, pkg)
}

func TestCommand(t *testing.T) {
	c := startContainers(t)
	bin := build(t, "./cmd/clusterenv")
	detect := []string{bin, "detect", "--json"}
	brief := func(int) []string { return []string{"CLUSTERENV_TIMEOUT=1s"} }

	t.Run("hello", func(t *testing.T) {
		outputs, err := c.run(t, serve(t, &server{}), detect...)
		checkDetections(t, outputs, err)
	})
	t.Run("the name comes late", func(t *testing.T) {
		s := &server{}
		c.setHosts(t, 2, false)
		go func() {
			for len(s.headers()) < 2 && t.Context().Err() == nil {
				time.Sleep(50 * time.Millisecond)
			}
			time.Sleep(500 * time.Millisecond)
			c.setHosts(t, 2, true)
		}()
		outputs, err := c.run(t, serve(t, s), detect...)
		checkDetections(t, outputs, err)
	})
	t.Run("the name never comes", func(t *testing.T) {
		c.setHosts(t, 0, false)
		defer c.setHosts(t, 0, true)
		call := serve(t, &server{})
		call.started, call.env = 1, brief
		_, err := c.run(t, call, detect...)
		checkError(t, err, "i6pn.modal.local", "deadline")
	})
	t.Run("a container never calls", func(t *testing.T) {
		call := serve(t, &server{})
		call.started, call.env = 2, brief
		_, err := c.run(t, call, detect...)
		checkError(t, err, "rank 0", "rank 1", "no answer", "every container must ask")
	})
	t.Run("the sizes differ", func(t *testing.T) {
		call := serve(t, &server{})
		call.size = 4
		_, err := c.run(t, call, detect...)
		checkError(t, err, "lists 3 containers", "MODAL_CONTAINER_ARGUMENTS_PATH says 4")
	})
	t.Run("size 1 sends nothing", func(t *testing.T) {
		s := &server{}
		call := serve(t, s)
		call.size, call.started = 1, 1
		outputs, err := c.run(t, call, detect...)
		if err != nil || decode(t, outputs[0]).WorldSize != 1 || len(s.headers()) != 0 {
			t.Errorf("got %q, %v, after %d calls", outputs, err, len(s.headers()))
		}
	})
	t.Run("a second hello is refused", func(t *testing.T) {
		s := &server{onlyOnce: true}
		call := serve(t, s)
		outputs, err := c.run(t, call, detect...)
		checkDetections(t, outputs, err)
		_, err = c.run(t, call, detect...)
		checkError(t, err, "FAILED_PRECONDITION", "CLUSTERENV_MODAL_CLUSTER")

		call.env = handDown
		outputs, err = c.run(t, call, detect...)
		checkDetections(t, outputs, err)
		if n := len(s.headers()); n != 2*len(tasks) {
			t.Errorf("%d calls, want %d", n, 2*len(tasks))
		}
	})
	t.Run("a process says hello once", func(t *testing.T) {
		outputs, err := c.run(t, serve(t, &server{onlyOnce: true}), lab.Build(t, "./testdata/twice"))
		if want := []string{"0 0\n", "1 1\n", "2 2\n"}; err != nil || !slices.Equal(outputs, want) {
			t.Errorf("got %q, %v", outputs, err)
		}
	})
	t.Run("exec passes the answer on", func(t *testing.T) {
		outputs, err := c.run(t, serve(t, &server{onlyOnce: true}), append([]string{bin, "exec", "--"}, detect...)...)
		if err != nil {
			t.Fatal(err)
		}
		for rank, out := range outputs {
			if d := decode(t, out); d.Launcher != "modal" || d.Rank != rank || d.JobID != "cu-test" {
				t.Errorf("rank %d: got %+v", rank, d)
			}
		}
	})
	t.Run("run makes one world", func(t *testing.T) {
		outputs, err := c.run(t, serve(t, &server{onlyOnce: true}), append([]string{bin, "run", "-n", "2", "--"}, detect...)...)
		if err != nil {
			t.Fatal(err)
		}
		var ranks []int
		for node, out := range outputs {
			for line := range strings.Lines(out) {
				d := decode(t, line)
				if ranks = append(ranks, d.Rank); d.Rank != 2*node+d.LocalRank || d.WorldSize != 6 || d.NodeRank != node || d.Coordinator != ipv6[0] {
					t.Errorf("node %d: got %+v", node, d)
				}
			}
		}
		if slices.Sort(ranks); !slices.Equal(ranks, []int{0, 1, 2, 3, 4, 5}) {
			t.Errorf("got ranks %v", ranks)
		}
	})
	t.Run("bench joins after a hello", func(t *testing.T) {
		outputs, err := c.run(t, serve(t, &server{onlyOnce: true}), bin, "bench", "--json", "allreduce", "4096")
		var line struct{ Ranks, Bytes int }
		if err != nil || json.Unmarshal([]byte(outputs[0]), &line) != nil || line.Ranks != 3 || line.Bytes != 4096 {
			t.Errorf("got %q, %v", outputs, err)
		}
	})
	t.Run("doctor joins after a hand-down", func(t *testing.T) {
		call := serve(t, &server{})
		call.env = handDown
		outputs, err := c.run(t, call, bin, "run", "-n", "2", "--", bin, "doctor", "--json")
		var report struct {
			Hosts []struct {
				Name      string
				Ranks     []int
				Interface struct{ Address string }
			}
			Allreduce []struct{ Wrong int }
		}
		if err != nil || json.Unmarshal([]byte(outputs[0]), &report) != nil {
			t.Fatalf("got %q, %v", outputs, err)
		}
		const want = "[{modal [0 1] {fd77::10}} {modal [2 3] {fd77::9}} {modal [4 5] {fd77::11}}]"
		if got := fmt.Sprint(report.Hosts); got != want {
			t.Errorf("got hosts %s, want %s", got, want)
		}
		if len(report.Allreduce) == 0 || slices.ContainsFunc(report.Allreduce, func(a struct{ Wrong int }) bool { return a.Wrong > 0 }) {
			t.Errorf("got allreduce %+v", report.Allreduce)
		}
	})
}
