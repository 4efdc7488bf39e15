package nccltune

import (
	"errors"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/clusterenv/sdk/detectors"
)

const tcpxoScriptPath = "var/lib/tcpxo/lib64/nccl-env-profile.sh"

// verdicts returns what became of each setting of one name.
func verdicts(plan Plan, name string) []string {
	var list []string
	for _, s := range plan.Settings {
		if s.Name == name {
			list = append(list, strings.TrimSpace(s.Value+" "+s.PassedOver))
		}
	}
	return list
}

func TestPrecedence(t *testing.T) {
	script := files{tcpxoScriptPath: "export NCCL_MIN_NCHANNELS=5\n"}
	system := files{"etc/nccl.conf": "NCCL_MIN_NCHANNELS=7\n"}
	home := files{"home/u/.nccl.conf": "#NCCL_MIN_NCHANNELS=80\nNCCL_MIN_NCHANNELS=8\r\n", "named.conf": "NCCL_DEBUG=WARN\n"}
	profile := WithProfiles(Profile{Name: "mine", Settings: map[string]string{"NCCL_MIN_NCHANNELS": "6"}})
	lose := func(why string) []string { return []string{"6 " + why, "5 " + why} }
	for _, c := range []struct {
		name  string
		files files
		env   string
		opt   Option
		want  []string
	}{
		{"table", nil, "", Option{}, []string{"4"}},
		{"script", script, "", Option{}, []string{"5"}},
		{"profile", script, "", profile, []string{"6", `5 profile mine sets it to "6"`}},
		{"system file", join(script, system), "", profile, lose(`/etc/nccl.conf sets it to "7"`)},
		{"user's file", join(script, system, home), "HOME=/home/u", profile, lose(`/home/u/.nccl.conf sets it to "8"`)},
		{"named file replaces it", join(script, system, home), "HOME=/home/u NCCL_CONF_FILE=/named.conf", profile, lose(`/etc/nccl.conf sets it to "7"`)},
		{"file that a profile names", files{"named.conf": "NCCL_MIN_NCHANNELS=3"}, "",
			WithProfiles(Profile{Settings: map[string]string{"NCCL_CONF_FILE": "/named.conf"}}), []string{`4 /named.conf sets it to "3"`}},
		{"environment", join(script, system, home), "HOME=/home/u NCCL_MIN_NCHANNELS=9", profile, lose(`the environment sets it to "9"`)},
		{"empty variable", script, "NCCL_MIN_NCHANNELS=", profile, lose(`the environment sets it to ""`)},
		{"same value", nil, "NCCL_MIN_NCHANNELS=4", Option{}, []string{"4 the environment has it already"}},
		{"home outside the root", nil, "HOME=" + files{".nccl.conf": "NCCL_MIN_NCHANNELS=4"}.write(t), Option{}, []string{"/.nccl.conf has it already"}},
		{"home by the user database", home, "HOME=/elsewhere", Option{func(o *options) { o.passwdHome = func() string { return "/home/u" } }},
			[]string{`4 /home/u/.nccl.conf sets it to "8"`}},
	} {
		t.Run(c.name, func(t *testing.T) {
			plan := planAt(t, join(megaMachine, c.files).write(t), c.env, c.opt, patient)
			if got := verdicts(plan, "NCCL_MIN_NCHANNELS"); !slices.EqualFunc(got, c.want, strings.HasSuffix) {
				t.Errorf("got %q, want %q", got, c.want)
			}
			wantWarnings(t, plan)
		})
	}
}

