package cpu

import (
	"encoding/binary"

	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/cpu/reduce"
	"github.com/clusterenv/sdk/internal/schedule"
)

// An executor runs steps on the caller's goroutine.
type executor struct {
	monitor *monitor
	host    *host
	conns   connections
	burst   int  // the most to move before other steps get a turn
	stride  int  // of steps in lockstep
	oneHost bool // the world has no other

	// Of the call.
	dst, src  []byte
	reducer   *reduce.Reducer
	divisor   int
	expected  *wire.Call              // the signature of an incoming frame
	announced *schedule.Announcements // until the first barrier has passed

	// Of the round.
	round    *schedule.Round
	progress schedule.Progress
	links    []*connection // by queue; nil until it is needed
	posted   bool          // the rank is in the barrier that is its next local step

	message struct { // of Send, Recv or SendRecv
		schedule.Round
		expected wire.Call
	}
	scratch, incoming []byte
	bufs              [][]byte
	oneWay            reduce.OneWay
	loops             []reduce.Loop
	awaited           []int32
}

// runPlan runs all rounds of a plan that has been started.
func (x *executor) runPlan(p *schedule.Plan, dst, src []byte) (err error) {
	x.dst, x.src, x.expected, x.announced = dst, src, &x.monitor.call, &p.Announced
	for first := true; err == nil && p.Next(); first = false {
		// What is left for the last round may need nothing more of a rank that has failed since.
		if !first && !p.InLastRound() {
			err = x.monitor.check()
		}
		if err == nil {
			err = x.run(&p.Round)
		}
	}
	if x.dst, x.src = nil, nil; err != nil {
		return err
	}
	return x.host.checkExports(&p.Announced)
}

// run runs one round.
func (x *executor) run(r *schedule.Round) error {
	if x.round = r; r.Scratch > len(x.scratch) {
		x.scratch = make([]byte, max(r.Scratch, len(x.scratch)*5/4))
	}
	overlapped := x.progress.SendingAhead()
	for i := 0; i < len(r.Steps) && !overlapped; i++ {
		overlapped = !r.Steps[i].Op.Local()
	}
	if overlapped {
		return x.runOverlapped()
	}
	for i := 0; i < len(r.Steps); i++ {
		if n := x.lockstep(r.Steps[i:]); n > 0 {
			i += n - 1
			continue
		}
		step := &r.Steps[i]
		if isBarrier(step) {
			x.enterBarrier()
			if err := x.host.await(); err != nil {
				return err
			}
		}
		if err := x.apply(step); err != nil {
			return err
		}
	}
	return nil
}

// lockstep runs the copies and reductions that steps begin with together, where that pays, and returns their number.
func (x *executor) lockstep(steps []schedule.Step) (n int) {
	for i := range min(len(steps), x.round.Lockstep) {
		if s := &steps[i]; s.Op != schedule.Copy && s.Op != schedule.Reduce || s.OneWay || s.Dst.Len <= x.stride {
			break
		}
		n++
	}
	if n < 2 {
		return 0
	}
	loops, operands := x.loops[:0], x.bufs[:0]
	for i := range steps[:n] {
		var l reduce.Loop
		if operands = x.fillLoop(&l, &steps[i], operands); len(l.Srcs) > 0 {
			loops = append(loops, l)
		}
	}
	reduce.RunInLockstep(loops, x.stride)
	clear(loops) // let go of the caller's buffers
	clear(operands)
	x.loops, x.bufs = loops, operands
	return n
}

// fillLoop makes l do a copy or a reduction, and appends its sources to operands. A copy onto itself has none.
func (x *executor) fillLoop(l *reduce.Loop, s *schedule.Step, operands [][]byte) [][]byte {
	first := len(operands)
	l.Dst, l.Stream = x.bytes(&s.Dst), s.Stream
	if s.Op != schedule.Copy {
		l.Reducer, l.Divisor = x.reducer, x.divisorOf(s)
		spans := x.round.OperandsOf(s)
		for i := range spans {
			operands = append(operands, x.bytes(&spans[i]))
		}
	} else if src := x.bytes(&s.Src); address(src) != address(l.Dst) {
		operands = append(operands, src)
	}
	l.Srcs = operands[first:]
	return operands
}

