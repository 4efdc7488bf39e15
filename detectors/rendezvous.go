package detectors

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/clusterenv/sdk/internal/auth"
	"github.com/clusterenv/sdk/internal/control"
	"github.com/clusterenv/sdk/internal/launcher/address"
	"github.com/clusterenv/sdk/internal/sys"
)

// maxReasons bounds how many failed rendezvous an error describes.
const maxReasons = 3

// A rendezvous is a host at which the ranks may check in to exchange over TCP.
type rendezvous struct {
	name    string        // tells it from the others of one exchange; the same on all ranks
	hosts   []string      // the host's names or addresses
	root    bool          // this process listens there
	standby bool          // it does if the host turns out to be its own
	delay   time.Duration // before this rank checks in
	// locate, if set, gives the host once the delay is over, or "" to leave this rendezvous out.
	locate func(context.Context) string
}

// onRankZero is the rendezvous on rank 0's host.
func (x exchange) onRankZero(hosts ...string) rendezvous {
	return rendezvous{name: "coordinator", hosts: hosts, root: x.Rank == 0, standby: x.LocalRank <= 0}
}

// atCoordinator is the exchange of launchers that have none of their own.
func (x exchange) atCoordinator(ctx context.Context) ([]member, error) {
	return x.at(ctx, x.onRankZero(x.host))
}

// atCoordinatorOr exchanges at CLUSTERENV_COORDINATOR, or without that at r. It
// serves launchers that give all ranks the same variables.
func (x exchange) atCoordinatorOr(ctx context.Context, r rendezvous) ([]member, error) {
	if x.named != "" && !address.IsLocalOnly(x.named) {
		r = x.onRankZero(x.named)
	}
	return x.at(ctx, r)
}

// at checks in at every rendezvous at once, and returns the members of the first
// that all ranks reach. Ranks must choose them so that there is only one such.
func (x exchange) at(ctx context.Context, candidates ...rendezvous) ([]member, error) {
	if x.settings.RendezvousHost != "" {
		candidates = []rendezvous{x.onRankZero()}
	}
	var (
		running sync.WaitGroup
		members = make([][]member, len(candidates))
		errs    = make([]error, len(candidates))
	)
	ctx, cancel := context.WithTimeout(ctx, x.settings.Timeout)
	defer cancel()
	for i, r := range candidates {
		running.Go(func() {
			if !sys.Sleep(ctx, r.delay) {
				return
			}
			if r.locate != nil {
				if r.hosts = []string{r.locate(ctx)}; r.hosts[0] == "" {
					return
				}
			}
			members[i], errs[i] = x.checkIn(ctx, r)
			// Others time out by themselves, each with its own reason.
			if !errors.Is(errs[i], context.DeadlineExceeded) {
				cancel()
			}
		})
	}
	running.Wait()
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

// withRemedy runs an exchange that may wait in vain, and puts the remedy in its log and its timeout.
func (x exchange) withRemedy(remedy string, at func(exchange) ([]member, error)) ([]member, error) {
	x.settings.Log = x.settings.Log.With("hint", remedy)
	members, err := at(x)
	if errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("%w; %s", err, remedy)
	}
	return members, err
}

func (x exchange) checkIn(ctx context.Context, r rendezvous) ([]member, error) {
	// The number of nodes is left out, since only some ranks may know it yet.
	proof, err := auth.Choose(auth.Job{
		Launcher: x.Launcher, Size: x.WorldSize, Coordinator: r.hosts, NodeAddrs: x.NodeAddrs,
		Settings: x.settings, Getenv: x.env.Get,
	})
	if err != nil {
		return nil, err
	}
	peers, err := control.Exchange(ctx, control.Config{
		Job: x.key, Topic: "detect/" + r.name,
		Rank: x.Rank, Size: x.WorldSize,
		Coordinator: r.hosts, Root: r.root, Standby: r.standby,
		AvoidPort: x.port, Proof: proof, Settings: x.settings,
	}, x.record)
	var members []member
	for _, peer := range peers {
		members = append(members, member{record: peer.Record, addrs: peer.Addrs})
	}
	return members, err
}
