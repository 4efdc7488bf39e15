package doctor

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/clusterenv/sdk/internal/testenv/lab"
)

var (
	healthyRuns = flag.Int("healthy-runs", 1, "how often TestLongLab examines each healthy cluster")
	labLimit    = flag.Duration("lab-limit", 12*time.Second, "the time limit of TestLongLab's runs in which a host is out of reach")
)

// labsAtOnce leaves the hosts of TestLongLab enough of two CPUs to answer in time.
const labsAtOnce = 4

var labHosts = []string{"node9", "node10", "node11", "node12", "node13"}

// A cluster is a lab of five hosts.
type cluster struct {
	*lab.Lab
	t      *testing.T
	binary string
}

func (c cluster) run(host string, words ...string) (stdout, stderr string, err error) {
	ctx, cancel := context.WithTimeout(c.t.Context(), 3*time.Minute)
	defer cancel()
	var out, errs bytes.Buffer
	cmd := c.Command(ctx, host, words[0], words[1:]...)
	cmd.Stdout, cmd.Stderr = &out, &errs
	err = cmd.Run()
	return out.String(), errs.String(), err
}

func (c cluster) sh(host, format string, args ...any) {
	c.t.Helper()
	if _, stderr, err := c.run(host, "sh", "-ec", fmt.Sprintf(format, args...)); err != nil {
		c.t.Fatalf("%s: %v: %s", format, err, stderr)
	}
}

// limit throttles each host's link both ways. Hosts that rates leaves out get a
// speed that even a busy machine reaches.
func (c cluster) limit(rates map[string]string) {
	lab.Tool(c.t, "tc")
	const throttle = "tc qdisc replace dev %s root tbf rate %s burst 32k latency 200ms"
	var atSwitch []string
	for _, host := range labHosts {
		rate := cmp.Or(rates[host], "40mbit")
		c.sh(host, throttle, "eth0", rate)
		atSwitch = append(atSwitch, fmt.Sprintf(throttle, host, rate))
	}
	c.sh("login", "%s", strings.Join(atSwitch, "; "))
}

// drop makes the switch drop what matches any of the rules. Traffic to and from
// login, where the launchers are, still passes.
func (c cluster) drop(rules ...string) {
	lab.Tool(c.t, "nft")
	c.sh("login", "echo 'table bridge switch { chain forward { type filter hook forward priority 0; %s drop; }; }' | nft -f -",
		strings.Join(rules, " drop; "))
}

// launch starts a rank on each host, with srun's variables or with PyTorch's,
// which name no host but rank 0's. It returns the reports, and the ranks that failed.
func (c cluster) launch(byHand bool, args ...string) (reports []Report, failed int) {
	var running sync.WaitGroup
	outputs, errs := make([]string, len(labHosts)), make([]error, len(labHosts))
	for rank, host := range labHosts {
		vars := fmt.Sprintf("SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=5 SLURM_STEP_NODELIST=node[9-13] "+
			"SLURM_STEP_TASKS_PER_NODE=1(x5) SLURM_LOCALID=0 SLURM_PROCID=%d SLURM_NODEID=%[1]d SLURMD_NODENAME=%s", rank, host)
		if byHand {
			vars = fmt.Sprintf("RANK=%d WORLD_SIZE=5 LOCAL_RANK=0 LOCAL_WORLD_SIZE=1 MASTER_ADDR=10.77.0.9 MASTER_PORT=29500", rank)
		}
		root := filepath.Join(c.Dir(), "root", host)
		if err := os.MkdirAll(root, 0o755); err != nil {
			c.t.Fatal(err)
		}
		running.Go(func() {
			words := slices.Concat([]string{"env"}, strings.Fields(vars), []string{c.binary, "doctor", "--json", "--root", root}, args)
			var stderr string
			if outputs[rank], stderr, errs[rank] = c.run(host, words...); stderr != "" && outputs[rank] == "" {
				c.t.Logf("%s: %s", host, stderr)
			}
		})
	}
	running.Wait()
	for rank, output := range outputs {
		if errs[rank] != nil {
			failed++
		}
		if output != "" {
			var r Report
			if err := json.Unmarshal([]byte(output), &r); err != nil {
				c.t.Fatalf("%v in %s", err, output)
			}
			reports = append(reports, r)
		}
	}
	return reports, failed
}

