package nccltune

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/clusterenv/sdk/detectors"
)

// files describes a made-up machine. A name that ends in "/" is a directory, and
// a content of "-> X" is a link to X.
type files map[string]string

func join(parts ...files) files {
	all := files{}
	for _, part := range parts {
		maps.Copy(all, part)
	}
	return all
}

func (f files) write(t *testing.T) string {
	t.Helper()
	root := t.TempDir()
	for name, content := range f {
		file := filepath.Join(root, name)
		err := os.MkdirAll(filepath.Dir(file), 0o755)
		if target, isLink := strings.CutPrefix(content, "-> "); isLink {
			err = errors.Join(err, os.Symlink(target, file))
		} else if strings.HasSuffix(name, "/") {
			err = errors.Join(err, os.MkdirAll(file, 0o755))
		} else {
			err = errors.Join(err, os.WriteFile(file, []byte(content), 0o644))
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	return root
}

var (
	onGCP   = files{"sys/class/dmi/id/product_name": "Google Compute Engine\n"}
	onAzure = files{"sys/class/dmi/id/chassis_asset_tag": "7783-7084-3265-9085-8269-3286-77\n", "sys/class/dmi/id/product_name": "Virtual Machine\n"}
	onOCI   = files{"sys/class/dmi/id/chassis_asset_tag": "OracleCloud.com\n", "sys/class/dmi/id/product_name": "ORACLE SERVER X9\n"}

	efaCard = files{
		"sys/class/infiniband/rdmap79s0/device/vendor": "0x1d0f\n",
		"sys/class/infiniband/rdmap79s0/device/device": "0xefa1\n",
		"dev/infiniband/uverbs0":                       "",
	}
	ofiCurrent = files{"opt/amazon/ofi-nccl/lib/libnccl-net.so": "", "opt/amazon/efa/lib/": ""}
	ofiLegacy  = files{"opt/aws-ofi-nccl/lib/libnccl-net.so": "", "opt/amazon/efa/lib64/": "", "opt/amazon/openmpi/bin/": ""}

	// The names sort otherwise than the buses do.
	megaNICs = join(pciNIC("enp0s12", 0), pciNIC("enp6s0f0", 0x06), pciNIC("enp7s0f0", 0x07), pciNIC("enp13s0f0", 0x0d),
		pciNIC("enp14s0f0", 0x0e), pciNIC("enp134s0f0", 0x86), pciNIC("enp135s0f0", 0x87), pciNIC("enp141s0f0", 0x8d),
		pciNIC("enp142s0f0", 0x8e), nics("lo", "docker0"))
	megaMachine = join(onGCP, megaNICs, files{"var/lib/tcpxo/lib64/libnccl-net.so": "", "dev/aperture_devices/": ""})
)

func onAWS(instance string) files {
	return files{"sys/class/dmi/id/sys_vendor": "Amazon EC2\n", "sys/class/dmi/id/product_name": instance + "\n"}
}

func nics(names ...string) files {
	f := files{}
	for _, name := range names {
		f["sys/class/net/"+name+"/operstate"] = "up\n"
	}
	return f
}

// pciNIC has the links that sysfs has.
func pciNIC(name string, bus int) files {
	slot := fmt.Sprintf("0000:%02x:00.0", bus)
	device := "sys/devices/pci0/" + slot
	return files{
		device + "/uevent":                     "DRIVER=gve\nPCI_SLOT_NAME=" + slot + "\n",
		device + "/class":                      "0x020000\n",
		device + "/net/" + name + "/operstate": "up\n",
		device + "/net/" + name + "/device":    "-> ../../../" + slot,
		"sys/class/net/" + name:                "-> ../../devices/pci0/" + slot + "/net/" + name,
		"sys/bus/pci/devices/" + slot:          "-> ../../../devices/pci0/" + slot,
	}
}

// mellanox returns n working cards.
func mellanox(linkLayer string, n int) files {
	f := files{"dev/infiniband/uverbs0": "", "usr/lib64/libibverbs.so.1": ""}
	for i := range n {
		port := fmt.Sprintf("sys/class/infiniband/mlx5_%d/ports/1/", i)
		f[port+"link_layer"], f[port+"state"] = linkLayer+"\n", "4: ACTIVE\n"
	}
	return f
}

func gpuByID(id string) files {
	return files{"sys/bus/pci/devices/ff/vendor": "0x10de\n", "sys/bus/pci/devices/ff/device": id + "\n"}
}

func gpuByDriver(model string) files {
	return files{"proc/driver/nvidia/gpus/0/information": "Model: \t\t " + model + "\nIRQ: 18\n"}
}

// card returns one card with one port.
func card(name, linkLayer, state string, rate int) files {
	port := "sys/class/infiniband/" + name + "/ports/1/"
	return files{
		"dev/infiniband/uverbs0": "", "usr/lib64/libibverbs.so.1": "",
		port + "link_layer": linkLayer + "\n", port + "state": state + "\n", port + "rate": fmt.Sprint(rate, " Gb/sec (4X NDR)\n"),
	}
}

const up, down = "4: ACTIVE", "1: DOWN"

func without(f files, names ...string) files {
	f = join(f)
	for _, name := range names {
		delete(f, name)
	}
	return f
}

// isolated keeps a plan from asking anything of the real machine or its resolver.
var isolated = Option{func(o *options) {
	o.hostname = func() (string, error) { return "modal", nil }
	o.lockedMemory = func() uint64 { return math.MaxUint64 }
	o.passwdHome = func() string { return "" }
	o.lookupIP = func(context.Context, string, string) ([]netip.Addr, error) {
		return []netip.Addr{netip.MustParseAddr("fdaa::7")}, nil
	}
}}

// planAt plans for the machine under root and the space-separated environment env.
func planAt(t *testing.T, root, env string, opts ...Option) Plan {
	t.Helper()
	return planFor(t, twoNodes, root, env, opts...)
}

var (
	twoNodes   = detectors.ClusterInfo{Launcher: "slurm", NumNodes: 2, WorldSize: 16}
	singleNode = detectors.ClusterInfo{Launcher: "slurm", NumNodes: 1, WorldSize: 8}
	noLauncher = detectors.ClusterInfo{Launcher: "local", NumNodes: 1, WorldSize: 1}
)

func planFor(t *testing.T, info detectors.ClusterInfo, root, env string, opts ...Option) Plan {
	t.Helper()
	plan, err := NewPlan(info, append([]Option{isolated, WithRoot(root), WithEnviron(strings.Fields(env))}, opts...)...)
	if err != nil {
		t.Fatal(err)
	}
	for _, s := range plan.Settings {
		if s.Reason == "" || s.Source == "" || s.Applied == (s.PassedOver != "") {
			t.Errorf("setting does not explain itself: %+v", s)
		}
	}
	return plan
}

// applied returns the plan's applied settings as sorted NAME=value.
func applied(plan Plan) []string {
	var list []string
	for _, s := range plan.Settings {
		if s.Applied {
			list = append(list, s.Name+"="+s.Value)
		}
	}
	slices.Sort(list)
	return list
}

// wantApplied wants the space-separated settings, and no others.
func wantApplied(t *testing.T, plan Plan, settings string) {
	t.Helper()
	got, want := applied(plan), slices.Sorted(strings.FieldsSeq(settings))
	if !slices.Equal(got, want) {
		t.Errorf("applied %q, but not %q", where(got, func(s string) bool { return !slices.Contains(want, s) }),
			where(want, func(s string) bool { return !slices.Contains(got, s) }))
	}
}

// constants returns the settings of b that are for machineType and name nothing
// that is found on the machine. Tests spell out only the others.
func (b *builtin) constants(machineType string) string {
	var text strings.Builder
	for _, a := range b.settings {
		found := strings.ContainsAny(a.value, "{/") || a.name == netVar || a.name == hcaVar || a.name == ifnameVar
		if !found && (a.when == "" || slices.Contains(strings.Split(a.when, ", "), machineType)) {
			text.WriteString(a.name + "=" + a.value + " ")
		}
	}
	return text.String()
}

// wantWarnings wants one warning for each of texts, in order, and no other.
func wantWarnings(t *testing.T, plan Plan, texts ...string) {
	t.Helper()
	if !slices.EqualFunc(plan.Warnings, texts, strings.Contains) {
		t.Errorf("warnings:\n got %q\nwant %q", plan.Warnings, texts)
	}
}
