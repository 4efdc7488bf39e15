package sysroot

import (
	"errors"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/clusterenv/sdk/internal/testenv/lab"
)

// TestRootlessContainer runs itself in a user namespace that does not map root,
// whose files then belong to the overflow user.
func TestRootlessContainer(t *testing.T) {
	const insideVar = "SYSROOT_TEST_INSIDE"
	if os.Getenv(insideVar) != "" {
		stat, err := os.Stat("/usr/lib")
		if err != nil || stat.Sys().(*syscall.Stat_t).Uid == 0 {
			t.Fatalf("root's files still show as root's: %v", err)
		}
		if err := Root("/").CheckTrusted("/bin/sh"); err != nil {
			t.Errorf("root's own file: %v", err)
		}
		if err := Root("/").CheckTrusted("/tmp"); err == nil || !strings.Contains(err.Error(), "others can write") {
			t.Errorf("root's directory that all can write to: %v", err)
		}
		return
	}

	outer := os.Geteuid()
	if outer == 0 {
		outer = 12345
	}
	cmd := exec.Command("/proc/self/exe", "-test.run=^TestRootlessContainer$")
	cmd.Dir, cmd.Env = "/", []string{insideVar + "=1"}
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: 0, HostID: outer, Size: 1}},
	}
	out, err := cmd.CombinedOutput()
	if _, failed := errors.AsType[*exec.ExitError](err); failed {
		t.Errorf("%v\n%s", err, out)
	} else if err != nil {
		lab.Missing(t, "user namespaces: %v", err)
	}
}
