package nccltune

import (
	"fmt"
	"maps"
	"math"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/clusterenv/sdk/nccltune/internal/vocabulary"
)

// NCCL's limits, from its net_socket.cc.
const (
	maxSocketThreads = 16
	maxSockets       = 64
)

// checkValues warns of what is wrong with the values that NCCL will see.
func (m *machine) checkValues() {
	// A vendor knows the names that its own plugin reads.
	vendors := map[string]bool{}
	for key, by := range m.advised {
		vendors[key[0]] = vendors[key[0]] || by == vendor
	}
	for _, name := range slices.Sorted(maps.Keys(m.chosen)) {
		c := m.chosen[name]
		switch {
		case len(m.warnings) > maxWarnings:
			return
		case !strings.HasPrefix(strings.ToUpper(name), "NCCL_") || c.warned:
		case !vocabulary.Known(name):
			if !vendors[name] && !m.isVendorsFile(c.origin) {
				m.warnOfName(name, c)
			}
		case c.value == "":
		case vocabulary.IsInteger(name):
			m.checkInteger(name, c)
		default:
			m.checkText(name, c)
		}
	}
	m.checkSockets()
	m.checkFiles()
	m.checkCommunicators()
}

// integer returns a variable as NCCL reads it.
func (m *machine) integer(name string, otherwise int64) int64 {
	if n, _, ok := vocabulary.ParseInt(m.value(name)); ok {
		return n
	}
	return otherwise
}

func (m *machine) warnOfName(name string, c choice) {
	if meant, ok := vocabulary.Suggest(name); ok {
		m.warnf("NCCL does not read %s, set in %s; did you mean %s?", name, c.origin, meant)
	} else {
		m.warnf("%s, set in %s, is not a known NCCL variable; remove it unless a plugin, a framework or a newer NCCL reads it",
			name, c.origin)
	}
}

var sizeWithUnit = regexp.MustCompile(`(?i)^\s*([0-9]+(?:\.[0-9]+)?)\s*([kmg])i?b?\s*$`)

func (m *machine) checkInteger(name string, c choice) {
	n, ignored, ok := vocabulary.ParseInt(c.value)
	decimal, notDecimal := strconv.ParseInt(strings.TrimSpace(c.value), 10, 64)
	remedy := "write a plain integer, or 1 or 0 for a switch"
	switch size := sizeWithUnit.FindStringSubmatch(c.value); {
	case !ok:
		m.warnf("NCCL cannot read %s and takes its default or 0; %s", m.describe(name), remedy)
		return
	case size != nil:
		count, _ := strconv.ParseFloat(size[1], 64)
		unit := 1 + strings.Index("kmg", strings.ToLower(size[2]))
		remedy = fmt.Sprintf("it knows no units, so write %.0f", math.Ldexp(count, 10*unit))
	case notDecimal == nil && decimal != n:
		remedy = fmt.Sprintf("a leading 0 means octal, so write %d", decimal)
	case strings.TrimSpace(ignored) == "":
		return
	}
	m.warnf("NCCL reads %s as %d; %s", m.describe(name), n, remedy)
}

// The words that NCCL knows in some values.
var (
	debugLevels = []string{"NONE", "VERSION", "WARN", "ATTN", "INFO", "ABORT", "TRACE"}
	algorithms  = []string{"Ring", "Tree", "CollNetDirect", "CollNetChain", "NVLS", "NVLSTree", "PAT"}
	protocols   = []string{"LL", "LL128", "Simple"}
	functions   = []string{"AllReduce", "AllGather", "ReduceScatter", "Broadcast", "Reduce"}
	distances   = []string{"LOC", "NVL", "NVB", "C2C", "PIX", "PXB", "P2C", "PXN", "PHB", "SYS"}
	families    = []string{"AF_INET", "AF_INET6"}
)