// TestLongLab plants each fault in five hosts, and wants exactly the bad ones named.
func TestLongLab(t *testing.T) {
	lab.Long(t)
	t.Parallel()
	binary := lab.Build(t, "github.com/clusterenv/sdk/cmd/clusterenv")
	type rates = map[string]string
	slow := func(r rates) func(cluster) { return func(c cluster) { c.limit(r) } }
	dropping := func(rules ...string) func(cluster) { return func(c cluster) { c.limit(nil); c.drop(rules...) } }
	cutOff := func(host string) func(cluster) { return dropping("iifname "+host, "oifname "+host) }
	cutPath := func(a, b string) func(cluster) {
		return dropping("iifname "+a+" oifname "+b, "iifname "+b+" oifname "+a)
	}
	blackHole := func(host string) func(cluster) {
		return dropping("iifname "+host+" meta length > 1000", "oifname "+host+" meta length > 1000")
	}
	secondNetwork := func(c cluster) { // on which node12 has another subnet
		c.limit(nil)
		for _, host := range labHosts {
			subnet := map[bool]int{true: 99, false: 88}[host == "node12"]
			c.sh(host, "ip link add ib0 link eth0 type macvlan mode bridge; ip addr add 10.%d.0.%s/24 dev ib0; ip link set ib0 up", subnet, host[len("node"):])
		}
	}
	short, brisk := "--time-limit="+labLimit.String(), "--peer-timeout=4s"

	var running errgroup.Group // the runs mostly wait, and t.Parallel would allow only one for each CPU
	running.SetLimit(labsAtOnce)
	start := func(name string, test func(*testing.T)) { running.Go(func() error { t.Run(name, test); return nil }) }
	start("cut off under Open MPI", func(t *testing.T) { cutOffUnderOpenMPI(t, binary) })
	for name, tc := range map[string]struct {
		plant     func(cluster)
		arg       string
		byHand    bool
		bad, text string
		reports   int  // if not 1
		alone     bool // no link is throttled, so it takes all CPUs
	}{
		"healthy":                 {plant: slow(nil)},
		"healthy at any rate":     {plant: func(cluster) {}, byHand: true, alone: true},
		"under half":              {plant: slow(rates{"node11": "12mbit"}), bad: "node11", text: "node11 is slow"},
		"slow neighbours":         {plant: slow(rates{"node9": "8mbit", "node10": "8mbit"}), bad: "node9 node10", text: "node9 is slow"},
		"barely moving":           {plant: slow(rates{"node12": "100kbit"}), arg: "--peer-timeout=2s", bad: "node12", text: "node12"}, // it waits out many timeouts
		"all slow":                {plant: slow(nil), arg: "--min-bandwidth=1Gbit/s", bad: strings.Join(labHosts, " "), text: "below --min-bandwidth"},
		"cut off":                 {plant: cutOff("node11"), arg: short, bad: "node11", text: "rank 2 did not check in"},
		"rank 0 cut off":          {plant: cutOff("node9"), arg: short, bad: "node9", text: "node9", reports: 2},
		"a cut path":              {plant: cutPath("node10", "node12"), arg: brisk, byHand: true, bad: "node10 node12", text: "is cut"},
		"a cut path to 0":         {plant: cutPath("node9", "node13"), arg: brisk, bad: "node9 node13", text: "is cut"},
		"large packets":           {plant: blackHole("node11"), arg: brisk, byHand: true, bad: "node11", text: "MTU"},
		"large packets at 0":      {plant: blackHole("node9"), arg: brisk, byHand: true, bad: "node9", text: "MTU"},
		"on the engine's network": {plant: secondNetwork, arg: brisk + " --ifname=ib0", bad: "node12", text: "is cut"},
		"on NCCL's network":       {plant: secondNetwork, arg: brisk + " --strict", bad: "node12", text: "NCCL would use ib0"},
		"a fatal Xid": {plant: func(c cluster) {
			c.limit(nil)
			c.sh("login", "mkdir -p root/node13/dev; echo '4,1,1,-;NVRM: Xid (PCI:0000:3b:00): 79, gone' >root/node13/dev/kmsg")
		}, bad: "node13", text: "Xid 79"},
	} {
		test := func(t *testing.T) {
			c := cluster{lab.Start(t, len(labHosts)), t, binary}
			tc.plant(c)
			runs, wantFailed := 1, len(labHosts)
			if tc.bad == "" {
				runs, wantFailed = *healthyRuns, 0
			}
			for range runs {
				reports, failed := c.launch(tc.byHand, strings.Fields(tc.arg)...)
				if len(reports) != max(tc.reports, 1) || failed != wantFailed {
					t.Errorf("got %d reports, and %d ranks failed", len(reports), failed)
				}
				for _, r := range reports {
					if strings.Join(r.BadHosts, " ") != tc.bad || r.OK != (tc.bad == "") || !r.OK && findingWith(&r, tc.text).Text == "" {
						t.Errorf("the bad hosts are %v; findings %+v; links %+v", r.BadHosts, r.Findings, r.Links)
					}
				}
			}
		}
		if tc.alone {
			defer t.Run(name, test)
		} else {
			start(name, test)
		}
	}
	_ = running.Wait()
}

