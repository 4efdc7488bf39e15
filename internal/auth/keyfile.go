package auth

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"syscall"
	"time"
)

const (
	keyFileName = ".clusterenv/key" // under the home directory
	minKeySize  = 16
	maxKeySize  = 4 << 10
	// keyFileDelay is how long a network file system may take to show a file that another host has made.
	keyFileDelay = 5 * time.Second
)

// keyFilePath returns the key file's place under home, or under the account's home if that is "".
func keyFilePath(home string) (string, error) {
	if home == "" {
		account, err := user.Current()
		if err != nil || account.HomeDir == "" {
			return "", errors.New("HOME is not set")
		}
		home = account.HomeDir
	}
	return filepath.Join(home, keyFileName), nil
}

// readKeyFile returns the key in a file that only this user can read or write.
func readKeyFile(path string) (string, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0) // a named pipe would block
	if err != nil {
		return "", err
	}
	defer file.Close()
	info, err := file.Stat()
	switch {
	case err != nil:
		return "", err
	case !info.Mode().IsRegular() || int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid():
		return "", fmt.Errorf("%s is not a file of this user's; remove it", path)
	case info.Mode().Perm()&0o077 != 0:
		return "", fmt.Errorf("%s is open to other users (mode %04o); remove it, to have a new one made", path, info.Mode().Perm())
	}
	text, err := io.ReadAll(io.LimitReader(file, maxKeySize+1))
	if err != nil {
		return "", err
	}
	secret := bytes.TrimSpace(bytes.TrimPrefix(text, []byte("\ufeff")))
	if len(secret) < minKeySize || len(text) > maxKeySize {
		return "", fmt.Errorf("%s must hold %d to %d bytes; remove it, to have a new one made", path, minKeySize, maxKeySize)
	}
	return string(secret), nil
}

// readOrMakeKeyFile makes the file if there is none. Any number of ranks may do
// so at once: each writes a file of its own, and only one can link it into place.
func readOrMakeKeyFile(path string) (string, error) {
	secret, err := readKeyFile(path)
	if !errors.Is(err, fs.ErrNotExist) {
		return secret, err
	}
	// Not MkdirAll: a home directory that is missing here is not one that the hosts share.
	if err := os.Mkdir(filepath.Dir(path), 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return "", err
	}
	draft, err := os.CreateTemp(filepath.Dir(path), "key")
	if err != nil {
		return "", err
	}
	defer os.Remove(draft.Name())
	_, err = draft.WriteString(rand.Text() + "\n")
	if err = errors.Join(err, draft.Sync(), draft.Close()); err != nil {
		return "", err
	}
	if err := os.Link(draft.Name(), path); err != nil && !errors.Is(err, fs.ErrExist) {
		return "", err
	}
	for start := time.Now(); ; time.Sleep(keyFileDelay / 50) {
		if secret, err = readKeyFile(path); !errors.Is(err, fs.ErrNotExist) || time.Since(start) > keyFileDelay {
			return secret, err
		}
	}
}
