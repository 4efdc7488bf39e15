package vocabulary

import (
	_ "embed"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
)

//go:embed variables.txt
var list string

// integers has every name of the list, and says which hold an integer.
var integers = sync.OnceValue(func() map[string]bool {
	isInteger := map[string]bool{}
	for line := range strings.Lines(list) {
		if name, kind, _ := strings.Cut(strings.TrimSpace(line), " "); name != "#" {
			isInteger[name] = kind == "int"
		}
	}
	return isInteger
})

// foreignNames and foreignPrefixes look like NCCL's, but are read by plugins,
// frameworks and build scripts.
var (
	foreignNames = []string{
		"NCCL_TUNER_CONFIG_PATH", "NCCL_DYNAMIC_CHUNK_SIZE", "NCCL_USE_SNAP", "NCCL_IBEXT_DISABLE", "NCCL_PLUGIN_P2P",
		"NCCL_IB_NET_LATENCY", "NCCL_GDR_FLUSH_DISABLE",
		"NCCL_ASYNC_ERROR_HANDLING", "NCCL_BLOCKING_WAIT", "NCCL_DESYNC_DEBUG", "NCCL_ENABLE_TIMING",
		"NCCL_VERSION", "NCCL_HOME", "NCCL_ROOT", "NCCL_ROOT_DIR", "NCCL_DIR", "NCCL_LIB_DIR", "NCCL_INCLUDE_DIR",
	}
	foreignPrefixes = []string{
		"NCCL_FASTRAK_", "NCCL_GPUDIRECTTCPX_", "NCCL_SHIMNET_", "NCCL_NET_PLUGIN_TELEMETRY_",
		"NCCL_OFI_", "NCCL_UCX_", "NCCL_SHARP_", "NCCL_INSPECTOR_", "NCCL_TESTS_",
	}
)

// names returns NCCL's own variables, sorted.
func names() []string { return slices.Sorted(maps.Keys(integers())) }

// Known reports whether NCCL, or software that goes with it, reads name.
func Known(name string) bool {
	_, own := integers()[name]
	return own || slices.Contains(foreignNames, name) ||
		slices.ContainsFunc(foreignPrefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

// Suggest returns the known name that is nearest to name, if it is near enough
// to be what was meant.
func Suggest(name string) (string, bool) {
	if upper := strings.ToUpper(name); Known(upper) {
		return upper, true
	}
	meant, edits := nearest(name, append(names(), foreignNames...))
	return meant, edits <= max(1, (min(len(name), maxWord)-len("NCCL_"))/3)
}

// IsInteger reports whether NCCL parses the value of name with [ParseInt].
func IsInteger(name string) bool { return integers()[name] }

var leadingInteger = regexp.MustCompile(`^\s*([+-]?(?:0[xX][0-9a-fA-F]+|0[0-7]*|[1-9][0-9]*))`)

// ParseInt reads text as C's strtoll does with base 0. It returns the number
// and the text that is ignored; ok is false if there is no number, or it overflows.
func ParseInt(text string) (n int64, ignored string, ok bool) {
	match := leadingInteger.FindStringSubmatch(text)
	if match == nil {
		return 0, text, false
	}
	n, err := strconv.ParseInt(match[1], 0, 64)
	return n, text[len(match[0]):], err == nil
}

var validName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

// ValidName reports whether every shell can export a variable of this name.
func ValidName(name string) bool { return validName.MatchString(name) }
