package nccltune

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/clusterenv/sdk/internal/testenv/lab"
	"github.com/clusterenv/sdk/nccltune/internal/vocabulary"
)

// namespace runs its arguments with a network, an /etc, an /opt and a /var of their own.
const namespace = `set -e
ip link add eth10 type veth peer name docker0
ip link add bare0 type veth peer name down0
ip link add six0 type veth peer name six1
for i in eth10 docker0 six0 six1; do ip link set $i addrgenmode none; done
ip addr add 192.0.2.1/25 dev eth10
ip addr add 192.0.2.129/25 dev docker0
ip addr add 198.51.100.1/24 dev down0
ip addr add 203.0.113.1/24 dev eth10 label eth10:1
ip addr add 2001:db8::1/64 dev six0 nodad
for i in lo eth10 docker0 bare0 six0 six1; do ip link set $i up; done
until [ "$(ip link | grep -c 'state UP')" = 4 ]; do sleep 0.02; done
mount --bind etc /etc
mount --bind opt /opt
mount --bind var /var
exec "$@"`

// TestRealNCCL holds what plans assume against what libnccl does, as far as it
// goes with no GPU: ncclGetUniqueId reads the files, parses numbers, chooses
// an interface and opens the environment plugin.
func TestRealNCCL(t *testing.T) {
	lib := filepath.Join(lab.Peer(t, "nccl"), "lib")
	if os.Geteuid() != 0 {
		lab.Missing(t, "namespaces need root")
	}
	unshare := lab.Tool(t, "unshare")
	lab.Tool(t, "ip")
	cc := lab.Tool(t, "cc")
	probe := lab.Build(t, "./testdata/probe", "CGO_ENABLED=1")

	// run returns the plan for a profile, and what NCCL logged after Apply.
	run := func(t *testing.T, f files, env []string, profile ...string) (Plan, string) {
		t.Helper()
		dir := join(files{"etc/": "", "opt/": "", "var/": ""}, f).write(t)
		cmd := exec.CommandContext(t.Context(), unshare, slices.Concat([]string{"--mount", "--net", "sh", "-c", namespace, "sh", probe}, profile)...)
		cmd.Dir = dir
		cmd.Env = append([]string{
			"PATH=" + os.Getenv("PATH"), "HOME=" + dir, "LD_LIBRARY_PATH=" + lib,
			"NCCL_DEBUG=INFO", "NCCL_DEBUG_SUBSYS=ALL",
		}, env...)
		out, err := cmd.CombinedOutput()
		first, log, _ := bytes.Cut(out, []byte("\n"))
		var plan Plan
		if err != nil || json.Unmarshal(first, &plan) != nil {
			t.Fatalf("%v\n%s", err, out)
		}
		return plan, string(log)
	}
	const number = "NCCL_SOCKET_RCVBUF"
	wantRead := func(t *testing.T, log string, n int64) {
		t.Helper()
		if want := fmt.Sprintf("%s set by environment to %d", number, n); !strings.Contains(log, want+".") && !strings.Contains(log, want+"\n") {
			t.Errorf("NCCL did not log %q:\n%s", want, log)
		}
	}

	t.Run("precedence", func(t *testing.T) {
		t.Parallel()
		system, home := files{"etc/nccl.conf": number + "=2\n" + number + "=20\n"}, files{".nccl.conf": number + "=3\r\n"}
		for _, c := range []struct {
			files files
			env   string
			want  int64
		}{
			{nil, "", 1},
			{system, "", 2},
			{join(system, home), "", 3},
			{join(system, home, files{"named": number + "=4\n"}), "NCCL_CONF_FILE=named", 4},
			{join(system, home, files{"named": ""}), "NCCL_CONF_FILE=named", 2},
			{join(system, home), number + "=5", 5},
		} {
			plan, log := run(t, c.files, strings.Fields(c.env), number+"=1")
			wantRead(t, log, c.want)
			if s := plan.Settings[0]; s.Applied != (c.want == 1) || !s.Applied && !strings.HasSuffix(s.PassedOver, fmt.Sprintf(`"%d"`, c.want)) {
				t.Errorf("NCCL reads %d, but the plan says %+v", c.want, s)
			}
		}
	})

	t.Run("lines with no effect", func(t *testing.T) {
		t.Parallel()
		text := fmt.Sprintf("\ufeff%[1]s=2\nexport %[1]s=3\n %[1]s=4\n%[1]s =5\n%[1]s 8\n#%[1]s=6\n%[1]s=7\n%[1]s=9\n", number)
		plan, log := run(t, files{".nccl.conf": text}, nil, number+"=1")
		wantRead(t, log, 7)
		wantWarnings(t, plan, ":1 has no effect", ":2 has no effect", ":3 has no effect", ":4 has no effect", ":5 has no effect", ":8 has no effect")
	})

	t.Run("numbers", func(t *testing.T) {
		t.Parallel()
		for _, text := range []string{"8M", "010", "0x1F", " 12 ", "1e6", "09", "true", "99999999999999999999"} {
			_, log := run(t, nil, []string{number + "=" + text})
			// Up to 2.30 a word is read as 0.
			if n, _, ok := vocabulary.ParseInt(text); ok || !strings.Contains(log, "Invalid value "+text) {
				wantRead(t, log, n)
			}
		}
	})

	t.Run("interfaces", func(t *testing.T) {
		for _, c := range []struct{ settings, want, warning string }{
			{"", "eth10", ""},
			{"NCCL_SOCKET_IFNAME=eth1", "eth10", ""},
			{"NCCL_SOCKET_IFNAME==eth10", "eth10", ""},
			{"NCCL_SOCKET_IFNAME=eth10:1", "eth10", ""},
			{"NCCL_SOCKET_IFNAME=six,eth", "eth10", ""},
			{"NCCL_SOCKET_IFNAME=^docker0", "lo", "loopback"},
			{"NCCL_SOCKET_IFNAME=^lo,^docker", "docker0", "container bridge"},
			{"NCCL_SOCKET_IFNAME=^=eth10,lo", "docker0", "container bridge"},
			{"NCCL_SOCKET_IFNAME==eth1", "", "matches no running interface"},
			{"NCCL_SOCKET_IFNAME=down0,bare0", "", "matches no running interface"},
			{"NCCL_SOCKET_FAMILY=AF_INET6", "six0", ""},
			{"NCCL_SOCKET_FAMILY=AF_INET6 NCCL_SOCKET_IFNAME=eth10", "", "no interface with such an address"},
			{"NCCL_COMM_ID=192.0.2.200:1 NCCL_SOCKET_IFNAME=eth10", "docker0", "container bridge"},
			{"NCCL_COMM_ID=198.51.100.2:1", "down0", "second communicator"},
			{"NCCL_COMM_ID=198.18.0.1:1", "", "in the subnet of no interface"},
		} {
			t.Run(c.settings, func(t *testing.T) {
				t.Parallel()
				plan, log := run(t, nil, nil, strings.Fields(c.settings)...)
				warnings := strings.Join(plan.Warnings, "\n")
				if plan.Network.Interface != c.want || !strings.Contains(warnings, c.warning) || (warnings == "") != (c.warning == "") {
					t.Errorf("the plan has %v and warns %q, want %q and %q", plan.Network, warnings, c.want, c.warning)
				}
				started := strings.Contains(log, "result: 0")
				if started != (c.want != "") || started && !strings.Contains(log, "Using "+c.want+":"+plan.Network.Address+"<") {
					t.Errorf("NCCL did not take %+v:\n%s", plan.Network, log)
				}
			})
		}
	})

	t.Run("trailing comment", func(t *testing.T) {
		t.Parallel()
		plan, log := run(t, files{".nccl.conf": "NCCL_SOCKET_IFNAME=eth10 # the fast one\n"}, nil)
		if wantWarnings(t, plan, "takes the comment"); plan.Network.Interface != "" || !strings.Contains(log, "no socket interface found") {
			t.Errorf("the plan has %v, and NCCL logged:\n%s", plan.Network, log)
		}
	})

	// compile returns the content of an empty library that needs some others.
	compile := func(t *testing.T, soname string, needed ...string) string {
		t.Helper()
		dir := files{"empty.c": ""}.write(t)
		for i, name := range append(needed, soname) {
			cmd := exec.Command(cc, append([]string{"-shared", "-o", name, "empty.c", "-Wl,--no-as-needed,-soname," + name}, needed[:i]...)...)
			cmd.Dir = dir
			if out, err := cmd.CombinedOutput(); err != nil {
				t.Fatalf("%v\n%s", err, out)
			}
		}
		content, err := os.ReadFile(filepath.Join(dir, soname))
		if err != nil {
			t.Fatal(err)
		}
		return string(content)
	}

	t.Run("plugins in a running process", func(t *testing.T) {
		t.Parallel()
		const dependency, gcpLib = "libfabric.so.77", "opt/gcp/nccl-plugins/lib64/"
		libfabric := compile(t, dependency)
		p5 := join(efaCard, files{ofiFile: compile(t, defaultPlugin, dependency), "opt/amazon/efa/lib/" + dependency: libfabric})
		a4 := join(onGCP, mellanox("Ethernet", 1), files{
			gcpLib + "libnccl-net-gcp.so": libfabric, gcpLib + "libnccl-env-gcp.so": compile(t, "libnccl-env-gcp.so"),
		})
		// Google's checker has the plugin's name, and opens the plugin by one that is not its soname.
		const tcpxoLib, innerPlugin = "var/lib/tcpxo/lib64/", "libnccl-net_internal.so"
		mega := join(megaMachine, files{
			tcpxoLib + defaultPlugin: compile(t, "libshim.so"), tcpxoLib + innerPlugin: compile(t, defaultPlugin, dependency),
			tcpxoLib + dependency: compile(t, "libother.so"),
		})
		nccl := func(version string) files {
			return files{"usr/lib/libnccl.so.2": "-> libnccl.so." + version, "usr/lib/libnccl.so." + version: ""}
		}
		for _, c := range []struct {
			files      files
			open, want string
		}{
			{join(p5, nccl("2.30.7")), "$NCCL_NET_PLUGIN", "open: done"},
			{join(p5, nccl("2.27.3")), defaultPlugin, "open: done"},
			{p5, defaultPlugin, "open: done"},
			{mega, defaultPlugin, "open: done"},
			{mega, innerPlugin, "open: done"},
			// NCCL has opened a plugin if it finds none of its own symbols there.
			{a4, "", "env plugin /" + gcpLib + "libnccl-env-gcp.so is unsupported"},
		} {
			plan, log := run(t, c.files, []string{"ROOT=.", "OPEN=" + c.open})
			if plan.NeedsNewProcess || len(plan.Preload) == 0 || !strings.Contains(log, "apply: <nil>") || !strings.Contains(log, c.want) {
				t.Errorf("want %q with the plan %+v, got:\n%s", c.want, plan, log)
			}
		}

		plan, _ := run(t, without(p5, "opt/amazon/efa/lib/"+dependency), []string{"ROOT=."})
		if plan.Network.Plugin != "" || !strings.Contains(strings.Join(plan.Warnings, "\n"), "which needs "+dependency) {
			t.Errorf("with no libfabric: %+v", plan)
		}
	})

	t.Run("library path", func(t *testing.T) {
		t.Parallel()
		plan, log := run(t, nil, []string{"LD_LIBRARY_PATH="}, "LD_LIBRARY_PATH="+lib)
		if !strings.Contains(log, ErrNeedsNewProcess.Error()) {
			t.Errorf("Apply did not ask for a new process:\n%s", log)
		}
		if _, log = run(t, nil, plan.Environ([]string{"LD_LIBRARY_PATH="})); !strings.Contains(log, "result: 0") {
			t.Errorf("a child with the plan's environment did not start NCCL:\n%s", log)
		}
	})
}
