// Package torchrun translates torchrun's command line into a job for package launch.
// It follows PyTorch 2.10.
package torchrun

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/clusterenv/sdk/clusterenv"
	"github.com/clusterenv/sdk/detectors"
	"github.com/clusterenv/sdk/internal/launcher/address"
	"github.com/clusterenv/sdk/launch"
)

const (
	c10dPort        = "29400"
	defaultShutdown = 30 * time.Second
	// runPath runs a script as runpy does for --run-path.
	runPath = `import runpy, sys; del sys.argv[0], sys.path[0]; runpy.run_path(sys.argv[0], run_name="__main__")`
)

// A Config is what a command line asks for.
type Config struct {
	// Shutdown is the time from a signal that ends the workers to SIGKILL.
	Shutdown time.Duration
	// JoinTimeout bounds the wait for the other nodes, if it is positive.
	JoinTimeout time.Duration
	NoTune      bool

	nodes        launch.Nodes
	c10d         bool
	localAddr    string
	workers      string // a number, gpu, cpu or auto
	command      []string
	role         string
	signals      string
	maxRestarts  int
	bindNUMA     bool
	virtualLocal bool
	logs         logConfig
	lookupEnv    func(string) (string, bool)
}

// Parse reads torchrun's arguments and PET_ variables. The error names every value
// that is wrong or that cannot be honoured.
func Parse(args []string, lookupEnv func(string) (string, bool)) (*Config, error) {
	v, rest, err := scan(args, lookupEnv)
	if err != nil {
		return nil, err
	}
	if len(rest) == 0 {
		return nil, errors.New("no script to start")
	}
	c := &Config{
		lookupEnv: lookupEnv, NoTune: v.isSet("no-tune"), role: v.text("role"), signals: v.text("signals-to-handle"),
		maxRestarts: v.number("max-restarts", 0, math.MaxInt32), virtualLocal: v.isSet("virtual-local-rank"),
		bindNUMA: v.choice("numa-binding", "", "node") != "", workers: strings.TrimSpace(v.text("nproc-per-node")),
		localAddr: v.text("local-addr"), logs: readLogConfig(v),
	}
	if n, err := strconv.Atoi(c.workers); err != nil || n < 1 {
		if !slices.Contains([]string{"gpu", "cpu", "auto"}, c.workers) {
			v.reject("nproc-per-node", "not supported; want a number from 1, gpu, cpu or auto")
		}
	}
	v.choice("start-method", "spawn", "fork", "forkserver")
	v.choice("event-log-handler", "null")
	v.choice("logs-specs", "default")
	if _, ok := seconds(v.text("monitor-interval")); !ok {
		v.reject("monitor-interval", "want a positive number of seconds")
	}
	c.readShutdown(v)
	c.readRendezvous(v)
	c.readCommand(v, rest)
	return c, errors.Join(v.errs...)
}

func (c *Config) getenv(name string) string {
	text, _ := c.lookupEnv(name)
	return text
}

func seconds(text string) (time.Duration, bool) {
	d, err := time.ParseDuration(strings.TrimSpace(text) + "s")
	return d, err == nil && d > 0
}

func (c *Config) readShutdown(v *values) {
	const name, variable = "shutdown-timeout", "TORCH_ELASTIC_SHUTDOWN_TIMEOUT"
	if v.text(name) == "" {
		v.byName[name] = value{c.getenv(variable), variable}
	}
	c.Shutdown = defaultShutdown
	if text := v.text(name); text != "" {
		var ok bool
		if c.Shutdown, ok = seconds(text); !ok {
			v.reject(name, "want a positive number of seconds")
		}
	}
	for signal := range strings.SplitSeq(c.signals, ",") {
		if known := []string{"SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2"}; !slices.Contains(known, strings.TrimSpace(signal)) {
			v.reject("signals-to-handle", "%q is not supported; want some of %s", signal, strings.Join(known, ","))
		}
	}
}

func (c *Config) readRendezvous(v *values) {
	low, high, isRange := strings.Cut(v.text("nnodes"), ":")
	count, err := strconv.Atoi(strings.TrimSpace(low))
	if err != nil || count < 1 {
		v.reject("nnodes", "want a number from 1")
	} else if isRange && strings.TrimSpace(high) != strconv.Itoa(count) {
		v.reject("nnodes", "a world that changes its size is not supported; give one number, or keep nodes in reserve with clusterenv run --spares")
	}
	c.nodes = launch.Nodes{Count: count, Coordinator: strings.TrimSpace(v.text("rdzv-endpoint")), JobID: cmp.Or(v.text("rdzv-id"), randomID())}

	switch {
	case v.isSet("standalone"):
		c.c10d, c.nodes.JobID = true, randomID()
		if count > 1 {
			v.reject("nnodes", "--standalone is for one node")
		}
	case v.choice("rdzv-backend", "static", "c10d") == "c10d":
		c.c10d = true
		if _, _, err := net.SplitHostPort(c.nodes.Coordinator); err != nil {
			c.nodes.Coordinator = net.JoinHostPort(cmp.Or(strings.Trim(c.nodes.Coordinator, "[]"), "localhost"), c10dPort)
		}
	default:
		c.nodes.Rank = new(v.number("node-rank", 0, max(count, 1)-1))
		if c.nodes.Coordinator == "" {
			lowest := min(count-1, 1) // one node may leave the port to us
			c.nodes.Coordinator = net.JoinHostPort(strings.Trim(v.text("master-addr"), "[] "), strconv.Itoa(v.number("master-port", lowest, 65535)))
		} else if _, _, err := net.SplitHostPort(c.nodes.Coordinator); err != nil {
			v.reject("rdzv-endpoint", "the static backend needs HOST:PORT")
		}
	}
	for pair := range strings.SplitSeq(v.text("rdzv-conf"), ",") {
		key, text, _ := strings.Cut(pair, "=")
		c.readRendezvousOption(v, strings.TrimSpace(key), strings.ToLower(strings.TrimSpace(text)))
	}
}

