package lab_test

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/clusterenv/sdk/internal/testenv/lab"
)

func TestTwoLabsAtOnce(t *testing.T) {
	t.Setenv("LEAK", "yes")
	for _, l := range []*lab.Lab{lab.Start(t, 2), lab.Start(t, 2)} {
		cmd := l.Command(t.Context(), "node9", "sh", "-c", `echo $(hostname) $(`+l.Rsh()+` node10 hostname) $ADDED $LEAK`)
		cmd.Env = append(cmd.Env, "ADDED=added")
		if out, err := cmd.CombinedOutput(); string(out) != "node9 node10 added\n" {
			t.Errorf("got %q, %v", out, err)
		}
	}
}

func TestSlurm(t *testing.T) {
	l := lab.Start(t, 2)
	l.StartSlurm(t)
	out, err := l.Command(t.Context(), "login", "srun", "-N2", "hostname").Output()
	if got := slices.Sorted(strings.FieldsSeq(string(out))); !slices.Equal(got, []string{"node10", "node9"}) {
		t.Errorf("got %q, %v", out, err)
	}
}

func TestLabEndsWithAKilledTest(t *testing.T) {
	if os.Getenv("LAB_TEST_VICTIM") != "" {
		cmd := lab.Start(t, 1).Command(t.Context(), "node9", "sh", "-c", "echo inside; exec sleep 600")
		cmd.Stdout = os.Stdout
		fmt.Println(cmd.Run())
		return
	}
	lab.Start(t, 1) // skips where the victim would

	// A name as short as a lab's own, which the victim cannot remove.
	tmp, err := os.MkdirTemp("", "victim")
	if err != nil {
		t.Fatal(err)
	}
	defer os.RemoveAll(tmp)
	self, _ := filepath.Abs(os.Args[0])
	victim := exec.Command(self, "-test.run=^"+t.Name()+"$")
	victim.Env = append(os.Environ(), "LAB_TEST_VICTIM=1", "TMPDIR="+tmp)
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer r.Close()
	victim.Stdout = w
	if err := victim.Start(); err != nil {
		t.Fatal(err)
	}
	w.Close()
	_ = r.SetReadDeadline(time.Now().Add(2 * time.Minute))
	line, err := bufio.NewReader(r).ReadString('\n')
	_ = victim.Process.Kill()
	_ = victim.Wait()
	if line != "inside\n" {
		t.Fatalf("the victim said %q, %v", line, err)
	}
	if _, err := io.ReadAll(r); err != nil {
		t.Errorf("a process in the lab still holds the pipe: %v", err)
	}
}
