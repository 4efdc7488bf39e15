package reduce

// A Loop is one reduction or, with no Reducer, a copy of its only source.
type Loop struct {
	Dst     []byte
	Srcs    [][]byte
	Reducer *Reducer
	Divisor int
	Stream  bool // Dst is written past the cache
}

// Run runs the whole of l.
func (l *Loop) Run() {
	switch {
	case l.Reducer == nil && l.Stream:
		CopyStream(l.Dst, l.Srcs[0])
	case l.Reducer == nil:
		Copy(l.Dst, l.Srcs[0])
	case l.Stream:
		l.Reducer.ReduceStream(l.Dst, l.Srcs, l.Divisor)
	default:
		l.Reducer.Reduce(l.Dst, l.Srcs, l.Divisor)
	}
}

// RunInLockstep has the result of running loops in order, provided that those which
// share memory have it at the same offsets. Where it can, it takes them in turn a
// stride at a time, so that one's wait for main memory overlaps another's for a
// neighbour's cache. The stride is a multiple of 64.
func RunInLockstep(loops []Loop, stride int) {
	if !interleave(loops, stride) {
		for i := range loops {
			loops[i].Run()
		}
	}
}