func (m *machine) checkText(name string, c choice) {
	if c.value != strings.TrimSpace(c.value) {
		m.warnf("%s=%.200q, set in %s, has space around it, which NCCL may keep; remove it", name, c.value, c.origin)
		return
	}
	var err error
	switch name {
	case ifnameVar, hcaVar:
		m.checkFilter(name, c.value)
	case "NCCL_DEBUG":
		err = vocabulary.Check("level", c.value, debugLevels...)
	case "NCCL_ALGO":
		err = checkChoices("algorithm", c.value, algorithms)
	case "NCCL_PROTO":
		err = checkChoices("protocol", c.value, protocols)
	case "NCCL_NET_GDR_LEVEL", "NCCL_P2P_LEVEL":
		if isNumber := '0' <= c.value[0] && c.value[0] <= '9'; !isNumber && !slices.Contains(distances, c.value) {
			err = vocabulary.Unknown("level", c.value, distances...)
		}
	case familyVar:
		if !slices.Contains(families, c.value) {
			err = vocabulary.Unknown("family", c.value, families...)
		}
	}
	if err != nil {
		m.warnf("%s, set in %s: %v", name, c.origin, err)
	}
}

func (m *machine) checkFilter(name, value string) {
	list := strings.TrimPrefix(strings.TrimPrefix(value, "^"), "=")
	switch {
	case len(value) == 1 && name == ifnameVar:
		m.warnf("NCCL ignores %s as too short; write a longer prefix", m.describe(name))
	case strings.Contains(list, " "):
		m.warnf("%s has a space, which NCCL takes as part of a name; use commas alone", m.describe(name))
	case strings.ContainsAny(list, "^="):
		m.warnf("%s has a ^ or = that NCCL takes as part of a name; put one ^, then one =, at the start, for the whole list", m.describe(name))
	case strings.ContainsAny(list, "*?["):
		m.warnf("%s has a wildcard, which NCCL takes as part of a name; give the start of the names alone", m.describe(name))
	}
}

// checkChoices reads a value of NCCL_ALGO or NCCL_PROTO, such as
// "Ring,Tree;allreduce:^Tree".
func checkChoices(kind, value string, known []string) error {
	for entry := range strings.SplitSeq(value, ";") {
		if function, list, ok := strings.Cut(entry, ":"); ok {
			if err := vocabulary.Check("collective", function, functions...); err != nil {
				return err
			}
			entry = list
		}
		for word := range strings.SplitSeq(strings.TrimPrefix(entry, "^"), ",") {
			if err := vocabulary.Check(kind, word, known...); word != "" && err != nil {
				return err
			}
		}
	}
	return nil
}

func (m *machine) checkSockets() {
	threads, sockets := m.integer("NCCL_SOCKET_NTHREADS", 0), m.integer("NCCL_NSOCKS_PERTHREAD", 0)
	if threads > maxSocketThreads {
		m.warnf("NCCL_SOCKET_NTHREADS=%d is over NCCL's limit, and it will use %d; lower it", threads, maxSocketThreads)
	}
	if threads > 0 && sockets > maxSockets/threads {
		m.warnf("NCCL_SOCKET_NTHREADS=%d times NCCL_NSOCKS_PERTHREAD=%d is over NCCL's limit of %d sockets, and it will use fewer; lower one",
			threads, sockets, maxSockets)
	}
}

func (m *machine) checkFiles() {
	for _, name := range []string{confVar, "NCCL_GRAPH_FILE", pluginVar, topologyVar, "NCCL_TUNER_CONFIG_PATH", "NCCL_TUNER_PLUGIN"} {
		c := m.chosen[name]
		for file := range strings.SplitSeq(c.value, ",") {
			isPath := path.IsAbs(file) || strings.HasPrefix(file, "~") || strings.HasPrefix(file, "$")
			if !isPath || c.warned || m.unseen() || len(m.warnings) > maxWarnings {
				continue
			}
			if root, found := m.userFile(file); !root.Exists(found) {
				m.warnf("%s, set in %s, names %s, which does not exist; correct it or unset it", name, c.origin, file)
			}
		}
	}
}

// checkCommunicators warns of variables that break how communicators start.
func (m *machine) checkCommunicators() {
	if id := m.chosen["NCCL_HOSTID"]; (id.by == userProfile || id.by == userFile) && m.mayHaveOtherNodes() {
		m.warnf("NCCL_HOSTID is set in %s, and NCCL takes all nodes that read it there for one host; remove it", id.origin)
	}
	if m.value(commIDVar) != "" {
		m.warnf("%s makes rank 0 of every communicator listen at that one address, so a second communicator may not start; "+
			"unset it, and name the coordinator with MASTER_ADDR", m.describe(commIDVar))
	}
}
