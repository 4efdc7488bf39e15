package secret

import (
	"encoding/base64"
	"math/rand/v2"
	"strings"
	"testing"
)

func TestSecretsAreHidden(t *testing.T) {
	hush := strings.Repeat("hush", 9)
	r := NewRedactor([]string{"HF_TOKEN=hushed", `DB_PASSWORD=hush"quoted`})
	for _, entry := range []string{
		"CLUSTERENV_SECRET=hush", "CLUSTERENV_JOB_KEY=hush", "OMPI_MCA_orte_precondition_transports=hush",
		"GITHUB_PAT=hush", "WANDB_API_KEY=hush", "MYSQL_PWD=hush", "SLURM_JWT=hush", "NCCL_PLUGIN_AUTH=hush",
		"X=ghp_" + hush, "X=hf_" + hush, "X=/upload/hf_" + hush + "/x", "X=sk-" + hush, "X=glpat-" + hush,
		"X=AKIAHUSHHUSHHUSHHUSH", "X=eyJhushhush.hushhush.hush", "X=Authorization: Bearer " + hush,
		"X=-----BEGIN RSA PRIVATE KEY-----\nhush\n-----END RSA PRIVATE KEY-----",
		"X=https://me:hush@hush@collector", "X=https://blob/x?sv=1&sig=hush", "X=u=https://s3/x?X-Amz-Signature=hush",
		"X=-v --token=hush", `X={"password": "hush"}`, "X=Name=a;AccountKey=hush;",
		"X=it is hushed", `X=bad value "hush\"quoted"`, "X=at hushQ7zK2mPx9LtB4vNc8RwY1dGs",
	} {
		name, value, _ := strings.Cut(entry, "=")
		if got := r.Value(name, value); strings.Contains(strings.ToLower(got), "hush") || !strings.Contains(got, Hidden) {
			t.Errorf("%s is shown as %q", entry, got)
		}
		if got := r.Text("ignored " + entry); strings.Contains(strings.ToLower(got), "hush") {
			t.Errorf("in a message, %s is shown as %q", entry, got)
		}
	}
}

func TestRandomKeysAreHidden(t *testing.T) {
	r := NewRedactor(nil)
	for _, key := range []string{strings.Repeat("0a", 20), "123e4567-e89b-12d3-a456-426614174000", "0123456789abcdef-0123456789abcdef"} {
		if got := r.Value("X", key); got != Hidden {
			t.Errorf("%s is shown as %q", key, got)
		}
	}
	random, key, shown := rand.NewChaCha8([32]byte{}), make([]byte, 32), 0
	for range 1000 {
		_, _ = random.Read(key)
		if r.Value("X", base64.StdEncoding.EncodeToString(key)) != Hidden {
			shown++
		}
	}
	if shown > 2 {
		t.Errorf("%d of 1000 random keys are shown", shown)
	}
}

func TestOrdinaryValuesAreShown(t *testing.T) {
	r := NewRedactor([]string{"PWD=/home/me", "USE_AUTH=1", "TOKENIZERS_PARALLELISM=0x8001"})
	for _, entry := range []string{
		"NCCL_IB_PKEY=0x8001", "NCCL_BUFFSIZE=16777216", "NCCL_IB_HCA==mlx5_0,mlx5_1:1", "PATH=/home/me/bin", "HF_TOKEN=",
		"NCCL_NET=AWS Libfabric", "NCCL_ALGO=allreduce:CollnetDirect,NVLSTree", "X=ncclDevKernelAllReduceSumFloatRing",
		"NCCL_TOPO_FILE=/nix/store/0a1b2c3d4e5f60718293a4b5c6d7e8f9-topo/A100/ndv4.xml",
		"LD_LIBRARY_PATH=/opt/NVIDIA/HPCX/v2/Linux/x86/lib64", "X=NCCL_GPUDIRECTTCPX_PROGRAM_FLOW_STEERING_WAIT_MICROS",
		"X=Standard_ND96isr_H100_v5", "X=task-0123456789abcdefghijklmn", "X=https://docs.example.com/a?b=c",
		"X=set CLUSTERENV_SECRET on every rank",
	} {
		name, value, _ := strings.Cut(entry, "=")
		if got := r.Value(name, value); got != value {
			t.Errorf("%s is shown as %q", entry, got)
		}
	}
}
