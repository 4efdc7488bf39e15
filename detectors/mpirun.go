package detectors

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/clusterenv/sdk/internal/launcher/address"
	"github.com/clusterenv/sdk/internal/launcher/process"
)

// This file holds the ways to find the other ranks that both versions of Open MPI share.

// pmixLibraries lists where libpmix may be, the launcher's own first. idle is as package pmix takes it.
func pmixLibraries(env Env) (paths []string, idle func() bool, err error) {
	if !env.source().Live() {
		return nil, nil, errors.New("libpmix reads only the process's own variables")
	}
	const soname = "libpmix.so.2"
	if daemon, ok := env.source().Nearest(process.OpenMPIDaemons...); ok {
		// Open MPI 4 may have PMIx built into a plugin.
		paths, idle = []string{daemon.Library("libpmix.so"), daemon.Library("mca_pmix_pmix3x.so")}, daemon.Asleep
	}
	if dir, ok := env.Lookup("OMPI_LIBDIR_LOC"); ok {
		paths = append(paths, filepath.Join(dir, soname))
	}
	return append(paths, soname), idle, nil
}

// underMpirun exchanges at the user's coordinator, or else at the candidates. A
// variable that mpirun was not told to pass on reaches only the ranks on its own
// host, daemon 0. They cannot tell whether the others have it, and so try both.
func (x exchange) underMpirun(ctx context.Context, daemon int, candidates ...rendezvous) ([]member, error) {
	switch {
	case x.named == "" || address.IsLocalOnly(x.named):
	case daemon == 0:
		candidates = append(candidates, x.onRankZero(x.named))
	default:
		candidates = []rendezvous{x.onRankZero(x.named)}
	}
	return x.at(ctx, candidates...)
}

func onMpirunHost(x exchange, addrs []string, daemon int) rendezvous {
	first := x.LocalRank <= 0
	return rendezvous{name: "0", hosts: addrs, root: first && daemon == 0, standby: first && daemon == Unknown}
}

// atMpirun is the way out when the launcher does not tell where any rank is.
// Ranks on mpirun's host check in there. The others do so both there and at
// MASTER_ADDR, which the former may not have, and at any others.
func (x exchange) atMpirun(ctx context.Context, addrs []string, daemon int, why error, others ...rendezvous) ([]member, error) {
	candidates := []rendezvous{onMpirunHost(x, addrs, daemon)}
	if x.host != "" && !address.IsLocalOnly(x.host) && daemon != 0 {
		if candidates = append(candidates, x.onRankZero(x.host)); daemon == Unknown || len(addrs) == 0 {
			candidates = candidates[1:]
		}
	}
	if len(candidates[0].hosts) == 0 && x.settings.RendezvousHost == "" {
		return nil, fmt.Errorf("%w (%w)", errNoCoordinator, why)
	}
	candidates = append(candidates, others...)
	remedy := fmt.Sprintf("the ranks look for each other on mpirun's host because %v; if it runs no rank, pass -x CLUSTERENV_COORDINATOR=HOST with rank 0's host", why)
	if x.named != "" {
		return x.underMpirun(ctx, daemon, candidates...)
	}
	return x.withRemedy(remedy, func(x exchange) ([]member, error) { return x.at(ctx, candidates...) })
}
