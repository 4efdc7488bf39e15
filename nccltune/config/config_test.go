package config

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/clusterenv/sdk/detectors"
	"github.com/clusterenv/sdk/nccltune"
)

func write(t testing.TB, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
	return path
}

// applied returns the settings that a file gives a made-up p5.48xlarge, beyond
// those that load its plugin.
func applied(t *testing.T, path string) map[string]string {
	t.Helper()
	opts, err := Load(path)
	if err != nil {
		t.Fatal(err)
	}
	plan, err := nccltune.NewPlan(detectors.ClusterInfo{}, append(opts, nccltune.WithRoot("../testdata/p5"), nccltune.WithEnviron(nil))...)
	if err != nil {
		t.Fatal(err)
	}
	got := map[string]string{}
	for _, s := range plan.Settings {
		if s.Applied && s.Name != "LD_LIBRARY_PATH" && s.Name != "NCCL_NET_PLUGIN" {
			got[s.Name] = s.Value
		}
	}
	return got
}

func TestFormat1AsPeopleSaveIt(t *testing.T) {
	want := map[string]string{
		"NCCL_DEBUG": "WARN", "NCCL_BUFFSIZE": "16777216", "NCCL_IB_TC": "0x29",
		"OMPI_MCA_btl": "^openib", "MODEL_VERSION": "1.10", "USE_FLASH": "true",
		"FI_EFA_FORK_SAFE": "1", "NCCL_P2P_NET_CHUNKSIZE": "524288", // by opting in
	}
	utf16 := func(order unicode.Endianness) func(string) string {
		return func(s string) string {
			s, _ = unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(s)
			return s
		}
	}
	for _, name := range []string{"profiles.yaml", "profiles.toml", "profiles.json"} {
		text, err := os.ReadFile("testdata/format1/" + name)
		if err != nil {
			t.Fatal(err)
		}
		for how, save := range map[string]func(string) string{
			"as it is":       func(s string) string { return s },
			"BOM":            func(s string) string { return "\ufeff" + s },
			"UTF-16LE":       utf16(unicode.LittleEndian),
			"UTF-16BE":       utf16(unicode.BigEndian),
			"CRLF":           strings.NewReplacer("\n", "\r\n").Replace,
			"quoted numbers": strings.NewReplacer("16777216", `"16777216"`, "1.10", `"1.10"`, ": 1,", `: "1",`).Replace,
			"other case": strings.NewReplacer("profiles", "Profiles", "settings", "SETTINGS", "opt_in", "Opt-In", "match", "Match",
				"gpu", "GPU", "aws", "AWS", "p5", "P5", "NCCL_BUFFSIZE", "nccl_buffsize").Replace,
		} {
			t.Run(name+"/"+how, func(t *testing.T) {
				if got := applied(t, write(t, strings.ToUpper(name), save(string(text)))); !maps.Equal(got, want) {
					t.Errorf("got %v, want %v", got, want)
				}
			})
		}
	}
}

func TestValuesStayAsTyped(t *testing.T) {
	for _, c := range []struct{ name, text, want string }{
		{"p.yaml", "settings: {V: 010}", "010"},
		{"p.yaml", "settings: {V: 1e3}", "1e3"},
		{"p.yaml", "settings: {V: Off}", "Off"},
		{"p.yaml", "settings: {V: 2026-01-02}", "2026-01-02"},
		{"p.yml", "settings:\n  V: =mlx5_0,mlx5_1", "=mlx5_0,mlx5_1"},
		{"p.yaml", `settings: {V: ""}`, ""},
		{"p.yaml", "---\nsettings: {V: $HOME}\n---\n", "$HOME"},
		{"p.yaml", "profiles:\n- {match: {gpu: T4}, settings: &s {V: a}}\n- settings: {<<: *s}", "a"},
		{"p.yaml", "profiles:\n- {match: {gpu: T4}, settings: &s {V: a}}\n- settings: {<<: [*s], V: b}", "b"},
		{"p.toml", "[settings]\nV = 1_000", "1_000"},
		{"p.toml", "profiles = [{settings = {V = 'a\\b'}}]", `a\b`},
		{"p.json", `{"settings": {"V": 18446744073709551616}}`, "18446744073709551616"},
	} {
		if got := applied(t, write(t, c.name, c.text)); !maps.Equal(got, map[string]string{"V": c.want}) {
			t.Errorf("%q gives %v, want V=%s", c.text, got, c.want)
		}
	}
}

