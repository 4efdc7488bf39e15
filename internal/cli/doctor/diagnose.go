package doctor

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/clusterenv/sdk/internal/settings"
)

const (
	// lowSharedMemory lies above Docker's default of 64 MiB, which NCCL outgrows.
	lowSharedMemory = 256 << 20

	sameHardwareRemedy = "give all hosts the same image and hardware, or leave the odd ones out"
)

// diagnose adds the findings that take more than one rank's facts.
func (r *Report) diagnose() {
	r.diagnoseSharing()
	r.diagnoseInterfaces()
	r.diagnoseFamilies()
	r.diagnoseLimits()
	for _, name := range slices.Sorted(maps.Keys(r.Versions)) {
		remedy := sameHardwareRemedy
		if name == "clusterenv" || name == "Go" {
			remedy = "start the same binary on every host"
		}
		r.diagnoseDifference(sectionVersions, name, r.Versions[name], remedy)
	}
	for _, name := range slices.Sorted(maps.Keys(r.Settings)) {
		r.diagnoseDifference(sectionSettings, name, r.Settings[name], r.settingRemedy(name))
	}
	r.diagnoseDifference(sectionNCCL, "NCCL's network", r.valuesOf(func(rank int) string { return r.host(rank).NCCL }), sameHardwareRemedy)
}

// ranksWhere returns the ranks of the hosts that match.
func (r *Report) ranksWhere(match func(Host) bool) []int {
	return slices.DeleteFunc(slices.Clone(r.ranks), func(rank int) bool { return !match(r.host(rank)) })
}

func (r *Report) diagnoseAllReduce() {
	for _, a := range r.AllReduce {
		if a.Wrong > 0 {
			r.find(sectionAllReduce, r.ranks, newProblem(Error,
				"do not use these hosts yet: run doctor on halves of them to find faulty memory or a faulty network card, "+
					"and report a bug if all fail",
				"an allreduce of %s got %d elements wrong", byteSize(int64(a.Bytes)), a.Wrong))
		}
	}
}

func (r *Report) diagnoseInterfaces() {
	const otherwise = ", or choose another interface with " + settings.InterfacesVar
	known := func(value func(Interface) int) []Value {
		values := r.valuesOf(func(rank int) string { return strconv.Itoa(value(r.host(rank).Interface)) })
		return slices.DeleteFunc(values, func(v Value) bool { return v.Value == "0" })
	}
	r.diagnoseDifference(sectionNetwork, "the MTU", known(func(i Interface) int { return i.MTU }),
		"give every host the same MTU (ip link set DEVICE mtu N)"+otherwise)
	r.diagnoseDifference(sectionNetwork, "the interface's speed in Mbit/s", known(func(i Interface) int { return i.Mbps }),
		"check the slower host's cable and switch port (ethtool)"+otherwise)
}

func (r *Report) diagnoseLimits() {
	if r.Tuning.GPU != "" {
		r.find(sectionLimits, r.ranksWhere(func(h Host) bool { return len(h.Ranks) > 1 && h.Limits.SharedMemory < lowSharedMemory }),
			newProblem(Warning, "use Docker's --shm-size=1g, or in Kubernetes mount an emptyDir of medium Memory there",
				"/dev/shm is too small for NCCL, at under %s", byteSize(lowSharedMemory)))
	}
	r.find(sectionLimits, r.ranksWhere(Host.oversubscribed), newProblem(Note, "for full speed, give each rank a CPU",
		"ranks outnumber CPUs, so collectives are slower than they could be"))
}

// diagnoseDifference warns if name has several values, of which the first is the commonest.
func (r *Report) diagnoseDifference(section, name string, values []Value, remedy string) {
	const shown = 3
	if len(values) < 2 {
		return
	}
	var parts []string
	for i, text := range contrast(values[:min(len(values), shown)]) {
		parts = append(parts, text+" on "+r.where(values[i].Ranks))
	}
	if len(values) > shown {
		parts = append(parts, count(len(values)-shown, "more value"))
	}
	var odd []int
	for _, v := range values[1:] {
		odd = append(odd, v.Ranks...)
	}
	r.add(Finding{
		Section: section, Problem: newProblem(Warning, remedy, "%s differs: %s", name, strings.Join(parts, "; ")), Ranks: odd,
		// A setting comes with the job, and would follow it to another host.
		blames: section != sectionSettings && r.isMajority(values[0].Ranks), located: true,
	})
}

func (r *Report) settingRemedy(name string) string {
	switch {
	case strings.Contains(name, "/") || strings.HasSuffix(name, ".conf"):
		return "put the same file on every host"
	case r.Launcher == "openmpi":
		return "set it alike on all ranks; mpirun passes it to other hosts only with -x " + name
	}
	return "set it alike on all ranks, in the job's script and not in a host's own start-up files"
}
