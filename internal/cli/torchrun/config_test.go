package torchrun

import (
	"fmt"
	"strings"
	"testing"

	"github.com/clusterenv/sdk/internal/sys"
)

func parse(line string) (*Config, error) {
	variables, args, _ := strings.Cut(line, "torchrun")
	env := append(strings.Fields(variables), "PYTHON_EXEC=py")
	return Parse(strings.Fields(args), func(name string) (string, bool) { return sys.LookupEnv(env, name) })
}

func TestParse(t *testing.T) {
	for line, want := range map[string]string{
		"torchrun a.py --nnodes 2":                                           "1 127.0.0.1:29500 1 [py -u a.py --nnodes 2]",
		"torchrun --nproc=4 --nnode 2:2 --master_addr [::1] -m pkg":          "2 [::1]:29500 4 [py -u -m pkg]",
		"PET_NPROC_PER_NODE=8 PET_NNODES=3 torchrun --nnodes 2 -- a.py":      "2 127.0.0.1:29500 8 [py -u a.py]",
		"PET_NO_PYTHON=1 torchrun --rdzv_backend c10d --rdzv-endpoint h ./a": "1 h:29400 1 [./a]",
		"torchrun -r3 -t=0:1,1:2 --rdzv-endpoint h:5 --master-addr x a.py":   "1 h:5 1 [py -u a.py]",
	} {
		c, err := parse(line)
		if err != nil {
			t.Errorf("%s: %v", line, err)
		} else if got := fmt.Sprint(c.nodes.Count, " ", c.nodes.Coordinator, " ", c.workers, " ", c.command); got != want {
			t.Errorf("%s: got %s, want %s", line, got, want)
		}
	}
}

func TestWhatCannotBeHonouredIsRefusedByName(t *testing.T) {
	for line, want := range map[string]string{
		"torchrun --nnodes 1:4 a.py":                `--nnodes="1:4"`,
		"PET_RDZV_BACKEND=etcd torchrun a.py":       `PET_RDZV_BACKEND="etcd"`,
		"PET_STANDALONE=true torchrun a.py":         `PET_STANDALONE="true"`,
		"torchrun --nproc-per-node xpu a.py":        `--nproc-per-node="xpu"`,
		"torchrun --numa-binding exclusive a.py":    `--numa-binding="exclusive"`,
		"torchrun --logs-specs mine a.py":           `--logs-specs="mine"`,
		"torchrun --event-log-handler console a.py": `--event-log-handler="console"`,
		"torchrun --rdzv-conf store_type=file a.py": "store_type=file",
		"torchrun --signals-to-handle SIGALRM a.py": "SIGALRM",
		"torchrun --nnodes 2 --node-rank 2 a.py":    `--node-rank="2"`,
		"torchrun --nnodes 2 --standalone a.py":     "--standalone",
		"torchrun --tee 4 a.py":                     `--tee="4"`,
		"torchrun -m --no-python a":                 "--no-python",
		"torchrun --master h a.py":                  "--master-addr or --master-port",
		"torchrun --use-env a.py":                   "--use-env",
		"torchrun --role":                           "--role needs a value",
		"torchrun --standalone":                     "no script",
	} {
		if _, err := parse(line); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want an error with %s", line, err, want)
		}
	}
}
