package module_test

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/clusterenv/sdk/internal/testenv/lab"
)

const version = "v0.0.1"

// publish commits the working tree to a new repository, and tags it.
func publish(t *testing.T) (repository string) {
	if testing.Short() {
		t.Skip("builds the module afresh")
	}
	git, root := lab.Tool(t, "git"), lab.Checkout(t)
	repository = t.TempDir()
	isolated := []string{"GIT_CONFIG_GLOBAL=" + os.DevNull, "GIT_DIR=" + filepath.Join(repository, ".git")}
	run(t, repository, isolated, git, "init", "-q")
	run(t, root, isolated, git, "--work-tree=.", "add", "--all")
	run(t, repository, isolated, git, "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-q", "-m", "test")
	run(t, repository, isolated, git, "tag", version)
	run(t, repository, isolated, git, "reset", "-q", "--hard")
	return repository
}

// wantWorking runs an installed command far from any source.
func wantWorking(t *testing.T, binary string) {
	t.Helper()
	if got := run(t, t.TempDir(), nil, binary, "--version"); got != "clusterenv version "+version {
		t.Errorf("--version printed %q", got)
	}
	run(t, t.TempDir(), nil, binary, "doctor", "-n", "2")
}

func TestLongFromAGitURL(t *testing.T) {
	lab.Long(t)
	repository := publish(t)
	run(t, repository, nil, "go", "mod", "download")
	bin := t.TempDir()
	// The module comes from the repository and its dependencies from this
	// machine's cache, into a cache that goes with the test.
	env := []string{
		"GIT_ALLOW_PROTOCOL=file", "GIT_CONFIG_COUNT=1",
		"GIT_CONFIG_KEY_0=url.file://" + repository + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + module,
		"GOPRIVATE=" + module, "GONOPROXY=" + module, "GOSUMDB=off", "GOWORK=off",
		"GOPROXY=file://" + run(t, repository, nil, "go", "env", "GOMODCACHE") + "/cache/download",
		"GOMODCACHE=" + t.TempDir(), "GOBIN=" + bin, "GOFLAGS=-modcacherw -trimpath",
	}

	t.Run("go install", func(t *testing.T) {
		run(t, t.TempDir(), env, "go", "install", module+"/cmd/clusterenv@"+version)
		wantWorking(t, filepath.Join(bin, "clusterenv"))
	})

	t.Run("another module", func(t *testing.T) {
		dir := t.TempDir()
		if err := os.CopyFS(dir, os.DirFS(filepath.Join(repository, "examples", "train"))); err != nil {
			t.Fatal(err)
		}
		imports := "package main\n"
		for _, path := range publicPackages(t, repository) {
			imports += fmt.Sprintf("import _ %q\n", path)
		}
		if err := os.WriteFile(filepath.Join(dir, "imports.go"), []byte(imports), 0o644); err != nil {
			t.Fatal(err)
		}
		run(t, dir, env, "go", "mod", "init", "example.com/elsewhere")
		run(t, dir, env, "go", "get", module+"@"+version)
		if out := run(t, dir, env, "go", "run", "-mod=mod", "."); !strings.Contains(out, "ranks 1 step 100") {
			t.Errorf("got %q", out)
		}
	})
}

func TestLongFromAnArchive(t *testing.T) {
	lab.Long(t)
	if runtime.GOOS != "linux" {
		t.Skip("releases are built on Linux")
	}
	repository, dist := publish(t), t.TempDir()
	targets := []string{"linux-" + runtime.GOARCH + "-static"}
	if run(t, repository, nil, "go", "env", "CGO_ENABLED") == "1" {
		targets = append(targets, "linux-"+runtime.GOARCH)
	}
	run(t, t.TempDir(), []string{"DIST=" + dist, "VERSION="}, filepath.Join(repository, "scripts", "release"), targets...)
	run(t, dist, nil, "sha256sum", "--check", "clusterenv-"+version+".sha256")
	for _, target := range targets {
		name := "clusterenv-" + version + "-" + target
		run(t, dist, nil, "tar", "-xzf", name+".tar.gz")
		wantWorking(t, filepath.Join(dist, name, "clusterenv"))
		for _, file := range []string{"LICENSE", "README.md", "licenses/github.com/spf13/cobra/LICENSE.txt"} {
			if _, err := os.Stat(filepath.Join(dist, name, file)); err != nil {
				t.Error(err)
			}
		}
	}
}
