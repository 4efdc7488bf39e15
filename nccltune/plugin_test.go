package nccltune

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/clusterenv/sdk/detectors"
	"github.com/clusterenv/sdk/internal/testenv/lab"
)

// appliedValue returns the value that plan gives a variable, or "".
func appliedValue(plan Plan, name string) string {
	if i := slices.IndexFunc(plan.Settings, func(s Setting) bool { return s.Applied && s.Name == name }); i >= 0 {
		return plan.Settings[i].Value
	}
	return ""
}

// NCCL does not start if NCCL_NET names a network that it has not loaded.
func TestNetworkIsForcedOnlyWithItsPlugin(t *testing.T) {
	const plugin = "usr/local/gib/lib64/libnccl-net.so"
	other := files{"hpcx/libnccl-net.so": "", "usr/lib/libnccl-net-spcx.so": ""}
	for _, c := range []struct {
		name     string
		files    files
		env      string
		forced   bool
		warnings []string
	}{
		{"by default", ultraMachine, "", true, nil},
		{"named by the user", ultraMachine, "NCCL_NET_PLUGIN=/" + plugin, true, nil},
		{"a copy on the user's path", join(ultraMachine, files{plugin: "gIB", "gke/libnccl-net.so": "gIB"}), "LD_LIBRARY_PATH=/gke", true, nil},
		{"another NCCL first", join(ultraMachine, files{"my/libnccl.so.2": "", "usr/local/gib/lib64/libnccl.so.2": ""}), "LD_LIBRARY_PATH=/my",
			true, []string{"/my/libnccl.so.2 comes before"}},
		{"another plugin named", join(ultraMachine, other), "NCCL_NET_PLUGIN=spcx", false, []string{"NCCL will not load /" + plugin}},
		{"an absent plugin named", ultraMachine, "NCCL_NET_PLUGIN=spcx", false, []string{"NCCL will not load /" + plugin}},
		{"another plugin first", join(ultraMachine, other), "LD_LIBRARY_PATH=/hpcx", false, []string{"will load /hpcx/libnccl-net.so, not"}},
		{"by a script", join(ultraMachine, other, files{gibScript: "export NCCL_NET=gIB"}), "LD_LIBRARY_PATH=/hpcx", false, []string{"will load"}},
		{"turned off", ultraMachine, "NCCL_NET_PLUGIN=none", false, nil},
		{"no plugin in its directory", join(without(ultraMachine, plugin), files{"usr/local/gib/lib64/": ""}), "", false, []string{"has no libnccl-net.so"}},
		{"no device file", without(ultraMachine, "dev/infiniband/uverbs0"), "", false, []string{"no /dev/infiniband/uverbs*"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			plan := planAt(t, c.files.write(t), c.env, patient)
			if forced := appliedValue(plan, netVar) == "gIB"; forced != c.forced || plan.Network.Name == "" {
				t.Errorf("NCCL_NET is %q and the network is %v", verdicts(plan, netVar), plan.Network)
			}
			wantWarnings(t, plan, c.warnings...)
		})
	}
}

func TestOneNodeGetsNoPlugin(t *testing.T) {
	script := files{tcpxoScriptPath: "export NCCL_PROTO=Simple"}
	for name, f := range map[string]files{
		"EFA": join(efaCard, ofiCurrent), "TCPX": highMachine, "TCPXO": join(megaMachine, script), "gIB": ultraMachine, "Slingshot": slingshot,
	} {
		t.Run(name, func(t *testing.T) {
			root := f.write(t)
			for _, plan := range []Plan{planFor(t, singleNode, root, ""), planFor(t, noLauncher, root, "SLURM_JOB_NUM_NODES=1")} {
				wantApplied(t, plan, "")
				wantWarnings(t, plan)
			}
		})
	}

	root := megaMachine.write(t)
	wantApplied(t, planFor(t, singleNode, root, "LD_LIBRARY_PATH=/var/lib/tcpxo/lib64"), "NCCL_NET_PLUGIN=none")
	for _, c := range []struct {
		info detectors.ClusterInfo
		env  string
	}{
		{noLauncher, ""},
		{detectors.ClusterInfo{Launcher: "slurm", NumNodes: 1, WorldSize: 1}, "SLURM_JOB_NUM_NODES=4"},
		{detectors.ClusterInfo{NumNodes: detectors.Unknown, WorldSize: 16}, ""},
		{singleNode, "NCCL_NET=FasTrak"},
	} {
		if plan := planFor(t, c.info, root, c.env); plan.Network.Name != "FasTrak" {
			t.Errorf("%+v with %q gets %v", c.info, c.env, plan.Network)
		}
	}
}

