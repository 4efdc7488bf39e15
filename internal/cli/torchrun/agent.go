package torchrun

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/clusterenv/sdk/clusterenv"
	"github.com/clusterenv/sdk/internal/sys"
	"github.com/clusterenv/sdk/internal/sys/gpus"
	"github.com/clusterenv/sdk/launch"
)

const errorFileVar = "TORCHELASTIC_ERROR_FILE"

// An Agent gives one node's workers what torchrun's agent would.
type Agent struct {
	config  *Config
	workers int
	logs    *logs

	attempt    int
	errorFiles map[int]string // of the attempt, by rank
	cause      *launch.ExitError
}

// NewAgent counts the workers and makes the log directory.
func (c *Config) NewAgent(countGPUs func() (int, error)) (*Agent, error) {
	workers, err := c.countWorkers(countGPUs)
	if err != nil {
		return nil, err
	}
	logs, err := c.logs.open(c.nodes.JobID)
	if err != nil {
		return nil, fmt.Errorf("--log-dir: %w", err)
	}
	return &Agent{config: c, workers: workers, logs: logs, errorFiles: map[int]string{}}, nil
}

// Job returns the job, less its environment, streams and signals.
func (a *Agent) Job() launch.Job {
	c := a.config
	return launch.Job{
		Command: c.command, Ranks: a.workers, Grace: c.Shutdown, MaxRestarts: c.maxRestarts, BindNUMA: c.bindNUMA,
		Prepare: a.prepare, Observe: a.observe,
	}
}

func (a *Agent) observe(e launch.Event) {
	if e.Type == launch.AttemptEnded {
		a.attempt, a.cause = e.Attempt+1, e.Cause
	}
}

func (a *Agent) prepare(rank clusterenv.ClusterInfo, cmd *exec.Cmd) error {
	c, local := a.config, strconv.Itoa(rank.LocalRank)
	for i := 1; i < len(cmd.Args); i++ {
		cmd.Args[i] = substitute(cmd.Args[i], map[string]string{"local_rank": local})
	}
	prefix := "[" + c.role + local + "]:"
	if template := c.getenv("TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE"); template != "" {
		prefix = substitute(template, map[string]string{"role_name": c.role, "rank": strconv.Itoa(rank.Rank), "local_rank": local})
	}
	errorFile, err := a.logs.connect(cmd, a.attempt, rank.LocalRank, prefix)
	if err != nil {
		return err
	}
	a.errorFiles[rank.Rank], cmd.Stdin = errorFile, os.Stdin

	vars := []string{
		"ROLE_NAME=" + c.role, fmt.Sprint("ROLE_RANK=", rank.Rank), fmt.Sprint("ROLE_WORLD_SIZE=", rank.WorldSize),
		"TORCHELASTIC_RUN_ID=" + c.nodes.JobID, fmt.Sprint("TORCHELASTIC_MAX_RESTARTS=", c.maxRestarts),
		"TORCHELASTIC_SIGNALS_TO_HANDLE=" + c.signals, errorFileVar + "=" + errorFile,
		"TORCHELASTIC_USE_AGENT_STORE=False", // so rank 0 serves the store, which is new in each attempt
	}
	if _, set := c.lookupEnv("TORCH_NCCL_ASYNC_ERROR_HANDLING"); !set {
		vars = append(vars, "TORCH_NCCL_ASYNC_ERROR_HANDLING=1")
	}
	if _, set := c.lookupEnv("OMP_NUM_THREADS"); !set && a.workers > 1 {
		vars = append(vars, "OMP_NUM_THREADS=1")
	}
	if c.virtualLocal {
		device := local
		if list, set := c.lookupEnv(gpus.VisibleVar); set {
			devices := strings.Split(list, ",")
			if rank.LocalRank >= len(devices) {
				return fmt.Errorf("--virtual-local-rank: %s=%q has no entry for local rank %s", gpus.VisibleVar, list, local)
			}
			device = strings.TrimSpace(devices[rank.LocalRank])
		}
		vars = append(vars, "LOCAL_RANK=0", "JAX_LOCAL_DEVICE_IDS=0", gpus.VisibleVar+"="+device)
	}
	cmd.Env = sys.MergeEnv(cmd.Env, vars...)
	return nil
}

var placeholder = regexp.MustCompile(`\$(\$|\w+|\{\w+\})`)

// substitute is safe_substitute of Python's string.Template.
func substitute(text string, values map[string]string) string {
	return placeholder.ReplaceAllStringFunc(text, func(match string) string {
		if value, ok := values[strings.Trim(match, "${}")]; ok {
			return value
		} else if match == "$$" {
			return "$"
		}
		return match
	})
}

// Close writes the agent's own error file, if the job failed and one is named, and
// closes the logs.
func (a *Agent) Close() error {
	var err error
	if file := a.config.getenv(errorFileVar); file != "" && a.cause != nil {
		err = os.WriteFile(file, a.errorRecord(), 0o666)
	}
	return errors.Join(err, a.logs.close())
}

// errorRecord returns what the failed worker recorded, with its status. If it is on
// another node or recorded nothing, the first cause takes the same form.
func (a *Agent) errorRecord() []byte {
	var record struct {
		Message map[string]any `json:"message"`
	}
	if text, _ := os.ReadFile(a.errorFiles[a.cause.Rank]); json.Unmarshal(text, &record) != nil || record.Message == nil {
		record.Message = map[string]any{"message": a.cause.Error(), "extraInfo": map[string]string{
			"py_callstack": cmp.Or(a.cause.Stacks, a.cause.Detail), "timestamp": strconv.FormatInt(time.Now().Unix(), 10),
		}}
	}
	record.Message["errorCode"] = a.cause.Status
	if a.cause.Kind == launch.KindSignal || a.cause.Kind == launch.KindOOM && a.cause.Status > 128 {
		record.Message["errorCode"] = 128 - a.cause.Status // Python's negative number for a signal
	}
	text, _ := json.Marshal(record) // it came from JSON, or holds only text
	return text
}