func TestEmptyFiles(t *testing.T) {
	for name, text := range map[string]string{"a.yaml": "# later\n", "b.yaml": "profiles:\nsettings:\n", "c.toml": "", "d.json": "\n", "e.json": "null"} {
		if got := applied(t, write(t, name, text)); len(got) > 0 {
			t.Errorf("%s gives %v", name, got)
		}
	}
}

func TestMistakes(t *testing.T) {
	for _, c := range []struct{ name, text, want string }{
		{"p.yaml", "\nProflies: []", `line 2: unknown key "Proflies"; did you mean "profiles"?`},
		{"p.toml", "[[profiles]]\nname = 'a'\n[profiles.macth]\n", `line 3: unknown key "macth"; did you mean "match"?`},
		{"p.json", "{\"profiles\": [\n{\"match\":\n{\"gpus\": 1}}]}", `line 3: unknown key "gpus"; did you mean "gpu"?`},
		{"p.yaml", "profiles:\n- gpu: H100", `line 2: unknown key "gpu"; it goes under "match"`},
		{"p.yaml", "NCCL_DEBUG: INFO", `it goes under "settings"`},
		{"p.yaml", "a: 1\nb: 2", `line 2: unknown key "b"`},
		{"p.yaml", "profiles: [{match: {provider: gpc}}]", `unknown provider "gpc"; did you mean "gcp"?`},
		{"p.yaml", "profiles: [{match: {gpu: ''}}]", "gpu is empty"},
		{"p.yaml", "opt_in: tuner", `did you mean "aws-ofi-tuner"?`},
		{"p.yaml", "novel: 1\nversion: 2", `line 2: version is "2", but this release reads format 1`},
		{"p.yaml", "settings:\n  NCCL_DEBUG:", "line 2: NCCL_DEBUG has nothing"},
		{"p.yaml", "settings: {NCCL_IB_HCA: [a, b]}", "NCCL_IB_HCA has a list"},
		{"p.yaml", "settings: {NCCL_DEBUG: a, nccl_debug: b}", "NCCL_DEBUG is given twice"},
		{"p.json", `{"settings": {}, "Settings": {}}`, "Settings is given twice"},
		{"p.yaml", "settings: {export A: 1}", `"export A" cannot name a variable`},
		{"p.yaml", "settings:\n  A: !x y", "line 2"},
		{"p.yaml", "settings: [NCCL_DEBUG=INFO]", "settings has a list; want keys with values"},
		{"p.yaml", "profiles: {name: a}", "want a list"},
		{"p.yaml", "- a", "has a list"},
		{"p.yaml", "version: 1\n---\nversion: 1", "a second document"},
		{"p.yaml", "profiles: &a [*a]", "contains itself"},
		{"p.yaml", "settings:\n\tA: 1", "line 2 has a tab"},
		{"p.yaml", "```yaml\nversion: 1\n```", "line 1 has a Markdown fence"},
		{"p.toml", "\nversion =\u00a01", "line 2 has a no-break space"},
		{"p.toml", "# a\rversion = 1\r", "carriage return"},
		{"p.toml", "\n[settings]\nNCCL_BUFFSIZE = 8M", "line 3"},
		{"p.json", "{\n\"version\": 1,\n}", "line 3"},
		{"p.yaml", "settings: {A: 1, A: 2}", "A is given twice"},
		{"p.toml", "[settings]\nA = 1\nA = 2", "line 3: A is given twice"},
		{"p.toml", "[settings]\nA = 1\n[settings]", "line 3: settings is given twice"},
		{"p.toml", "version = 1\nversion.a = 2", "line 2: version is given twice"},
		{"p.toml", "[profiles]\n[[profiles]]", "line 2: profiles is given twice"},
		{"p.yaml", "settings: {<<: 1}", "<< takes keys with values"},
		{"p.conf", "", "end the name with .yaml"},
		{"p.yaml", strings.Repeat("#", maxFileSize+1), "larger than"},
	} {
		path := write(t, c.name, c.text)
		if _, err := Load(path); err == nil || !strings.Contains(err.Error(), c.want) || !strings.Contains(err.Error(), path) {
			t.Errorf("%.80q: got %v, want the file and %q", c.text, err, c.want)
		}
	}
}

