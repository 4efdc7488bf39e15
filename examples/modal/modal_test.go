package modal_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"reflect"
	"testing"

	"github.com/clusterenv/sdk/internal/testenv/lab"
)

// driver calls the function as the second of two containers. The modal package
// is not installed, so a mock with its documented methods stands in.
const driver = `
import sys
from unittest import mock

modal = sys.modules["modal"] = mock.Mock()
modal.clustered.return_value = modal.App().function.return_value = lambda function: function
cluster = modal.Cluster.from_context.return_value = mock.Mock(["container_rank", "container_ips"])
cluster.object_id = "cu-1"
cluster.container_rank = lambda: 1
cluster.container_ips = lambda family="ipv6": {"ipv6": ["fd00::a", "fd00::b"], "ipv4": ["192.0.2.1", "192.0.2.2"]}[family]

import app
app.launch(sys.argv[1:])
`

func TestHandDown(t *testing.T) {
	python := lab.Tool(t, "python3")
	clusterenv := lab.Build(t, "github.com/clusterenv/sdk/cmd/clusterenv")
	cmd := exec.CommandContext(t.Context(), python, "-B", "-c", driver, clusterenv, "detect", "--offline", "--json")
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + os.Getenv("HOME"), "MODAL_TASK_ID=ta-2", "MODAL_IS_REMOTE=1"}
	cmd.Stderr = t.Output()
	out, err := cmd.Output()
	if err != nil {
		t.Fatal(err)
	}
	var got map[string]any
	if err := json.Unmarshal(out, &got); err != nil {
		t.Fatalf("%s: %v", out, err)
	}
	for key, want := range map[string]any{
		"launcher": "modal", "job_id": "cu-1", "rank": 1.0, "world_size": 2.0, "node_rank": 1.0, "coordinator_addr": "fd00::a",
		"node_addrs": []any{[]any{"fd00::a", "192.0.2.1"}, []any{"fd00::b", "192.0.2.2"}},
	} {
		if !reflect.DeepEqual(got[key], want) {
			t.Errorf("%s is %v, want %v", key, got[key], want)
		}
	}
}
