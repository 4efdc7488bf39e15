package doctor

import (
	"cmp"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/clusterenv/sdk/internal/settings"
	"github.com/clusterenv/sdk/internal/transport/shm"
)

const (
	// spareFiles is what a program needs besides a connection to every other rank.
	spareFiles = 64
	// lowSharedMemory lies above Docker's default of 64 MiB, which NCCL outgrows.
	lowSharedMemory = 256 << 20
)

// diagnose adds the findings that take more than one rank's facts.
func (r *Report) diagnose() {
	r.diagnoseAllReduce()
	r.diagnoseLinks()
	r.diagnoseSharing()
	r.diagnoseNetwork()
	r.diagnoseLimits()
	r.diagnoseDifferences(sectionVersions, r.Versions, func(name string) string {
		if name == "clusterenv" || name == "Go" {
			return "start the same binary on every host"
		}
		return "give all hosts the same image and hardware, or leave the odd ones out"
	})
	r.diagnoseDifferences(sectionSettings, r.Settings, r.settingRemedy)
}

// find adds a finding, if any rank has it.
func (r *Report) find(section string, ranks []int, p Problem) {
	if len(ranks) > 0 {
		r.Findings = append(r.Findings, Finding{Section: section, Problem: p, Ranks: ranks})
	}
}

// findLocated is find for a problem whose text says where it is.
func (r *Report) findLocated(section string, ranks []int, p Problem) {
	slices.Sort(ranks)
	r.Findings = append(r.Findings, Finding{Section: section, Problem: p, Ranks: slices.Compact(ranks), located: true})
}

func (r *Report) host(rank int) Host { return r.Hosts[r.hostOf[rank]] }

// ranksWhere returns the ranks of the hosts that match.
func (r *Report) ranksWhere(match func(Host) bool) (ranks []int) {
	for rank := range r.WorldSize {
		if match(r.host(rank)) {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}

func (r *Report) diagnoseAllReduce() {
	for _, a := range r.AllReduce {
		if a.Wrong > 0 {
			r.findLocated(sectionAllReduce, r.ranksWhere(func(Host) bool { return true }), Problem{
				Error, fmt.Sprintf("an allreduce of %s got %d elements wrong", byteSize(int64(a.Bytes)), a.Wrong),
				"do not use these hosts yet: run doctor on halves of them to find faulty memory or a faulty network card, " +
					"and report a bug if all fail",
			})
		}
	}
}

func (r *Report) diagnoseLinks() {
	var slow []Link
	slowEnds := map[int]int{} // by host
	for _, l := range r.Links {
		if l.Slow {
			slow = append(slow, l)
		}
		if l.Slow && l.Kind == Network {
			slowEnds[r.hostOf[l.From]]++
			slowEnds[r.hostOf[l.To]]++
		}
	}
	slices.SortStableFunc(slow, func(a, b Link) int { return cmp.Compare(a.BytesPerSecond, b.BytesPerSecond) })
	usual := usualSpeeds(r.Links)
	for _, l := range slow {
		from, to := r.host(l.From).label, r.host(l.To).label
		name, suspect := r.linkName(l), from+" and "+to
		if slowEnds[r.hostOf[l.From]] > slowEnds[r.hostOf[l.To]] {
			suspect = from + ", which is slow both ways"
		} else if slowEnds[r.hostOf[l.From]] < slowEnds[r.hostOf[l.To]] {
			suspect = to + ", which is slow both ways"
		}
		remedy := "check the cable, the negotiated speed (ethtool) and other traffic on " + suspect
		severity := Warning
		if l.Kind != Network { // no part of it can fail; its CPUs are busy
			severity, name = Note, name+" on "+from
			remedy = "look for another program on these ranks' CPUs, or for both bound to one"
		}
		r.findLocated(sectionLinks, []int{l.From, l.To}, Problem{
			severity, fmt.Sprintf("the link %s is slow: %s, where others reach %s", name, rate(l.BytesPerSecond), rate(usual[l.Kind])),
			remedy,
		})
	}
}

// diagnoseSharing finds ranks of one node that could not share memory.
func (r *Report) diagnoseSharing() {
	askedForTCP := func(v Value) bool { return strings.EqualFold(strings.TrimSpace(v.Value), "tcp") }
	if runtime.GOOS != "linux" || slices.ContainsFunc(r.Settings[settings.TransportVar], askedForTCP) {
		return
	}
	var ranks []int
	for _, l := range r.Links {
		// A host with more ranks than one memory holds joins its groups by TCP.
		if l.Kind == LocalTCP && len(r.host(l.From).Ranks) <= shm.MaxMembers {
			ranks = append(ranks, l.From, l.To)
		}
	}
	slices.Sort(ranks)
	r.find(sectionLinks, slices.Compact(ranks), Problem{
		Warning, "ranks of one host cannot share memory, and use TCP, which is slower",
		"run a host's ranks as one user and in one container",
	})
}

func (r *Report) diagnoseNetwork() {
	const mtu, speed = "the MTU", "the interface's speed in Mbit/s"
	known := func(value func(Interface) int) []Value {
		values := valuesOf(r.WorldSize, func(rank int) string { return strconv.Itoa(value(r.host(rank).Interface)) })
		return slices.DeleteFunc(values, func(v Value) bool { return v.Value == "0" })
	}
	r.diagnoseDifferences(sectionNetwork, map[string][]Value{
		mtu:   known(func(i Interface) int { return i.MTU }),
		speed: known(func(i Interface) int { return i.Mbps }),
	}, func(name string) string {
		remedy := "give every host the same MTU (ip link set DEVICE mtu N)"
		if name == speed {
			remedy = "check the slower host's cable and switch port (ethtool)"
		}
		return remedy + ", or choose another interface with " + settings.InterfacesVar
	})
}

func (r *Report) diagnoseLimits() {
	needed := int64(r.WorldSize + spareFiles)
	r.find(sectionLimits, r.ranksWhere(func(h Host) bool { return h.Limits.OpenFiles < needed }), Problem{
		Warning, "the limit on open files is too low for all-to-all, which connects every pair of ranks",
		fmt.Sprintf("raise it to at least %d, with ulimit -n or the launcher's own setting", needed),
	})
	if r.Tuning.GPU != "" {
		r.find(sectionLimits, r.ranksWhere(func(h Host) bool { return len(h.Ranks) > 1 && h.Limits.SharedMemory < lowSharedMemory }), Problem{
			Warning, "/dev/shm is too small for NCCL, at under " + byteSize(lowSharedMemory),
			"use Docker's --shm-size=1g, or in Kubernetes mount an emptyDir of medium Memory there",
		})
	}
	r.find(sectionLimits, r.ranksWhere(Host.crowded), Problem{
		Note, "ranks outnumber CPUs, so collectives are slower than they could be",
		"for full speed, give each rank a CPU",
	})
}

func (r *Report) diagnoseDifferences(section string, table map[string][]Value, remedy func(name string) string) {
	const shown = 3
	for _, name := range slices.Sorted(maps.Keys(table)) {
		values := table[name]
		if len(values) < 2 {
			continue
		}
		var parts []string
		for i, text := range contrast(values[:min(len(values), shown)]) {
			parts = append(parts, text+" on "+r.where(values[i].Ranks))
		}
		var odd []int
		for _, v := range values[1:] {
			odd = append(odd, v.Ranks...)
		}
		if len(values) > shown {
			parts = append(parts, count(len(values)-shown, "more value"))
		}
		r.findLocated(section, odd, Problem{Warning, name + " differs: " + strings.Join(parts, "; "), remedy(name)})
	}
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
