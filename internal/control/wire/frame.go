package wire

import (
	"encoding/binary"
	"io"
)

// MaxFrame bounds the body of a control frame.
const MaxFrame = 1 << 20

// FrameKind says what a control frame holds.
type FrameKind uint8

// The frames between a rank and the root, then those between ranks.
const (
	FrameClaim   FrameKind = iota + 1 // a rank checks in
	FrameGiveUp                       // its deadline has passed
	FrameWelcome                      // the job is whole: the generation and the rank's neighbours
	FrameRetry                        // this is not the root to wait at
	FrameFault                        // a Fault, from the root or a rank

	FrameBeat      // a Status: the sender is alive
	FrameGoodbye   // a Status: the sender's last
	FrameRecords   // part of a message of an all-gather
	FrameRoll      // which call each rank had entered
	FramePetition  // a survivor asks to join the smaller world
	FrameDecision  // the members of that world
	FrameOutcome   // the result of an all-gather, for ranks that a fault has left in it
	FrameNotice    // a question or an answer that is flooded to all ranks
	FrameWaitChain // ranks that each wait for the next, and the last for the receiver
)

const frameHeaderSize = 5

// FrameHeader returns what goes before body in a frame.
func FrameHeader(kind FrameKind, body []byte) []byte {
	return binary.LittleEndian.AppendUint32([]byte{byte(kind)}, uint32(len(body)))
}

// Frame returns a frame that holds body.
func Frame(kind FrameKind, body []byte) []byte { return append(FrameHeader(kind, body), body...) }

// ReadFrame reads one frame, and not a byte more.
func ReadFrame(r io.Reader) (FrameKind, []byte, error) {
	var header [frameHeaderSize]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return 0, nil, err
	}
	size := binary.LittleEndian.Uint32(header[1:])
	if size > MaxFrame {
		return 0, nil, ErrMalformed
	}
	body := make([]byte, size)
	_, err := io.ReadFull(r, body)
	return FrameKind(header[0]), body, err
}