func TestLibraryPathsAddUp(t *testing.T) {
	root := join(megaMachine, files{
		tcpxoScriptPath: `export LD_LIBRARY_PATH="$NCCL_LIB_DIR:/vendor:$LD_LIBRARY_PATH"`,
		"etc/nccl.conf": "LD_LIBRARY_PATH=/too/late\n",
	}).write(t)
	plan := planAt(t, root, "LD_LIBRARY_PATH=/user:/vendor/", patient, WithProfiles(Profile{Settings: map[string]string{libraryPath: "/profile::/user"}}))
	if got, want := verdicts(plan, libraryPath), []string{"/user:/vendor/:/profile:/var/lib/tcpxo/lib64"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestUserProfiles(t *testing.T) {
	root := join(onAWS("p5en.48xlarge"), gpuByDriver("NVIDIA A100-SXM4-80GB")).write(t)
	for _, c := range []struct {
		profile Profile
		want    bool
	}{
		{Profile{}, true},
		{Profile{Providers: []string{"gcp", "AWS"}}, true},
		{Profile{Providers: []string{"generic"}}, false},
		{Profile{Machines: []string{"P5EN.48xlarge"}}, true},
		{Profile{Machines: []string{"p5en"}}, true},
		{Profile{Machines: []string{"p5*"}}, true},
		{Profile{Machines: []string{"p5"}}, false},
		{Profile{Machines: []string{"p5en.48xlarg."}}, false},
		{Profile{GPUs: []string{"a100"}}, true},
		{Profile{GPUs: []string{"A10", "("}}, false},
		{Profile{Providers: []string{"aws"}, GPUs: []string{"H100"}}, false},
	} {
		c.profile.Settings = map[string]string{"X": "1"}
		if got := len(planAt(t, root, "", WithProfiles(c.profile)).Settings) == 1; got != c.want {
			t.Errorf("%+v matches: %v, want %v", c.profile, got, c.want)
		}
	}

	plan := planAt(t, root, "", WithProfiles(
		Profile{Settings: map[string]string{"A": "1", "B": "1"}}, Profile{Name: "later", Settings: map[string]string{"B": "2"}}))
	wantApplied(t, plan, "A=1 B=2")
	if want := []string{"later", "user-1", "tcp"}; !slices.Equal(plan.Profiles, want) {
		t.Errorf("profiles are %q, want %q", plan.Profiles, want)
	}
}

func TestJobInterfaceIsHandedOn(t *testing.T) {
	root := nics("lo", "eth0", "ib0").write(t)
	mine := WithProfiles(Profile{Settings: map[string]string{ifnameVar: "ib0"}})
	wantApplied(t, planAt(t, root, "CLUSTERENV_IFNAME=eth0", mine), "NCCL_SOCKET_IFNAME=eth0")
	wantApplied(t, planAt(t, root, "CLUSTERENV_IFNAME=eth0 NCCL_SOCKET_IFNAME=ib"), "")
	wantApplied(t, planAt(t, root, "CLUSTERENV_IFNAME=eth7"), "")
}

func TestOtherValuesOfTheEnvironmentAreNotShown(t *testing.T) {
	plan := planAt(t, t.TempDir(), "HF_TOKEN=secret", WithProfiles(Profile{Settings: map[string]string{"HF_TOKEN": "none"}}))
	if got, want := verdicts(plan, "HF_TOKEN"), []string{"none the environment sets it"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestBadOptions(t *testing.T) {
	for want, opt := range map[string]Option{
		"not a directory":              WithRoot("plan.go"),
		`did you mean "aws-ofi-tuner"`: WithOptIn("ofi-tuner"),
		`did you mean "azure"`:         WithProfiles(Profile{Providers: []string{"azrue"}}),
		`"A=B" cannot name`:            WithProfiles(Profile{Settings: map[string]string{"A=B": ""}}),
		`did you mean "gcp"`:           WithMachine("gpc", a4),
		"holds a NUL":                  WithProfiles(Profile{Settings: map[string]string{"A": "\x00"}}),
	} {
		if _, err := NewPlan(detectors.ClusterInfo{}, isolated, opt); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

var samplePlan = Plan{NeedsNewProcess: true, Settings: []Setting{
	{Name: "NCCL_TESTS_NEW", Value: "1", Applied: true},
	{Name: "NCCL_TESTS_SET", Value: "1", Applied: true},
	{Name: "NCCL_TESTS_LOST", Value: "1"},
	{Name: libraryPath, Value: "/a:/b", Applied: true},
}}

func TestEnviron(t *testing.T) {
	base := []string{"LD_LIBRARY_PATH=/stale", "NCCL_TESTS_SET=", "LD_LIBRARY_PATH=/b:/c", "odd"}
	before := slices.Clone(base)
	want := []string{"NCCL_TESTS_SET=", "odd", "NCCL_TESTS_NEW=1", "LD_LIBRARY_PATH=/b:/c:/a"}
	if got := samplePlan.Environ(base); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	if !slices.Equal(base, before) {
		t.Errorf("base became %q", base)
	}
}

func TestApply(t *testing.T) {
	t.Setenv("NCCL_TESTS_NEW", "")
	os.Unsetenv("NCCL_TESTS_NEW")
	t.Setenv("NCCL_TESTS_SET", "mine")
	t.Setenv(libraryPath, "/c")
	if err := samplePlan.Apply(); !errors.Is(err, ErrNeedsNewProcess) || !strings.Contains(err.Error(), "=/c:/a:/b") {
		t.Errorf("Apply: %v, want ErrNeedsNewProcess with the path", err)
	}
	for name, want := range map[string]string{"NCCL_TESTS_NEW": "1", "NCCL_TESTS_SET": "mine", "NCCL_TESTS_LOST": "", libraryPath: "/c"} {
		if got := os.Getenv(name); got != want {
			t.Errorf("%s=%q, want %q", name, got, want)
		}
	}
	t.Setenv(libraryPath, "/b:/a")
	if err := samplePlan.Apply(); err != nil {
		t.Errorf("Apply with the path in place: %v", err)
	}
}

// NCCL does not start if NCCL_NET names a plugin that it cannot load.
func TestApplyDemandsNoPluginThatCannotLoad(t *testing.T) {
	root := join(megaMachine, files{"var/lib/tcpxo/lib64/libnccl-net_internal.so": ""}).write(t)
	mine := WithProfiles(Profile{Settings: map[string]string{"NCCL_NET": "Socket"}})
	for _, c := range []struct {
		path string
		opt  Option
		want string
	}{
		{"", Option{}, ""},
		{"/var/lib/tcpxo/lib64", Option{}, "FasTrak"},
		{"", mine, "Socket"},
	} {
		plan := planAt(t, root, "", c.opt)
		for _, s := range plan.Settings {
			t.Setenv(s.Name, "")
			os.Unsetenv(s.Name)
		}
		t.Setenv(libraryPath, c.path)
		if err := plan.Apply(); errors.Is(err, ErrNeedsNewProcess) != (c.path == "") {
			t.Errorf("with the path %q: %v", c.path, err)
		}
		if got, rest := os.Getenv("NCCL_NET"), os.Getenv("NCCL_CROSS_NIC"); got != c.want || rest != "0" {
			t.Errorf("with the path %q: NCCL_NET=%q and NCCL_CROSS_NIC=%q, want %q and 0", c.path, got, rest, c.want)
		}
	}
}

func TestContainerArgs(t *testing.T) {
	plan := Plan{Mounts: []Mount{{Path: "/lib"}, rdmaMount}}
	for runtime, want := range map[string]string{
		"docker":    "--volume=/lib:/lib --device=/dev/infiniband --ulimit=memlock=-1",
		"Pyxis":     "--container-mounts=/lib:/lib,/dev/infiniband:/dev/infiniband",
		"apptainer": "--bind=/lib:/lib,/dev/infiniband:/dev/infiniband",
	} {
		if args, err := plan.ContainerArgs(runtime); err != nil || strings.Join(args, " ") != want {
			t.Errorf("%s: %q, %v; want %q", runtime, args, err, want)
		}
		if args, err := (Plan{}).ContainerArgs(runtime); err != nil || args != nil {
			t.Errorf("%s with no mounts: %q, %v", runtime, args, err)
		}
	}
	if _, err := plan.ContainerArgs("dokcer"); err == nil || !strings.Contains(err.Error(), `did you mean "docker"`) {
		t.Errorf("got %v, want a suggestion", err)
	}
}
