package command_test

import (
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/clusterenv/sdk/internal/testenv/lab"
)

// TestNodeCommands covers tune, gpu, mount and hostfile.
func TestNodeCommands(t *testing.T) {
	driver := t.TempDir()
	compile := exec.Command(lab.Tool(t, "cc"), "-shared", "-fPIC", "-o", driver+"/libnvidia-ml.so.1", "testdata/nvml.c")
	if out, err := compile.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	p5, err := filepath.Abs("../../nccltune/testdata/p5")
	if err != nil {
		t.Fatal(err)
	}
	s := shell{lab.Build(t, commandPath, "CGO_ENABLED=1")}
	for _, tt := range []struct {
		script string
		want   outcome
	}{
		{`clusterenv tune --root . | tail -1`, prints("Nothing needs setting.")},
		{`clusterenv tune --root $P5 --json | grep -o '"provider": "aws"\|"name": "NCCL.*"'`, prints(`"name": "NCCL_NET_PLUGIN"`, `"provider": "aws"`)},
		{`clusterenv tune --root $P5 | grep ^network`, prints("network   Libfabric on rdmap79s0, with /opt/amazon/ofi-nccl/lib/libnccl-net-ofi.so")},
		{`echo 'settings: {LD_LIBRARY_PATH: /mine}' >p.yaml; clusterenv tune --root . --config p.yaml | grep -c 'only in a new process'`, prints("1")},
		{`echo 'settings: {HF_TOKEN: hushhush, CI: ghp_hushhushhushhushhushhush, NCCL_BUFFSIZE: 4096}' >p.yaml
			for json in false true; do clusterenv tune --root . --config p.yaml --json=$json 2>&1; done | grep -o 'hush\|4096'`, prints("4096", "4096")},
		{`clusterenv tune --root $P5 --opt-in aws-ofi-tuner | grep BUFF`, prints("  NCCL_BUFFSIZE=8388608")},
		{`NCCL_NET_PLUGIN=x clusterenv tune --root $P5 | grep -A2 Passed | tail -1`, prints(`      the environment sets it to "x"`)},
		{`NCCL_BUFFSIZE=8M clusterenv tune --root . >/dev/null`, outcome{stderr: "warning: NCCL reads NCCL_BUFFSIZE=8M"}},
		{`ulimit -l 64; clusterenv tune --root $P5 >/dev/null`, outcome{stderr: "locked-memory limit is 64 KiB"}},
		{`clusterenv tune --root $P5 --mounts apptainer`, prints("--bind=/dev/infiniband:/dev/infiniband")},
		{`clusterenv tune --root $P5 --mounts podman`, fails(2, "docker, pyxis, apptainer")},
		{`clusterenv tune --root absent`, fails(1, "absent is not a directory")},
		{`echo 'setings:' >p.yaml; clusterenv tune --config p.yaml`, fails(1, `p.yaml: line 1: unknown key "setings"`)},
		{`RANK=1 WORLD_SIZE=2 MASTER_ADDR=127.0.0.1 MASTER_PORT=1 clusterenv tune --root . | head -1`, prints("provider  generic")},
		{`RANK=4 WORLD_SIZE=4 clusterenv tune --root . | head -1`, prints("provider  generic")},

		{`CUDA_VISIBLE_DEVICES=GPU-101 clusterenv gpu | tr -s ' '`,
			prints("0 - Tesla P100 16384 MiB GPU-100", "1 0 Tesla P100 16384 MiB GPU-101", "INDEX CUDA NAME MEMORY BUS UUID")},
		{`clusterenv run -n 3 --tag clusterenv gpu pick`, prints("[0] 0", "[1] 1", "[2] 0")},
		{`CUDA_VISIBLE_DEVICES=1 clusterenv gpu pick --json | grep -o 'GPU-101.*"ordinal":0' | wc -l`, prints("1")},
		{`clusterenv run -n gpu printenv RANK`, prints("0", "1")},
		{`clusterenv gpu boost --dry-run | grep -c 'dry run'`, prints("4")},
		{`clusterenv gpu boost`, fails(1, "Insufficient Permissions; run as root")},
		{`NVML_ROOT=1 CUDA_VISIBLE_DEVICES=1 clusterenv gpu boost | grep done`,
			prints("GPU 1: set application clocks to 715,1328 MHz (done)", "GPU 1: turn on persistence mode (done)")},
		{`NVML_ROOT=1 CUDA_VISIBLE_DEVICES=1 clusterenv gpu reset | grep done`, prints("GPU 1: turn off persistence mode (done)")},

		{`clusterenv mount s3://b "/it's here" --read-only --dry-run -- --region=r`, prints(`mount-s3 --read-only --region=r b '/it'\''s here'`)},
		{`clusterenv mount b /d --dry-run`, fails(2, "want gs://")},
		{`clusterenv mount gs://b --dry-run -- /d`, fails(2, "2 arg")},

		{`clusterenv run -n 3 clusterenv hostfile --label a --format openmpi | grep -o slots.*`, prints("slots=3")},
		{`clusterenv hostfile --label a --format pbs`, fails(2, "slurm, openmpi")},
		{`clusterenv hostfile --label a --slots 0`, fails(2, "--slots 0")},
		{`clusterenv hostfile --root . --label-env RACK`, fails(1, "RACK is not set")},
	} {
		t.Run(tt.script, func(t *testing.T) {
			cmd := s.command(t, tt.script)
			cmd.Env = append(cmd.Env, "P5="+p5, "LD_LIBRARY_PATH="+driver)
			tt.want.check(t, cmd)
		})
	}
}