// Open MPI's ranks learn the layout from each other, which they cannot if a host is cut off.
func cutOffUnderOpenMPI(t *testing.T, binary string) {
	c := cluster{lab.Start(t, 4), t, binary}
	c.drop("iifname node11", "oifname node11")
	out, stderr, failure := c.run("login", filepath.Join(lab.Peer(t, "ompi5"), "bin", "mpirun"), "--allow-run-as-root", "--bind-to", "none",
		"--prtemca", "plm_ssh_agent", c.Rsh(), "--prtemca", "plm_ssh_no_tree_spawn", "1", "-H", "node9,node10,node11,node12", "-n", "4",
		binary, "doctor", "--json", "--root", c.Dir(), "--time-limit", labLimit.String())
	var r Report
	if err := json.Unmarshal([]byte(out), &r); err != nil || failure == nil || fmt.Sprint(r.BadHosts) != "[node11]" {
		t.Errorf("%v, %v in %s%s", err, failure, out, stderr)
	}
}

// TestLongUnderLaunchers runs the command with two ranks on each of three hosts.
// Only node11 sets NCCL_ALGO, and then node10's link is slow.
func TestLongUnderLaunchers(t *testing.T) {
	lab.Long(t)
	c := cluster{Lab: lab.Start(t, 3), t: t}
	rank := filepath.Join(c.Dir(), "rank")
	lab.WriteScript(t, rank, fmt.Sprintf(`#!/bin/sh
if [ "$(hostname)" = node11 ]; then export NCCL_ALGO=Tree; fi
exec %s doctor --root "$HOME" "$@"
`, lab.Build(t, "github.com/clusterenv/sdk/cmd/clusterenv")))
	throttle := func(host, rate string) {
		c.sh(host, "%s qdisc replace dev eth0 root tbf rate %s burst 64kb latency 50ms", lab.Tool(t, "tc"), rate)
	}
	for _, host := range labHosts[:3] {
		throttle(host, "200mbit")
	}

	t.Run("mpirun", func(t *testing.T) {
		mpirun := filepath.Join(lab.Peer(t, "ompi5"), "bin", "mpirun")
		text, stderr, err := c.run("node9", mpirun, "--allow-run-as-root", "--bind-to", "none", "--prtemca", "plm_ssh_agent", c.Rsh(),
			"-H", "node9:2,node10:2,node11:2", "-n", "6", rank)
		if t.Log("\n" + text); err != nil || strings.ContainsAny(stderr, "\x1b\r") {
			t.Errorf("it failed (%v), or printed progress: %s", err, stderr)
		}
		checkFits(t, text, 32)
		for _, want := range []string{
			"6 ranks on 3 hosts, launcher openmpi", "proved by the launcher's key", "node10  ranks 2-3", "eth0, MTU 1500", "Allreduce  correct",
			"NCCL_ALGO differs: none on node9, node10; Tree on node11", "-x NCCL_ALGO", "The job works",
		} {
			if strings.Count(text, want) != 1 {
				t.Errorf("want %q once", want)
			}
		}
	})

	t.Run("srun", func(t *testing.T) {
		c.StartSlurm(t)
		throttle("node10", "10mbit")
		var r Report
		out, stderr, failure := c.run("login", "srun", "-N3", "-n6", "--distribution=cyclic", rank, "--json")
		if err := json.Unmarshal([]byte(out), &r); err != nil || failure == nil || r.Launcher != slurm || fmt.Sprint(r.BadHosts) != "[node10]" {
			t.Fatalf("%v, %v in %s%s", err, failure, out, stderr)
		}
		for _, link := range r.Links {
			if fromNode10 := link.From == 1; link.Slow != fromNode10 || fromNode10 && link.BytesPerSecond > 3*10e6/8 {
				t.Errorf("the link %+v is marked wrongly, or is faster than its limit", link)
			}
		}
	})
}
