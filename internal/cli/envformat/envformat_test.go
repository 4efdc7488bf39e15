package envformat

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/clusterenv/sdk/internal/sys"
	"github.com/clusterenv/sdk/internal/testenv/lab"
)

// hostile returns values that would create a file, or change, if a shell took
// any part of them for code.
func hostile() []string {
	values := []string{
		"", "plain", " two  words ", "-n", "--", "~", "~root", "a:~/b", "*", "?", "[a-z]", "{a,b}", "!!", "#x", "a #x", "%self",
		"$HOME", "${HOME}", "$(touch x)", "`touch x`", "(touch x)", "; touch x", "& touch x", "| touch x", "> x",
		"'", "''", `"`, `\`, `\\`, `\'`, `\n`, `'; touch x; '`, `\'; touch x; #`, `"; touch x; "`, `'$(touch x)`, `\$(touch x)`,
		"\n", "a\ntouch x\n", "a\\\nb", "a\r\nb", "\t", "\x1b[2J", "\x01\x7f", "ü€😀", "=", "a=b",
	}
	const alphabet = "'\"\\$`(){};&|<>*~#! \n=a"
	random := rand.New(rand.NewPCG(1, 2))
	for range 300 {
		value := make([]byte, random.IntN(12))
		for i := range value {
			value[i] = alphabet[random.IntN(len(alphabet))]
		}
		values = append(values, string(value))
	}
	return values
}

func named(values []string) []string {
	var vars []string
	for i, value := range values {
		vars = append(vars, fmt.Sprintf("V%d=%s", i, value))
	}
	return vars
}

func TestShellsReadBackTheText(t *testing.T) {
	vars := append(named(append(hostile(), "\xff\xfe'")), "LD_LIBRARY_PATH=/a b:/c")
	for _, tt := range []struct {
		shell  string
		format Format
		script string
	}{
		{"sh", Sh, `eval "$(cat vars)"`},
		{"sh", Sh, `. ./vars`},
		{"bash", Sh, `eval "$(cat vars)"`},
		{"fish", Fish, `cat vars | source`},
		{"sh", Dotenv, `set -a; . ./vars`},
		{"bash", Dotenv, `set -a; . ./vars`},
	} {
		t.Run(tt.shell+"/"+string(tt.format), func(t *testing.T) {
			text, err := tt.format.Encode(vars)
			if err != nil {
				t.Fatal(err)
			}
			dir := t.TempDir()
			if err := os.WriteFile(filepath.Join(dir, "vars"), text, 0o600); err != nil {
				t.Fatal(err)
			}
			cmd := exec.Command(lab.Tool(t, tt.shell), "-c", tt.script+"; env -0")
			cmd.Dir, cmd.Env = dir, []string{"PATH=/usr/bin:/bin", "HOME=" + t.TempDir(), "LANG=C.UTF-8"}
			var stderr strings.Builder
			cmd.Stderr = &stderr
			out, err := cmd.Output()
			if err != nil || stderr.Len() > 0 {
				t.Fatalf("%v: %s", err, &stderr)
			}
			env := strings.Split(string(out), "\x00")
			for _, entry := range vars {
				name, want, _ := strings.Cut(entry, "=")
				if got, set := sys.LookupEnv(env, name); !set || got != want {
					t.Errorf("%s is %q, want %q", name, got, want)
				}
			}
			if files, _ := os.ReadDir(dir); len(files) != 1 {
				t.Errorf("a value ran as code, and left %v", files)
			}
		})
	}
}

func TestJSONReadsBack(t *testing.T) {
	values := hostile()
	text, err := JSON.Encode(named(values))
	var got map[string]string
	if err != nil || json.Unmarshal(text, &got) != nil || len(got) != len(values) {
		t.Fatalf("got %s, %v", text, err)
	}
	for i, want := range values {
		if value := got[fmt.Sprint("V", i)]; value != want {
			t.Errorf("got %q, want %q", value, want)
		}
	}
}

func TestFiles(t *testing.T) {
	vars := []string{"C=it's $5", `B={"a":1}`, "A=node9:80"}
	for format, want := range map[Format]string{
		Dotenv: "A=node9:80\nB='{\"a\":1}'\nC=\"it's \\$5\"\n",
		Docker: "A=node9:80\nB={\"a\":1}\nC=it's $5\n",
	} {
		if got, err := format.Encode(vars); string(got) != want {
			t.Errorf("%s: got %q, %v; want %q", format, got, err, want)
		}
	}
}

func TestRefusals(t *testing.T) {
	for _, tt := range []struct {
		format      Format
		entry, want string
	}{
		{Sh, "A;touch x=1", "cannot name a variable"},
		{Fish, "1A=1", "cannot name a variable"},
		{Sh, "A=\x00", "NUL"},
		{JSON, "A=\xff", "not UTF-8"},
		{Docker, "A=1\nB=2", "line break"},
	} {
		if got, err := tt.format.Encode([]string{"OK=1", tt.entry}); got != nil || err == nil || !strings.Contains(err.Error(), tt.want) {
			t.Errorf("%s of %q: got %q, %v; want an error with %q", tt.format, tt.entry, got, err, tt.want)
		}
	}
}
