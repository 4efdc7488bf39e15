package nccltune

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/clusterenv/sdk/internal/launcher/process"
	"github.com/clusterenv/sdk/nccltune/internal/vocabulary"
)

const (
	scriptDeadline  = 5 * time.Second
	maxScriptOutput = 1 << 20
	vendorReason    = "the vendor sets it"
)

// printEnviron reads the script $1 and, even if that ends with exit, prints the
// environment on what was standard output.
const printEnviron = `exec 9>&1 >&2
trap 'for name in $(compgen -e); do printf "%s=%s\0" "$name" "${!name}"; done >&9' EXIT
. "$1"`

// vendorSettings returns the settings of the vendor's own script or file. It is
// complete if there is such a one, to which the built-in table must add nothing.
func (m *machine) vendorSettings() (settings []Setting, complete bool) {
	b := m.fabric
	script, conf := b.facts.fill(b.script), b.facts.fill(b.conf)
	if b.idle != "" {
		return nil, false
	}
	if conf == systemConf || m.isVendorsFile(m.value(confVar)) {
		return nil, true // NCCL reads it by itself
	}
	chosen := m.sourceScript(script)
	if file := chosen[confVar].value; file != "" {
		m.readVendorsConf(chosen, file)
	} else if len(chosen) == 0 && conf != "" {
		m.readVendorsConf(chosen, conf)
	}
	for _, name := range slices.Sorted(maps.Keys(chosen)) {
		s := Setting{Name: name, Value: chosen[name].value, Reason: b.reasonFor(name, chosen[name].value), Source: chosen[name].origin}
		if name == confVar {
			s.PassedOver = "it would outrank your own files, so the plan takes its settings one by one"
		}
		m.vet(&s)
		settings = append(settings, s)
		complete = complete || name != libraryPath
	}
	return settings, complete
}

// isVendorsFile reports whether file is a part of the installed gIB.
func (m *machine) isVendorsFile(file string) bool {
	return m.fabric.network == gibNetwork && strings.HasPrefix(path.Clean(file), gibDir+"/") && m.Exists(file)
}

// reasonFor explains a vendor's setting by the built-in table, if that agrees.
func (b match) reasonFor(name, value string) string {
	for _, a := range slices.Concat(b.loading, b.settings) {
		if a.name == name && b.facts.fill(a.value) == value {
			return a.reason
		}
	}
	return vendorReason
}

// dropForeign keeps only NCCL's variables and the library path.
func dropForeign(chosen map[string]choice) {
	maps.DeleteFunc(chosen, func(name string, c choice) bool {
		if name == libraryPath {
			return c.value == ""
		}
		return !strings.HasPrefix(name, "NCCL_") || name == "NCCL_LIB_DIR" || !vocabulary.ValidName(name)
	})
}

// readVendorsConf adds a file's settings to chosen. Such a file can name a plugin.
func (m *machine) readVendorsConf(chosen map[string]choice, file string) {
	if err := m.CheckTrusted(file); err != nil {
		m.warnf("%s is passed over, since %v", file, err)
		return
	}
	m.readConf(chosen, file, m.Read(file), vendor)
	dropForeign(chosen)
}

// sourceScript returns what a vendor's script sets. A script that cannot be
// trusted, or fails, gives nothing and a warning.
func (m *machine) sourceScript(script string) map[string]choice {
	chosen := map[string]choice{}
	if script == "" || !m.Exists(script) {
		return chosen
	}
	err := m.CheckTrusted(script)
	if stat, _ := os.Stat(m.Path(script)); stat == nil || !stat.Mode().IsRegular() {
		err = errors.New("it is not a regular file; reinstall it")
	}
	var env map[string]string
	if err == nil {
		env, err = m.runScript(script, m.fabric.facts[pluginDir])
	}
	if err != nil {
		m.warnf("%s is passed over for the built-in values, which may be older: %s", script, m.Strip(err.Error()))
	}
	for name, value := range env {
		chosen[name] = choice{value: m.Strip(value), origin: script, by: vendor}
	}
	dropForeign(chosen)
	return chosen
}

// runScript returns the environment that script leaves. It starts from an empty
// one, so that what it sets can be told from what the user has set.
func (m *machine) runScript(script, libDir string) (map[string]string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), m.scriptDeadline)
	defer cancel()
	var stdout, stderr limitedBuffer
	cmd := exec.CommandContext(ctx, "/bin/bash", "--noprofile", "--norc", "-c", printEnviron, "bash", m.Path(script))
	cmd.Env = []string{
		"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/usr/local/nvidia/bin",
		libraryPath + "=", "NCCL_LIB_DIR=" + path.Join(m.root, libDir),
	}
	cmd.Dir, cmd.Stdout, cmd.Stderr = "/", &stdout, &stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = time.Second // for a child of the script that keeps its output open

	switch err := cmd.Run(); {
	case err != nil && ctx.Err() != nil:
		return nil, fmt.Errorf("it did not finish in %v; source it yourself", m.scriptDeadline)
	case err != nil && !errors.Is(err, exec.ErrWaitDelay):
		text := strings.TrimSpace(stderr.data.String())
		last := cmp.Or(text[strings.LastIndexByte(text, '\n')+1:], "no message")
		return nil, fmt.Errorf("%w (%.200s); source it yourself to see why", err, last)
	case stdout.overflowed || !bytes.HasSuffix(stdout.data.Bytes(), []byte{0}):
		return nil, errors.New("its environment could not be read back; source it yourself")
	}
	return process.Parse(strings.Split(stdout.data.String(), "\x00")), nil
}

// A limitedBuffer drops what is written beyond maxScriptOutput.
type limitedBuffer struct {
	data       bytes.Buffer
	overflowed bool
}

func (b *limitedBuffer) Write(p []byte) (int, error) {
	n := min(len(p), maxScriptOutput-b.data.Len())
	b.data.Write(p[:n])
	b.overflowed = b.overflowed || n < len(p)
	return len(p), nil
}
