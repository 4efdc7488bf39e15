package module_test

import (
	"flag"
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/clusterenv/sdk/internal/testenv/lab"
)

var update = flag.Bool("update", false, "rewrite api.txt from the code")

const apiHeader = `# The exported API. A change that breaks programs needs its upgrade step in CHANGELOG.md.
# Regenerate with: go test ./tests/module -run API -update
`

func TestAPI(t *testing.T) {
	root := lab.Checkout(t)
	file := filepath.Join(root, "api.txt")
	if *update {
		if err := os.WriteFile(file, []byte(apiHeader+strings.Join(exportedAPI(t, root), "\n")+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	text, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	listed := strings.Split(strings.TrimSpace(strings.TrimPrefix(string(text), apiHeader)), "\n")

	for name, env := range map[string][]string{"default": nil, "no cgo": {"CGO_ENABLED=0"}} {
		t.Run(name, func(t *testing.T) {
			api := exportedAPI(t, root, env...)
			for _, line := range listed {
				if !slices.Contains(api, line) {
					t.Errorf("gone or changed; if users gain by that, put the upgrade step in CHANGELOG.md and use -update: %s", line)
				}
			}
			for _, line := range api {
				if !slices.Contains(listed, line) {
					t.Errorf("new; unexport it, or show it in the manual and list it with -update: %s", line)
				}
				if strings.Contains(line, "internal/") {
					t.Errorf("shows an internal type: %s", line)
				}
			}
		})
	}
}

// exportedAPI returns a line for each thing that a user can depend on.
func exportedAPI(t *testing.T, root string, env ...string) []string {
	public := publicPackages(t, root)
	exports := map[string]string{}
	list := run(t, root, env, "go", append([]string{"list", "-export", "-deps", "-f", "{{.ImportPath}} {{.Export}}"}, public...)...)
	for line := range strings.SplitSeq(list, "\n") {
		path, file, _ := strings.Cut(line, " ")
		exports[path] = file
	}
	compiled := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) {
		return os.Open(exports[path])
	})

	var lines []string
	for _, path := range public {
		pkg, err := compiled.Import(path)
		if err != nil {
			t.Fatal(err)
		}
		for _, name := range pkg.Scope().Names() {
			if object := pkg.Scope().Lookup(name); object.Exported() {
				for _, feature := range features(object) {
					lines = append(lines, shortPath(pkg)+": "+feature)
				}
			}
		}
	}
	return lines
}

func shortPath(pkg *types.Package) string {
	return strings.TrimPrefix(pkg.Path(), module+"/")
}

func features(object types.Object) []string {
	qualify := func(pkg *types.Package) string {
		if pkg == object.Pkg() {
			return ""
		}
		return shortPath(pkg)
	}
	declaration := types.ObjectString(object, qualify)
	if constant, ok := object.(*types.Const); ok {
		return []string{declaration + " = " + constant.Val().ExactString()}
	}
	name, ok := object.(*types.TypeName)
	if !ok || name.IsAlias() || types.IsInterface(name.Type()) {
		return []string{declaration} // an interface is one line, since a new method breaks it too
	}

	lines := []string{declaration}
	if fields, ok := name.Type().Underlying().(*types.Struct); ok {
		lines[0] = "type " + types.TypeString(name.Type(), qualify) + " struct"
		if types.Comparable(name.Type()) && anyExported(fields) {
			lines = append(lines, lines[0]+", comparable")
		}
		for i := range fields.NumFields() {
			if field := fields.Field(i); field.Exported() {
				line := fmt.Sprintf("field %s.%s %s %s", name.Name(), field.Name(), types.TypeString(field.Type(), qualify), fields.Tag(i))
				lines = append(lines, strings.TrimSpace(line))
			}
		}
	}
	for method := range types.NewMethodSet(types.NewPointer(name.Type())).Methods() {
		if method.Obj().Exported() {
			receiver := "*" + name.Name()
			if types.NewMethodSet(name.Type()).Lookup(nil, method.Obj().Name()) != nil {
				receiver = name.Name()
			}
			signature := strings.TrimPrefix(types.TypeString(method.Type(), qualify), "func")
			lines = append(lines, fmt.Sprintf("func (%s) %s%s", receiver, method.Obj().Name(), signature))
		}
	}
	return lines
}

func anyExported(s *types.Struct) bool {
	return slices.ContainsFunc(slices.Collect(s.Fields()), (*types.Var).Exported)
}
