package auth

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"strconv"
	"syscall"
	"testing"
)

func TestSocketOwner(t *testing.T) {
	for name, owner := range map[string]func(_, _ netip.AddrPort) (int, error){"sock_diag": ownerBySockDiag, "proc": ownerByProc} {
		for _, address := range []string{"127.0.0.1:0", "[::1]:0"} {
			t.Run(name+"/"+address, func(t *testing.T) {
				near, far := connect(t, address)
				local, remote := endpoint(near.LocalAddr()), endpoint(near.RemoteAddr())
				want := os.Geteuid()
				if want == 0 { // a socket's owner follows its file's
					want = 4242
					raw, _ := near.(*net.TCPConn).SyscallConn()
					_ = raw.Control(func(fd uintptr) { _ = os.Chown("/proc/self/fd/"+strconv.Itoa(int(fd)), want, -1) })
					if err := checkUser(far); !errors.Is(err, ErrRefused) {
						t.Errorf("another user's connection: %v", err)
					}
				}
				uid, err := owner(local, remote)
				if errors.Is(err, syscall.EPROTONOSUPPORT) {
					t.Skip("this kernel or emulator has no sock_diag")
				}
				if uid != want || err != nil {
					t.Errorf("got user %d, %v; want %d", uid, err, want)
				}
				near.Close()
				if uid, err := owner(local, remote); err == nil {
					t.Errorf("a closed connection passes for user %d's", uid)
				}
			})
		}
	}
}

// BenchmarkCheckIn measures what a proof adds to a rank's start.
func BenchmarkCheckIn(b *testing.B) {
	socket := startMUNGE(b)
	home := b.TempDir()
	for name, choose := range map[string]func() *Proof{
		"user": func() *Proof { return distributed(byUser, sameUser{}) },
		"munge": func() *Proof {
			user, _ := newMUNGEUser(socket)
			return distributed(byMUNGE, user)
		},
		"key file": func() *Proof {
			secret, _ := readOrMakeKeyFile(home + "/" + keyFileName)
			return shared(byKeyFile, secret)
		},
	} {
		b.Run(name, func(b *testing.B) {
			root := choose()
			for b.Loop() {
				near, far := connect(b, "127.0.0.1:0")
				if _, err, _ := shake(near, far, choose(), root); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