func (c *Config) readRendezvousOption(v *values, key, text string) {
	switch key {
	case "join_timeout", "timeout":
		var ok bool
		if c.JoinTimeout, ok = seconds(text); !ok {
			v.reject("rdzv-conf", "%s wants a positive number of seconds", key)
		}
	case "is_host":
		if c.c10d && slices.Contains([]string{"1", "true", "t", "yes", "y"}, text) {
			c.nodes.Rank = new(0)
		}
	case "", "read_timeout", "last_call_timeout", "close_timeout", "heartbeat_timeout", "keep_alive_interval", "keep_alive_max_attempt":
		// These tune a store that is not used.
	default:
		if key != "store_type" || text != "tcp" {
			v.reject("rdzv-conf", "%s=%s is not supported; remove it", key, text)
		}
	}
}

// randomID returns a version 4 UUID.
func randomID() string {
	var b [16]byte
	_, _ = rand.Read(b[:]) // never fails
	b[6], b[8] = b[6]&0x0f|0x40, b[8]&0x3f|0x80
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
}

func (c *Config) readCommand(v *values, script []string) {
	module, noPython := v.isSet("module"), v.isSet("no-python")
	switch {
	case v.isSet("run-path"):
		c.command = []string{c.python(), "-u", "-c", runPath}
	case noPython && module:
		v.errs = append(v.errs, errors.New("--no-python and --module exclude each other"))
	case module:
		c.command = []string{c.python(), "-u", "-m"}
	case !noPython:
		c.command = []string{c.python(), "-u"}
	}
	c.command = append(c.command, script...)
}

// python returns the interpreter that torchrun itself would use, or else the one on the PATH.
func (c *Config) python() string {
	if python := c.getenv("PYTHON_EXEC"); python != "" {
		return python
	}
	candidates := []string{"python", "python3"}
	if torchrun, err := exec.LookPath("torchrun"); err == nil {
		candidates = slices.Insert(candidates, 0, filepath.Join(filepath.Dir(torchrun), "python"), filepath.Join(filepath.Dir(torchrun), "python3"))
	}
	for _, name := range candidates {
		if _, err := exec.LookPath(name); err == nil {
			return name
		}
	}
	return "python"
}

// Locate meets the other nodes, and returns this one's place. Like torchrun, it
// goes by the command line alone, whatever started it.
func (c *Config) Locate(ctx context.Context) (clusterenv.ClusterInfo, error) {
	host, port, _ := net.SplitHostPort(c.nodes.Coordinator)
	info := clusterenv.ClusterInfo{
		Launcher: "local", JobID: "torchrun-" + randomID(), WorldSize: 1, LocalSize: 1, NumNodes: 1, CoordinatorAddr: host,
	}
	if c.nodes.Count > 1 {
		var err error
		if info, err = launch.Rendezvous(ctx, c.nodes); err != nil {
			return info, err
		}
	} else if c.c10d {
		info.CoordinatorAddr = "localhost"
	} else if info.Port, _ = strconv.Atoi(port); host == "" || info.Port == 0 && port != "0" {
		return info, fmt.Errorf("the endpoint is %q; want HOST:PORT", c.nodes.Coordinator)
	}
	if c.c10d && info.Rank == 0 {
		info.CoordinatorAddr = cmp.Or(c.localAddr, info.CoordinatorAddr)
	}
	portSource := "the command line"
	if c.c10d || info.Port == 0 { // jobs may share an endpoint, so each gets a port from the range that launch keeps free
		info.Port, portSource = address.PortFor(address.Hash(info.JobID)), address.DerivedFrom+"the job's id"
	}
	info.Notes = []clusterenv.Note{{Kind: detectors.NoteSource, Subject: "port", Text: portSource}}
	return info, nil
}

// countWorkers resolves --nproc-per-node.
func (c *Config) countWorkers(countGPUs func() (int, error)) (int, error) {
	if c.workers == "gpu" || c.workers == "auto" {
		n, err := countGPUs()
		if err == nil {
			return n, nil
		} else if c.workers == "gpu" {
			return 0, fmt.Errorf("--nproc-per-node gpu: %w", err)
		}
		for _, device := range []string{"/dev/kfd", "/dev/accel"} {
			if _, err := os.Stat(device); err == nil {
				return 0, fmt.Errorf("--nproc-per-node auto counts only NVIDIA's GPUs, and this node has %s; give a number", device)
			}
		}
	}
	if n, err := strconv.Atoi(c.workers); err == nil {
		return n, nil
	}
	return runtime.NumCPU(), nil
}