func TestPathIsGivenOnlyToAnNCCLThatTakesOne(t *testing.T) {
	installed := func(version string) files {
		return files{"usr/lib/libnccl.so.2": "-> libnccl.so." + version, "usr/lib/libnccl.so." + version: ""}
	}
	for _, c := range []struct {
		files  files
		byPath bool
	}{
		{installed("2.21.5"), true},
		{installed("2.27.5"), true},
		{installed("2.20.5"), false},
		{installed("2.27.3"), false},
		{join(installed("2.30.7"), files{"venv/lib/python3.12/site-packages/nvidia_nccl_cu12-2.27.3.dist-info/": ""}), false},
	} {
		plan := planAt(t, join(efaCard, ofiCurrent, c.files).write(t), "PATH=/venv/bin")
		if byPath := appliedValue(plan, pluginVar) == ofiFile; byPath != c.byPath || slices.Contains(plan.Preload, ofiFile) == byPath || plan.Network.Plugin != ofiFile {
			t.Errorf("%v: %+v", c.files, plan)
		}
	}
}

func TestUntrustedCodeIsLeftOut(t *testing.T) {
	const dir = "opt/amazon/ofi-nccl/lib"
	p5 := join(efaCard, ofiCurrent, files{
		dir + "/libdep.so.1": "-> /elsewhere/libdep.so.1", "elsewhere/libdep.so.1": "", dir + "/glibc-hwcaps/x86-64-v3/": "", dir + "/install.log": "",
	})
	script := func(text string) files {
		return join(ultraMachine, files{gibScript: "export " + text, "shared/tuner.so": "", "shared/nccl.conf": "NCCL_TUNER_PLUGIN=/x.so\n"})
	}
	for _, c := range []struct {
		files   files
		name    string
		mode    os.FileMode
		leftOut string // from every applied value; "" if all is well
	}{
		{p5, dir, 0o777, dir},
		{p5, dir, 0o775, dir},
		{p5, dir, 0o777 | os.ModeSticky, dir},
		{p5, "opt/amazon/ofi-nccl", 0o777, dir},
		{p5, dir + "/libnccl-net.so", 0o666, dir},
		{p5, dir + "/glibc-hwcaps/x86-64-v3", 0o777, dir},
		{p5, "elsewhere", 0o777, dir},
		{p5, "opt/amazon/efa/lib", 0o777, "efa/lib"},
		{p5, "opt", 0o777 | os.ModeSticky, ""},
		{p5, dir + "/install.log", 0o666, ""},
		{join(efaCard, ofiLegacy), "opt/amazon/openmpi/bin", 0o777, "openmpi"},
		{script("LD_LIBRARY_PATH=/shared/not-there-yet"), "shared", 0o777 | os.ModeSticky, "shared"},
		{script("NCCL_TUNER_PLUGIN=/shared/tuner.so"), "shared/tuner.so", 0o666, "shared"},
		{script("NCCL_CONF_FILE=/shared/nccl.conf"), "shared/nccl.conf", 0o666, "x.so"},
	} {
		root := c.files.write(t)
		if err := os.Chmod(filepath.Join(root, c.name), c.mode); err != nil {
			t.Fatal(err)
		}
		plan := planAt(t, root, "", patient)
		if c.leftOut == "" {
			wantApplied(t, plan, ofiPath)
			wantWarnings(t, plan)
			continue
		}
		wantWarnings(t, plan, "others can write to /"+c.name+";")
		if got := strings.Join(applied(plan), " "); strings.Contains(got, c.leftOut) {
			t.Errorf("with %s of mode %v, the plan has %s", c.name, c.mode, got)
		}
	}

	if os.Geteuid() != 0 {
		lab.Missing(t, "only root can give a file away")
	}
	root := p5.write(t)
	if err := os.Chown(filepath.Join(root, dir), 12345, 0); err != nil {
		t.Fatal(err)
	}
	plan := planAt(t, root, "")
	wantApplied(t, plan, "")
	wantWarnings(t, plan, "belongs to user 12345")
}
