package wire

import (
	"encoding/binary"
	"io"
)

// MaxFrame bounds the body of a control frame.
const MaxFrame = 1 << 20

// FrameKind says what a control frame holds.
type FrameKind uint8

// The kinds of frame. The first three pass only between a rank and the root.
const (
	FrameCheckIn FrameKind = iota + 1 // where a rank listens
	FrameWelcome                      // the generation, and the ranks to dial
	FrameRetry                        // this is not the root to check in at

	FrameFault      // a Fault
	FrameHeartbeat  // a Status: the sender is alive
	FrameGoodbye    // a Status: the sender's last
	FrameDetach     // the sender has no more use for this connection
	FrameNotice     // a question or an answer that is flooded to all ranks
	FrameRecords    // part of a message of an all-gather
	FrameOutcome    // the result of an all-gather, for ranks that a fault has left in it
	FrameEntered    // which collective each rank had entered
	FrameWaitChain  // ranks that each wait for the next, and the last for the receiver
	FrameInvitation // the leader of Shrink asks a survivor to join the smaller world
	FrameAcceptance // the port where that survivor listens for it
	FrameDecision   // the members of that world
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
