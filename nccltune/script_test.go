package nccltune

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/clusterenv/sdk/internal/testenv/lab"
)

// patient keeps a loaded machine from failing a script that works.
var patient = Option{func(o *options) { o.scriptDeadline = time.Minute }}

func TestScriptSettings(t *testing.T) {
	root := join(onGCP, gibFiles, files{"usr/local/gib/scripts/set_nccl_env.sh": `
: "${NCCL_LIB_DIR:?}"
pick() { local n; for n in 1 2; do [[ $n == 2 ]] && echo "$n"; done; }
echo NCCL_ALGO=only-printed
read -r ignored
unexported=1
export NCCL_IB_TC=5$(pick) NCCL_IB_SL=${NCCL_IB_SL:-3} NCCL_TESTS_TEXT=$'a b\n=c'
export NCCL_TUNER_CONFIG_PATH=$NCCL_LIB_DIR/libnccl-net.so
export CUDA_VISIBLE_DEVICES=0,1 LD_PRELOAD= PATH=/nowhere
exit 0
`}).write(t)
	plan := planAt(t, root, "", patient)
	var got []string
	for _, s := range plan.Settings {
		if s.Source == "/usr/local/gib/scripts/set_nccl_env.sh" {
			got = append(got, s.Name+"="+s.Value+": "+s.Reason)
		}
	}
	want := []string{
		"NCCL_IB_SL=3: " + vendorReason,
		"NCCL_IB_TC=52: the fabric's traffic class for data",
		"NCCL_TESTS_TEXT=a b\n=c: " + vendorReason,
		"NCCL_TUNER_CONFIG_PATH=/usr/local/gib/lib64/libnccl-net.so: " + vendorReason,
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q\nwant %q", got, want)
	}
	wantWarnings(t, plan)
}

// With the variable set, NCCL would ignore ~/.nccl.conf and put the vendor's file
// above /etc/nccl.conf, and the built-in table would beat the vendor's file.
func TestScriptThatNamesAConfFile(t *testing.T) {
	const conf = "/usr/local/gib/configs/nccl.conf"
	root := join(onGCP, gibFiles, files{
		"usr/local/gib/scripts/set_nccl_env.sh": "export NCCL_CONF_FILE=" + conf + " NCCL_IB_SL=1",
		conf:                                    "NCCL_IB_TC=60\nNCCL_IB_SL=2\nNCCL_CROSS_NIC=0\nCUDA_VISIBLE_DEVICES=0\n",
		"h/.nccl.conf":                          "NCCL_CROSS_NIC=2\n",
	}).write(t)
	plan := planAt(t, root, "HOME=/h", patient)
	for name, want := range map[string][]string{
		"NCCL_CONF_FILE":       {conf + " it would outrank your own files, so the plan takes its settings one by one"},
		"NCCL_IB_TC":           {"60"},
		"NCCL_IB_SL":           {"1"},
		"NCCL_CROSS_NIC":       {`0 /h/.nccl.conf sets it to "2"`},
		"CUDA_VISIBLE_DEVICES": nil,
	} {
		if got := verdicts(plan, name); !slices.Equal(got, want) {
			t.Errorf("%s: got %q, want %q", name, got, want)
		}
	}
	wantWarnings(t, plan)
}

func TestNothingIsAddedToAScript(t *testing.T) {
	plan := planAt(t, join(ultraMachine, files{gibScript: "export NCCL_NET=gIB"}).write(t), "", patient)
	wantApplied(t, plan, gibPath+"NCCL_NET=gIB")
}

func TestFailingScript(t *testing.T) {
	for script, want := range map[string]string{
		"echo no NICs >&2; exit 3":      "exit status 3 (no NICs)",
		"if then":                       "exit status",
		"trap - EXIT":                   "could not be read back",
		"head -c 2000000 /dev/zero >&9": "could not be read back",
	} {
		root := join(megaMachine, files{tcpxoScriptPath: "export NCCL_BUFFSIZE=1\n" + script}).write(t)
		plan := planAt(t, root, "", patient)
		wantWarnings(t, plan, want)
		wantApplied(t, plan, tcpxoSlurm+tcpxoPath)
	}
}

func TestScriptDeadline(t *testing.T) {
	root := join(megaMachine, files{tcpxoScriptPath: "export NCCL_BUFFSIZE=1; sleep 3600 & sleep 3600"}).write(t)
	plan := planAt(t, root, "", Option{func(o *options) { o.scriptDeadline = 100 * time.Millisecond }})
	wantWarnings(t, plan, "did not finish in 100ms")
	wantApplied(t, plan, tcpxoSlurm+tcpxoPath)
}

func TestUntrustedScriptIsNotRun(t *testing.T) {
	chmod := func(name string, mode os.FileMode) func(*testing.T, string) error {
		return func(_ *testing.T, root string) error { return os.Chmod(filepath.Join(root, name), mode) }
	}
	for _, c := range []struct {
		name, want string
		spoil      func(t *testing.T, root string) error
	}{
		{"trusted", "", chmod("real/script", 0o755)},
		{"in a sticky directory", "", chmod("real", 0o777|os.ModeSticky)},
		{"world-writable", "others can write to /real/script", chmod("real/script", 0o646)},
		{"group-writable", "others can write to /real/script", chmod("real/script", 0o664)},
		{"writable ancestor", "others can write to /var/lib;", chmod("var/lib", 0o777)},
		{"link into a writable directory", "others can write to /real;", chmod("real", 0o777)},
		{"link through a writable directory", "others can write to /link;", chmod("link", 0o777)},
		{"another's", "belongs to user 12345", func(t *testing.T, root string) error {
			if os.Geteuid() != 0 {
				lab.Missing(t, "only root can give a file away")
			}
			return os.Chown(filepath.Join(root, "real/script"), 12345, 0)
		}},
	} {
		t.Run(c.name, func(t *testing.T) {
			ran := filepath.Join(t.TempDir(), "ran")
			root := join(megaMachine, files{tcpxoScriptPath: "-> /link/script", "link/script": "-> /real/script", "real/script": ": >'" + ran + "'"}).write(t)
			if err := c.spoil(t, root); err != nil {
				t.Fatal(err)
			}
			warnings := strings.Join(planAt(t, root, "", patient).Warnings, "\n")
			if _, err := os.Stat(ran); (err == nil) != (c.want == "") || !strings.Contains(warnings, c.want) {
				t.Errorf("ran: %v, warnings: %q; want %q", err == nil, warnings, c.want)
			}
		})
	}
}