func isBarrier(s *schedule.Step) bool { return s.Op == schedule.Barrier || s.Op == schedule.Swap }

func (x *executor) enterBarrier() {
	if x.announced != nil {
		x.host.announce(x.announced)
	}
	x.host.post(x.announced != nil, 0)
}

// runLocal runs the local steps that are ready, up to a burst. It returns their bytes, and one for each.
func (x *executor) runLocal() (moved int, err error) {
	for q := &x.progress.Local; moved < x.burst; x.progress.Finish(q) {
		step := x.progress.Ready(q)
		if step == nil {
			break
		}
		if isBarrier(step) {
			if !x.posted {
				x.enterBarrier()
			}
			passed, err := x.host.passed()
			if x.posted = !passed; !passed {
				return moved, err
			}
		}
		if err := x.apply(step); err != nil {
			return 0, err
		}
		moved += 1 + step.Len()
	}
	return moved, nil
}

// apply does a local step. For a barrier that is what remains once all have arrived.
func (x *executor) apply(s *schedule.Step) error {
	switch s.Op {
	case schedule.Copy, schedule.Reduce, schedule.Merge:
		x.runLoop(s)
	case schedule.Zero:
		clear(x.bytes(&s.Dst))
	case schedule.Barrier, schedule.Swap:
		return x.leaveBarrier(s)
	case schedule.Sign:
		frame := x.bytes(&s.Dst)
		x.monitor.call.Put(frame)
		binary.LittleEndian.PutUint64(frame[wire.CallSize:], x.host.checksum)
	case schedule.Verify:
		if checksumOf(x.bytes(&s.Src)) != 0 {
			return errCounts
		}
	case schedule.Release:
		x.conns.release()
	}
	return nil
}

func checksumOf(frame []byte) uint64 { return binary.LittleEndian.Uint64(frame[wire.CallSize:]) }

func (x *executor) leaveBarrier(s *schedule.Step) error {
	if all := x.announced; all != nil {
		x.announced = nil
		if err := x.host.learn(all); err != nil {
			return err
		}
		if x.oneHost && x.host.checksum != 0 {
			return errCounts
		}
	}
	if s.Op == schedule.Swap {
		x.host.Swap()
	}
	return nil
}

func (x *executor) runLoop(s *schedule.Step) {
	var l reduce.Loop
	if x.bufs = x.fillLoop(&l, s, x.bufs[:0]); s.Op == schedule.Merge {
		mergeChecksums(&l)
	}
	switch {
	case len(l.Srcs) == 0:
	case s.OneWay:
		x.oneWay.Copy(l.Dst, l.Srcs[0])
	default:
		l.Run()
	}
	clear(x.bufs) // let go of the caller's buffers
}

// mergeChecksums adds up the checksums of a loop over frames, and leaves it their data.
func mergeChecksums(l *reduce.Loop) {
	var checksum uint64
	for i, frame := range l.Srcs {
		checksum, l.Srcs[i] = checksum+checksumOf(frame), frame[schedule.FrameHeader:]
	}
	binary.LittleEndian.PutUint64(l.Dst[wire.CallSize:], checksum)
	l.Dst = l.Dst[schedule.FrameHeader:]
}

func (x *executor) divisorOf(s *schedule.Step) int {
	if s.Final {
		return x.divisor
	}
	return 1
}

func (x *executor) bytes(s *schedule.Span) []byte {
	var buf []byte
	switch member := int(s.Member); s.Buffer {
	case schedule.Src:
		buf = x.src
	case schedule.Dst:
		buf = x.dst
	case schedule.Scratch:
		buf = x.scratch
	case schedule.Staging:
		buf = x.host.Staging
	case schedule.OutSlot:
		buf = x.host.Out().Long
	case schedule.InSlot:
		buf = x.host.In(member).Long
	case schedule.PingPong:
		buf = x.host.PingPong(member)
	case schedule.PeerSrc:
		buf = x.host.imported[member].src
	case schedule.PeerDst:
		buf = x.host.imported[member].dst
	}
	return buf[:len(buf):len(buf)][s.Off : s.Off+s.Len]
}
