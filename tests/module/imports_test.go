package module_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/clusterenv/sdk/internal/testenv/lab"
)

const (
	sys       = "golang.org/x/sys/"
	protowire = "google.golang.org/protobuf/encoding/protowire"
	viper     = "github.com/spf13/viper"
	nvml      = "github.com/NVIDIA/go-nvml/"
)

// mayLink says which public packages and which other modules' packages each
// public package may bring into a program. What those others import comes with them.
var mayLink = map[string][]string{
	"/clusterenv":                {"/detectors"},
	"/detectors":                 nil,
	"/collective":                {"/detectors"},
	"/collective/collectivetest": {"/detectors", "/collective"},
	"/collective/cuda":           {"/detectors", "/collective"},
	"/launch":                    {"/clusterenv", "/detectors", "/collective"},
	"/nccltune":                  {"/detectors"},
	"/nccltune/config":           {"/detectors", "/nccltune", viper, "github.com/pelletier/go-toml/", "go.yaml.in/yaml/", "golang.org/x/text/"},
	"/nccltune/bucket":           {"/detectors", "/nccltune"},
	"/nccltune/hostfile":         {"/detectors", "/nccltune", "/collective", "cloud.google.com/go/compute/metadata"},
	"/nccltune/gpu":              {"/detectors", "/nccltune", nvml},
}

// A program that only detects, tunes or joins links no viper, NVML, cobra or gRPC.
func TestImportRules(t *testing.T) {
	root := lab.Checkout(t)
	public := publicPackages(t, root)
	for _, path := range public {
		allowed, known := mayLink[strings.TrimPrefix(path, module)]
		if !known {
			t.Errorf("%s is public: add it to mayLink, or move it under internal", path)
			continue
		}
		allowed = append(slices.Clone(allowed), sys, protowire)
		const ownImports = `{{if and .Module .Module.Main}}{{range .Imports}}{{$.ImportPath}} {{.}}{{"\n"}}{{end}}{{end}}`
		for line := range strings.Lines(run(t, root, []string{"CGO_ENABLED=1"}, "go", "list", "-deps", "-f", ownImports, path)) {
			from, to, _ := strings.Cut(strings.TrimSpace(line), " ")
			host, _, _ := strings.Cut(to, "/")
			ok := !strings.Contains(host, ".")
			if rest, own := strings.CutPrefix(to, module); own {
				ok = !slices.Contains(public, to) || slices.Contains(allowed, rest)
			} else {
				ok = ok || slices.ContainsFunc(allowed, func(a string) bool { return strings.Contains(a, ".") && strings.HasPrefix(to, a) })
			}
			if !ok {
				t.Errorf("%s links %s, through %s", path, to, from)
			}
		}
	}
}

func TestDetectionLinksNothingHeavy(t *testing.T) {
	for path := range strings.FieldsSeq(run(t, lab.Checkout(t), nil, "go", "list", "-deps", module+"/clusterenv")) {
		for _, heavy := range []string{"cpu", "cuda", "schedule", "transport", "cli", "testenv"} {
			if strings.HasPrefix(path+"/", module+"/internal/"+heavy+"/") {
				t.Errorf("a program that only detects links %s", path)
			}
		}
	}
}

// Users inherit go.mod's requirements, and go install refuses a replace.
func TestGoMod(t *testing.T) {
	text := run(t, lab.Checkout(t), nil, "go", "mod", "edit", "-print")
	for _, word := range []string{"replace ", "google.golang.org/grpc", "mmcloughlin/avo", "modal-labs"} {
		if strings.Contains(text, word) {
			t.Errorf("go.mod has %q; that belongs in a module under tools", word)
		}
	}
}
