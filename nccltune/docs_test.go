package nccltune

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "rewrite the tables of docs/tuning.md")

const (
	manual     = "../docs/tuning.md"
	manualMark = "<!-- The rest is generated: go test ./nccltune -run TestManual -update -->\n"
)

func TestManual(t *testing.T) {
	data, err := os.ReadFile(manual)
	if err != nil {
		t.Fatal(err)
	}
	prose, tables, ok := strings.Cut(string(data), manualMark)
	switch want := profileTables(); {
	case !ok:
		t.Errorf("%s lacks the line %s", manual, manualMark)
	case *update:
		if err := os.WriteFile(manual, []byte(prose+manualMark+want), 0o644); err != nil {
			t.Fatal(err)
		}
	case tables != want:
		t.Errorf("%s is out of date: %s", manual, manualMark)
	}
}

func profileTables() string {
	var w strings.Builder
	w.WriteString("\n| Profile | Recognised by | Container mounts | Source | Has run there |\n|---|---|---|---|---|\n")
	for _, b := range builtins {
		var mounts []string
		for _, m := range b.mounts {
			mounts = append(mounts, "`"+m.Path+"`")
		}
		fmt.Fprintf(&w, "| `%s` | %s | %s | %s | no |\n", b.name, b.evidence, strings.Join(mounts, ", "), b.source)
	}
	for _, b := range builtins {
		all := slices.Concat(b.loading, b.settings)
		if len(all) == 0 {
			continue
		}
		fmt.Fprintf(&w, "\n### %s\n\n", b.name)
		var own []string
		for _, file := range []string{b.script, b.conf} {
			if file != "" {
				own = append(own, "`"+file+"`")
			}
		}
		if own != nil {
			fmt.Fprintf(&w, "The vendor's %s takes the place of this table", strings.Join(own, ", or else "))
			if b.loading != nil {
				w.WriteString(", but for the rows marked *")
			}
			w.WriteString(".\n\n")
		}
		w.WriteString("| Setting | Reason | Only |\n|---|---|---|\n")
		for i, a := range all {
			mark, when := "", strings.ReplaceAll(a.when, "BM.GPU.", "")
			if own != nil && i < len(b.loading) {
				mark = " *"
			}
			fmt.Fprintf(&w, "| `%s=%s`%s | %s | %s |\n", a.name, a.value, mark, a.reason, when)
		}
	}
	return w.String()
}
