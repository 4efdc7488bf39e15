package communicator

import (
	"errors"
	"fmt"
	"slices"

	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/cuda/driver"
	"github.com/clusterenv/sdk/internal/cuda/nccl"
)

// A Backend names a back end, or leaves the choice open.
type Backend string

// The back ends.
const (
	Auto Backend = "auto"
	Ring Backend = "ring"
	NCCL Backend = "nccl"
)

// A hello is what a rank brings to the choice of a back end.
type hello struct {
	Host     string
	Group    int // its lowest neighbour: unlike a name, that tells hosts apart
	Process  string
	Wants    Backend
	GPU      driver.Device
	Stream   driver.Stream
	NCCL     nccl.Version
	NCCLPath string
	NoNCCL   string // why it did not load
	NCCLHost string // NCCL_HOSTID
}

// choose returns the back end and the reason for it, given each rank's hello.
func choose(all []hello) (Backend, string, error) {
	wants := all[0].Wants
	if err := disagreement(all, func(h hello) string { return fmt.Sprintf("called cuda.Join with back end %s", h.Wants) }); err != nil {
		return "", "", err
	}
	if wants == Ring {
		return Ring, "the ring was asked for", nil
	}
	if obstacle := ncclObstacle(all, wants == NCCL); obstacle != "" {
		if wants == NCCL {
			return "", "", errors.New(obstacle)
		}
		return Ring, obstacle, nil
	}
	// The ring would hide a broken installation, at a fraction of the speed.
	if err := disagreement(all, func(h hello) string { return fmt.Sprintf("called cuda.Join with NCCL %v", h.NCCL) }); err != nil {
		others := ranksWhere(all, func(h hello) bool { return h.NCCL != all[0].NCCL })
		return "", "", fmt.Errorf("the NCCL of %s differs from rank 0's; install one version on every host, or ask for the ring: %w",
			wire.FormatRanks(others), err)
	}
	if wants == NCCL {
		return NCCL, fmt.Sprintf("NCCL was asked for, and every rank has %v", all[0].NCCL), nil
	}
	return NCCL, fmt.Sprintf("every rank has NCCL %v and a GPU of its own", all[0].NCCL), nil
}

// ncclObstacle returns why NCCL is not to be used, or nothing. If it was asked for, only
// what it is sure to refuse counts.
func ncclObstacle(all []hello, asked bool) string {
	if lacking := ranksWhere(all, func(h hello) bool { return h.NoNCCL != "" }); lacking != nil {
		first := all[lacking[0]]
		return fmt.Sprintf("no NCCL on %s; on %s: %s", wire.FormatRanks(lacking), first.Host, first.NoNCCL)
	}
	// NCCL takes ranks whose NCCL_HOSTID differs to be on different hosts, whatever they share.
	host := func(h hello) string {
		if asked {
			return h.NCCLHost
		}
		return ""
	}
	if ranks := firstAlike(all, func(h hello) string { return host(h) + " " + h.GPU.UUID }); ranks != nil {
		h := all[ranks[0]]
		return fmt.Sprintf("%s share %s on %s, which only the ring allows; NCCL needs a GPU for each rank", wire.FormatRanks(ranks), h.GPU.UUID, h.Host)
	}
	// MIG instances have a UUID each. Before this release NCCL goes by the PCI address, and
	// NVIDIA supports no release on them.
	const tellsInstancesApart nccl.Version = 23007
	ranks := firstAlike(all, func(h hello) string { return fmt.Sprint(host(h), " ", h.Group, " ", h.GPU.PCIAddress) })
	if ranks == nil || asked && all[0].NCCL >= tellsInstancesApart {
		return ""
	}
	h := all[ranks[0]]
	return fmt.Sprintf("%s have MIG instances of the GPU at %s on %s, which only the ring supports; NCCL needs a whole GPU for each rank",
		wire.FormatRanks(ranks), h.GPU.PCIAddress, h.Host)
}

// firstAlike returns the ranks of the first key that several have, or nil.
func firstAlike(all []hello, key func(hello) string) []int {
	seen := map[string]bool{}
	for _, h := range all {
		k := key(h)
		if seen[k] {
			return ranksWhere(all, func(other hello) bool { return key(other) == k })
		}
		seen[k] = true
	}
	return nil
}

func ranksWhere[T any](all []T, test func(T) bool) (ranks []int) {
	for rank, v := range all {
		if test(v) {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}

// disagreement returns an error unless all ranks make the same claim.
func disagreement(all []hello, claim func(hello) string) error {
	first := claim(all[0])
	other := slices.IndexFunc(all, func(h hello) bool { return claim(h) != first })
	if other < 0 {
		return nil
	}
	return &collective.MismatchError{Claims: [2]collective.Claim{
		{Rank: 0, Host: all[0].Host, Text: first},
		{Rank: other, Host: all[other].Host, Text: claim(all[other])},
	}}
}
