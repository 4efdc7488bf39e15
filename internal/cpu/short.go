package cpu

import (
	"encoding/binary"
	"errors"

	"github.com/clusterenv/sdk/internal/schedule"
	"github.com/clusterenv/sdk/internal/transport/shm"
)

// inOneBarrier runs a call whose sources, of length bytes, are so short that only the
// time spent around the wait counts. Each rank posts the whole of its own.
func (h *host) inOneBarrier(a *Args, s *schedule.Shape, length int) error {
	paired := h.Size == 2 && length > shm.InlineSize
	if paired {
		copy(h.PingPong(1-h.Self), a.Src)
		h.post(true, 0)
	} else {
		copy(h.Out().Data(length), a.Src)
		h.post(true, len(a.Src))
	}
	// What can be worked out while the posts travel is.
	at, terms, wanted := s.SrcFor(h.Self).Off, s.Kind.Terms(h.Self, h.Size), len(a.Dst) > 0 && s.HasDst(h.Self)
	reducer, divisor := a.arithmetic(terms)
	err := h.await()
	if paired {
		h.Swap()
	}
	if err != nil || !wanted {
		return err
	}
	// A rank's own part is read from its source: a peer may have taken the copy's cache lines.
	from := func(member int) []byte {
		switch {
		case member == h.Self:
			return a.Src[at:]
		case paired:
			return h.PingPong(member)[at:length]
		}
		return h.In(member).Data(length)[at:]
	}
	switch {
	case s.Kind.Reduces():
		for member := range h.operands {
			h.operands[member] = from(member)
		}
		reducer.Reduce(a.Dst, h.operands[:terms], divisor)
		h.operands[h.Self] = nil // let go of the caller's buffer
	case s.Kind.FromRoot():
		copy(a.Dst, from(s.Root))
	default:
		for member := range h.Size {
			copy(a.Dst[member*s.Len:][:s.Len], from(member))
		}
	}
	return nil
}

// errUnlike is what every rank of a host gets from the first barrier of an uneven
// call that is short on some of them only. They must all start again with a plan.
var errUnlike = errors.New("only some ranks have posted their whole source")

// unevenInOneBarrier is inOneBarrier for uneven blocks. Ahead of its source a
// rank posts its checksum, and where each member's block begins.
func (h *host) unevenInOneBarrier(a *Args, s *schedule.Shape, checksum uint64) error {
	le := binary.LittleEndian
	offsetField := func(member int) int { return 8 + 2*member }
	head := offsetField(h.Size)
	out, length := h.Out(), head+len(a.Src)
	post := out.Data(length)
	le.PutUint64(post, checksum)
	for member := 0; member < h.Size && s.HasSrc(h.Self); member++ {
		le.PutUint16(post[offsetField(member):], uint16(s.SrcFor(member).Off))
	}
	copy(post[head:], a.Src)
	out.Flags = uint32(length) * postedLength
	h.post(true, length)
	if err := h.await(); err != nil {
		return err
	}

	defer clear(h.operands) // let go of the caller's buffer
	for member := range h.Size {
		if member == h.Self {
			continue
		}
		in := h.In(member)
		if in.Flags < postedLength {
			return errUnlike
		}
		post := in.Data(int(in.Flags / postedLength))
		if checksum += le.Uint64(post); s.HasSrc(member) {
			h.operands[member] = post[head+int(le.Uint16(post[offsetField(h.Self):])):]
		}
	}
	if checksum != 0 {
		return errCounts
	}
	if len(a.Dst) == 0 {
		return nil
	}
	if s.HasSrc(h.Self) {
		h.operands[h.Self] = a.Src[s.SrcFor(h.Self).Off:]
	}
	if s.Kind.Reduces() {
		reducer, divisor := a.arithmetic(h.Size)
		reducer.Reduce(a.Dst, h.operands, divisor)
		return nil
	}
	for member, block := range h.operands {
		if s.HasSrc(member) {
			dst := s.DstFor(member)
			copy(a.Dst[dst.Off:][:dst.Len], block)
		}
	}
	return nil
}
