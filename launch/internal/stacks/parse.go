package stacks

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// maxFrames is how many of a thread's innermost frames are kept.
const maxFrames = 16

// A Stack is where a rank is, with nothing in it that differs between ranks at
// the same place, such as addresses and thread ids.
type Stack struct {
	Text string
	// Waiting says that the rank is inside a collective library, waiting for others.
	Waiting bool
	// FromKernel says that the rank gave no stack, so that Text only lists its processes.
	FromKernel bool
}

var (
	pythonLibrary = regexp.MustCompile(`/(torch/distributed|jax/_src/distributed|multihost_utils|mpi4py|deepspeed/comm|horovod)\b`)
	goLibrary     = regexp.MustCompile(`^github\.com/clusterenv/sdk/(collective|internal)\b`)
	goLocation    = regexp.MustCompile(`^\t(.+:\d+)`)
)

// parsePython reads faulthandler's dumps, and keeps each process's main thread, which comes last.
func parsePython(dumps []string) (stack Stack, ok bool) {
	var parts []string
	for _, dump := range dumps {
		threads := strings.Split(strings.TrimSpace(dump), "\n\n")
		frames := strings.Split(threads[len(threads)-1], "\n")[1:]
		if len(frames) > 0 {
			stack.Waiting = stack.Waiting || pythonLibrary.MatchString(frames[0])
			parts = append(parts, "Python, most recent call first:\n"+shorten(frames))
		}
	}
	stack.Text = strings.Join(parts, "\n")
	return stack, len(parts) > 0
}

// parseGo reads the runtime's dump. It keeps the main goroutine, and a few others
// that run the program's own code.
func parseGo(dump string) (stack Stack, ok bool) {
	const maxGoroutines = 3
	var main string
	var others []string
	for goroutine := range strings.SplitSeq(dump, "\n\n") {
		lines := strings.Split(goroutine, "\n")
		var frames []string
		own, waiting := false, false
		for i := 1; i+1 < len(lines); i++ {
			function, place := lines[i], goLocation.FindStringSubmatch(lines[i+1])
			arguments := strings.LastIndexByte(function, '(')
			if place == nil || arguments < 0 || strings.HasPrefix(function, "runtime.") || strings.HasPrefix(function, "created by ") {
				continue
			}
			if goLibrary.MatchString(function) { // how it waits in there varies
				frames, waiting = nil, true
			}
			own = own || strings.HasPrefix(function, "main.")
			frames = append(frames, "  "+function[:arguments]+" at "+place[1])
		}
		switch {
		case strings.HasPrefix(goroutine, "goroutine 1 "):
			main = shorten(frames)
		case own:
			others = append(others, shorten(frames))
		default:
			continue
		}
		stack.Waiting = stack.Waiting || waiting
	}
	slices.Sort(others)
	others = slices.Compact(others)
	stack.Text = "Go, most recent call first:\n" + strings.Join(append([]string{main}, others[:min(len(others), maxGoroutines-1)]...), "\nand another goroutine:\n")
	return stack, main != ""
}

func shorten(frames []string) string {
	if extra := len(frames) - maxFrames; extra > 0 {
		frames = append(frames[:maxFrames:maxFrames], fmt.Sprintf("  ... %d more frames", extra))
	}
	return strings.Join(frames, "\n")
}
