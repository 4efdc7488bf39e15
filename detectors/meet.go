package detectors

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/clusterenv/sdk/internal/control"
)

// maxReasons bounds how many failed meetings an error describes.
const maxReasons = 3

// A place is a host where the ranks may meet.
type place struct {
	hosts   []string      // its names or addresses
	root    bool          // this process listens there
	standby bool          // it does if the place turns out to be its own host
	delay   time.Duration // before this rank goes there
}

// meetAtCoordinator is the exchange of launchers that have none of their own.
func (c *claim) meetAtCoordinator(ctx context.Context, m meeting) ([]member, error) {
	return c.meet(ctx, m, place{hosts: []string{m.host}, root: c.Rank == 0, standby: c.LocalRank <= 0})
}

// meet attends a meeting at each place at once, and returns the first that is
// whole. Ranks must number places alike, and list them so that only one can
// be attended by all.
func (c *claim) meet(ctx context.Context, m meeting, places ...place) ([]member, error) {
	if m.settings.RendezvousHost != "" {
		places = []place{{root: c.Rank == 0, standby: c.LocalRank <= 0}}
	}
	var (
		attending sync.WaitGroup
		members   = make([][]member, len(places))
		errs      = make([]error, len(places))
	)
	ctx, cancel := context.WithTimeout(ctx, m.settings.Timeout)
	defer cancel()
	for i, at := range places {
		attending.Go(func() {
			select {
			case <-time.After(at.delay):
			case <-ctx.Done():
				return
			}
			members[i], errs[i] = c.attend(ctx, m, at, i)
			// Others time out by themselves, each with its own reason.
			if !errors.Is(errs[i], context.DeadlineExceeded) {
				cancel()
			}
		})
	}
	attending.Wait()
	var reasons []error
	for i, err := range errs {
		if members[i] != nil {
			return members[i], nil
		}
		if err != nil && !errors.Is(err, context.Canceled) && len(reasons) < maxReasons {
			reasons = append(reasons, err)
		}
	}
	if reasons == nil {
		return nil, context.Cause(ctx)
	}
	return nil, errors.Join(reasons...)
}

func (c *claim) attend(ctx context.Context, m meeting, at place, number int) ([]member, error) {
	proof, err := c.proof(m, at)
	if err != nil {
		return nil, err
	}
	met, err := control.Exchange(ctx, control.Config{
		Job: m.key, Topic: fmt.Sprint("detect/", number),
		Rank: c.Rank, Size: c.WorldSize,
		Coordinator: at.hosts, Root: at.root, Standby: at.standby,
		AvoidPort: m.port, Proof: proof, Settings: m.settings,
	}, m.record)
	var members []member
	for _, peer := range met {
		members = append(members, member{record: peer.Record, addrs: peer.Addrs})
	}
	return members, err
}
