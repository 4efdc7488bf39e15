package main

import (
	"slices"
	"strings"
	"testing"

	"github.com/clusterenv/sdk/internal/testenv/lab"
)

func TestAssign(t *testing.T) {
	l := lab.Start(t, 2)
	launcher, command := lab.Build(t, "."), lab.Build(t, "github.com/clusterenv/sdk/cmd/clusterenv")
	const script = `echo "$(hostname) $RANK/$WORLD_SIZE $LOCAL_RANK $MASTER_ADDR $(env | grep -c '^NCCL_IB_HCA=')"
		"$0" bench --json allreduce 4096 | grep -o '"ranks": *4' | tr -d ' '`
	cmd := l.Command(t.Context(), "login", launcher, "-ssh", l.Rsh(), "-hosts", "node10,node9", "-slots", "2", "sh", "-c", script, command)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	want := []string{"\"ranks\":4\n", "node10 0/4 0 node10 1\n", "node10 1/4 1 node10 1\n", "node9 2/4 0 node10 1\n", "node9 3/4 1 node10 1\n"}
	if got := slices.Sorted(strings.Lines(string(out))); err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q, %v; want %q\n%s", got, err, want, &stderr)
	}
}
