package auth

import (
	"crypto/rand"
	"errors"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/clusterenv/sdk/internal/launcher/munge"
	"github.com/clusterenv/sdk/internal/testenv/lab"
)

// startMUNGE runs a munged with a key of its own, and returns its socket.
func startMUNGE(t testing.TB) string {
	t.Helper()
	munged, dir := lab.Tool(t, "munged"), t.TempDir()
	socket := filepath.Join(dir, "s")
	if err := os.WriteFile(dir+"/key", []byte(rand.Text()+rand.Text()), 0o600); err != nil {
		t.Fatal(err)
	}
	cmd := exec.CommandContext(t.Context(), munged, "--foreground", "--force",
		"--socket="+socket, "--key-file="+dir+"/key", "--pid-file="+dir+"/pid", "--seed-file="+dir+"/seed")
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cmd.Wait() })
	for start := time.Now(); ; time.Sleep(10 * time.Millisecond) {
		if _, err := newMUNGEUser(socket); err == nil {
			return socket
		} else if time.Since(start) > time.Minute {
			t.Fatal(err)
		}
	}
}

func TestMUNGE(t *testing.T) {
	socket, otherCluster := startMUNGE(t), startMUNGE(t)
	userOf := func(socket string) *mungeUser {
		user, err := newMUNGEUser(socket)
		if err != nil || int(user.uid) != os.Geteuid() {
			t.Fatalf("got %+v, %v", user, err)
		}
		return user
	}
	root := distributed(byMUNGE, userOf(socket))
	for range 3 { // the ranks of a host decode the same credential
		near, far := net.Pipe()
		if session, err, _ := shake(near, far, distributed(byMUNGE, userOf(socket)), root); err != nil || session.key != root.key {
			t.Fatal(err)
		}
	}

	user, labelled := userOf(socket), append([]byte(mungeLabel), make([]byte, len(key{}))...)
	for name, c := range map[string]struct {
		socket  string
		payload []byte
		uid     uint32
	}{
		"for another user":    {socket, labelled, user.uid + 1},
		"readable by all":     {socket, labelled, munge.AnyUser},
		"for another purpose": {socket, make([]byte, len(key{})), user.uid},
		"of another cluster":  {otherCluster, labelled, user.uid},
	} {
		credential, err := munge.Daemon(c.socket).Encode(c.payload, c.uid)
		if err != nil {
			t.Fatal(err)
		}
		if _, err := user.redeem(nil, credential); !errors.Is(err, ErrRefused) {
			t.Errorf("a credential %s: %v", name, err)
		}
	}
}
