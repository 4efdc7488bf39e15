package control

import (
	"errors"
	"fmt"
	"os"
	"syscall"
	"testing"

	"github.com/clusterenv/sdk/internal/auth"
	"github.com/clusterenv/sdk/internal/control/wire"
)

func TestSearchKeepsTheMostTellingObstacle(t *testing.T) {
	firstPort, laterPort := fmt.Errorf("first port: %w", syscall.ECONNREFUSED), fmt.Errorf("later port: %w", syscall.ECONNREFUSED)
	unknownName := errors.New("no such host")
	for _, c := range []struct {
		attempts []error
		want     error
	}{
		{[]error{firstPort, laterPort}, firstPort},
		{[]error{unknownName, firstPort}, firstPort},
		{[]error{firstPort, auth.ErrNotListed, laterPort, wire.ErrStranger, os.ErrDeadlineExceeded}, auth.ErrNotListed},
		{[]error{auth.ErrNotListed, auth.ErrRefused, auth.ErrNotListed, laterPort}, auth.ErrRefused},
	} {
		s := &search{rendezvous: new(rendezvous)}
		for _, err := range c.attempts {
			s.note(t.Context(), err)
		}
		if got := s.whyNot(); got != c.want.Error() {
			t.Errorf("after %q the obstacle is %q, want %q", c.attempts, got, c.want)
		}
	}
}
