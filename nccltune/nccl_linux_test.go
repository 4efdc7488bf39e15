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
	"github.com/clusterenv/sdk/nccltune/internal/variables"
)

// namespace runs its arguments with a network and an /etc of their own.
const namespace = `set -e
ip link add eth10 type veth peer name docker0
ip link add bare0 type veth peer name down0
ip addr add 192.0.2.1/25 dev eth10
ip addr add 192.0.2.129/25 dev docker0
ip addr add 198.51.100.1/24 dev down0
for i in lo eth10 docker0 bare0; do ip link set $i up; done
until ip link show eth10 | grep -q 'state UP'; do sleep 0.05; done
mount --bind "$ETC" /etc
exec "$@"`

// TestRealNCCL holds what plans assume against what libnccl does, as far as it
// goes with no GPU: ncclGetUniqueId reads the files, parses numbers and chooses
// an interface.
func TestRealNCCL(t *testing.T) {
	lib := filepath.Join(lab.Peer(t, "nccl"), "lib")
	if os.Geteuid() != 0 {
		lab.Missing(t, "namespaces need root")
	}
	unshare := lab.Tool(t, "unshare")
	lab.Tool(t, "ip")
	lab.Tool(t, "cc")
	probe := lab.Build(t, "./testdata/probe", "CGO_ENABLED=1")

	// run returns the plan for a profile, and what NCCL logged after Apply.
	run := func(t *testing.T, f files, env []string, profile ...string) (Plan, string) {
		t.Helper()
		dir := join(files{"etc/": ""}, f).write(t)
		cmd := exec.CommandContext(t.Context(), unshare, slices.Concat([]string{"--mount", "--net", "sh", "-c", namespace, "sh", probe}, profile)...)
		cmd.Dir = dir
		cmd.Env = append([]string{
			"PATH=" + os.Getenv("PATH"), "ETC=" + dir + "/etc", "HOME=" + dir, "LD_LIBRARY_PATH=" + lib,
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
		text := fmt.Sprintf("\ufeff%[1]s=2\nexport %[1]s=3\n %[1]s=4\n%[1]s =5\n#%[1]s=6\n%[1]s=7\n", number)
		plan, log := run(t, files{".nccl.conf": text}, nil, number+"=1")
		wantRead(t, log, 7)
		wantWarnings(t, plan, ":1 has no effect", ":2 has no effect", ":3 has no effect", ":4 has no effect")
	})

	t.Run("numbers", func(t *testing.T) {
		for _, text := range []string{"8M", "010", "0x1F", " 12 ", "1e6", "09", "true", "99999999999999999999"} {
			_, log := run(t, nil, []string{number + "=" + text})
			// Up to 2.30 a word is read as 0.
			if n, _, ok := variables.ParseInt(text); ok || !strings.Contains(log, "Invalid value "+text) {
				wantRead(t, log, n)
			}
		}
	})

	t.Run("interfaces", func(t *testing.T) {
		for filter, want := range map[string]string{
			"eth1": "eth10", "=eth10": "eth10", "^docker,lo,veth": "eth10", "^=eth10,lo": "docker0", "ib,lo": "lo",
			"=eth1": "", "^docker,lo,eth": "", "down0": "", "bare0": "",
		} {
			plan, log := run(t, nil, nil, "NCCL_SOCKET_IFNAME="+filter)
			if want == "" {
				wantWarnings(t, plan, "matches no running interface")
				want = "no socket interface found"
			} else {
				wantWarnings(t, plan)
				want = "Using " + want + ":"
			}
			if !strings.Contains(log, want) {
				t.Errorf("%s: NCCL did not log %q:\n%s", filter, want, log)
			}
		}
	})

	t.Run("library path", func(t *testing.T) {
		plan, log := run(t, nil, []string{"LD_LIBRARY_PATH="}, "LD_LIBRARY_PATH="+lib)
		if !strings.Contains(log, ErrNeedsNewProcess.Error()) {
			t.Errorf("Apply did not ask for a new process:\n%s", log)
		}
		if _, log = run(t, nil, plan.Environ([]string{"LD_LIBRARY_PATH="})); !strings.Contains(log, "result: 0") {
			t.Errorf("a child with the plan's environment did not start NCCL:\n%s", log)
		}
	})
}