// Each of these took a parser, or the plan, time or memory far beyond its size.
var large = []struct{ name, head, repeated, tail, want string }{
	{"deep.toml", "a = ", "[", "", "nested"},
	{"dotted.toml", "a", ".a", " = 1", `unknown key "a"`},
	{"deep.yaml", "a: ", "[", "", "depth"},
	{"deep.json", "", "[", "", "depth"},
	{"settings.yaml", "settings:\n", "  NCCL_V#: 1\n", "", ""},
	{"settings.toml", "[settings]\n", "V# = 1\n", "", ""},
	{"settings.json", `{"settings": {`, "\"V#\": 1,\n", `"V": 1}}`, ""},
	{"merged.yaml", "profiles:\n- settings: &s\n", "    V#: 1\n", "- settings: {<<: *s}", ""},
	{"profiles.toml", "", "[[profiles]]\nsettings = {V = #, PATH = '/#'}\n", "", ""},
	{"words.yaml", "profiles: [{match: {gpu: '", "a#,", "'}}]", ""},
	{"mistakes.yaml", "", "k#: 1\n", "", "more mistakes"},
	{"aliases.yaml", "profiles:\n- &p {settings: {V: " + strings.Repeat("x", 1000) + "}}\n", "- *p\n", "", "aliases"},
}

func largeFile(head, repeated, tail string, size int) string {
	var text strings.Builder
	for i := 0; text.Len() < size-len(head)-100; i++ {
		text.WriteString(strings.ReplaceAll(repeated, "#", strconv.Itoa(i)))
	}
	return head + text.String() + tail
}

func use(path string) error {
	opts, err := Load(path)
	if err != nil {
		return err
	}
	plan, err := nccltune.NewPlan(detectors.ClusterInfo{}, append(opts, nccltune.WithMachine("generic", ""))...)
	plan.Environ(nil)
	return err
}

func TestLargeFiles(t *testing.T) {
	const size = maxFileSize / 8
	for _, c := range large {
		if err := use(write(t, c.name, largeFile(c.head, c.repeated, c.tail, size))); (err == nil) != (c.want == "") || !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%s: got %.200v, want %q", c.name, err, c.want)
		}
	}
}

// The time for each byte should not grow with the size.
func BenchmarkLargeFiles(b *testing.B) {
	for _, c := range large {
		for _, size := range []int{maxFileSize / 4, maxFileSize} {
			b.Run(fmt.Sprint(c.name, "/", size), func(b *testing.B) {
				path := write(b, c.name, largeFile(c.head, c.repeated, c.tail, size))
				b.SetBytes(int64(size))
				for b.Loop() {
					_ = use(path)
				}
			})
		}
	}
}

func TestVariable(t *testing.T) {
	t.Setenv("CLUSTERENV_CONFIG", "")
	if opts, err := Load(""); opts != nil || err != nil {
		t.Errorf("with no file: %v, %v", opts, err)
	}
	t.Setenv("CLUSTERENV_CONFIG", write(t, "p.yaml", "settings: {V: variable}"))
	if got := applied(t, "")["V"]; got != "variable" {
		t.Errorf("V=%q, want the variable's file", got)
	}
	if got := applied(t, write(t, "p.yaml", "settings: {V: argument}"))["V"]; got != "argument" {
		t.Errorf("V=%q, want the argument's file", got)
	}
	t.Setenv("CLUSTERENV_CONFIG", "absent.yaml")
	if _, err := Load(""); err == nil || !strings.Contains(err.Error(), "CLUSTERENV_CONFIG=absent.yaml: no such file") {
		t.Errorf("got %v, want the variable and its value", err)
	}
}

// FuzzRead wants no panic, and no file accepted that NewPlan would refuse.
func FuzzRead(f *testing.F) {
	for format := range parsers {
		text, _ := os.ReadFile("testdata/format1/profiles." + format)
		f.Add(string(text))
	}
	f.Fuzz(func(t *testing.T, text string) {
		for format := range parsers {
			file, err := decode(strings.NewReader(text), format)
			if err != nil {
				continue
			}
			if _, err := nccltune.NewPlan(detectors.ClusterInfo{}, nccltune.WithRoot("testdata"), nccltune.WithEnviron(nil),
				nccltune.WithProfiles(file.profiles("")...), nccltune.WithOptIn(file.OptIn...)); err != nil {
				t.Errorf("%s: %v", format, err)
			}
		}
	})
}
