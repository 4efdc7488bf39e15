package nccltune

import (
	"fmt"
	"slices"
	"strings"

	"github.com/clusterenv/sdk/nccltune/internal/vocabulary"
)

// A Mount is a path of the host that a container needs, at the same place.
type Mount struct {
	Path string `json:"path"`
	// Device is true for a device, or a directory of them, which a container
	// needs permission to open, and locked memory to use.
	Device bool   `json:"device"`
	Reason string `json:"reason"`
}

// mountsOf returns what a container needs for the machine's profiles.
func (m *machine) mountsOf(matches []*match) []Mount {
	mounts := []Mount{}
	for _, b := range matches {
		for _, mount := range b.mounts {
			if mount.Path = b.facts.fill(mount.Path); mount.Path != "" && (m.unseen() || m.Exists(mount.Path)) {
				mounts = append(mounts, mount)
			}
		}
	}
	for _, card := range m.slingshotCards() {
		if m.Exists("/dev/" + card) {
			mounts = append(mounts, Mount{Path: "/dev/" + card, Device: true, Reason: "a Slingshot card"})
		}
	}
	if m.Exists(defaultTopology) {
		mounts = append(mounts, Mount{Path: defaultTopology, Reason: "the topology file that NCCL reads by default"})
	}
	return mounts
}

// ContainerArgs returns the arguments that give a container the plan's mounts.
// The runtime is "docker" (for docker run), "pyxis" (for srun) or "apptainer"
// (for apptainer exec). A plan with no mounts needs no arguments.
func (p Plan) ContainerArgs(runtime string) ([]string, error) {
	if err := vocabulary.Check("container runtime", runtime, "docker", "pyxis", "apptainer"); err != nil {
		return nil, fmt.Errorf("nccltune: %w", err)
	}
	var docker, binds []string
	for _, m := range p.Mounts {
		bind := m.Path + ":" + m.Path
		binds = append(binds, bind)
		if m.Device {
			docker = append(docker, "--device="+m.Path)
		} else {
			docker = append(docker, "--volume="+bind)
		}
	}
	if slices.ContainsFunc(p.Mounts, func(m Mount) bool { return m.Device }) {
		docker = append(docker, "--ulimit=memlock=-1")
	}
	switch runtime = strings.ToLower(runtime); {
	case runtime == "docker" || len(binds) == 0:
		return docker, nil
	case runtime == "pyxis":
		return []string{"--container-mounts=" + strings.Join(binds, ",")}, nil
	}
	return []string{"--bind=" + strings.Join(binds, ",")}, nil
}
