package auth

import (
	"bytes"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/clusterenv/sdk/internal/launcher/munge"
)

const (
	// mungeLabel starts the payload, so that no credential that the user made for another purpose passes for a key.
	mungeLabel = "clusterenv session key\x00"
	// mungeReuse is how long one credential serves, well within MUNGE's five minutes.
	mungeReuse = 30 * time.Second
)

// mungeUser sends the key in a MUNGE credential that only this user can decode.
type mungeUser struct {
	daemon munge.Daemon
	uid    uint32 // as the daemon sees it, which differs in a user namespace

	mu         sync.Mutex
	credential []byte
	made       time.Time
}

// newMUNGEUser fails if no daemon answers at socket.
func newMUNGEUser(socket string) (*mungeUser, error) {
	daemon := munge.Daemon(socket)
	credential, err := daemon.Encode(nil, munge.AnyUser)
	if err != nil {
		return nil, err
	}
	own, err := daemon.Decode(credential)
	return &mungeUser{daemon: daemon, uid: own.From}, err
}

func (m *mungeUser) issue(_ net.Conn, _ string, k key) (_ []byte, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.credential == nil || time.Since(m.made) > mungeReuse {
		m.made = time.Now()
		m.credential, err = m.daemon.Encode(append([]byte(mungeLabel), k[:]...), m.uid)
	}
	return m.credential, err
}

func (m *mungeUser) redeem(_ net.Conn, issued []byte) (key, error) {
	if len(issued) == 0 {
		return key{}, fmt.Errorf("the other end could not make a MUNGE credential; check munged there, or %s", setSecret)
	}
	got, err := m.daemon.Decode(issued)
	if munge.Rejected(err) {
		return key{}, fmt.Errorf("%w (%w)", ErrOtherUser, err)
	}
	if err != nil {
		return key{}, err
	}
	// Anyone can make a credential for this user, so its maker matters too.
	payload, labelled := bytes.CutPrefix(got.Payload, []byte(mungeLabel))
	if got.From != m.uid || got.For != m.uid || !labelled || len(payload) != len(key{}) {
		return key{}, ErrOtherUser
	}
	return key(payload), nil
}
