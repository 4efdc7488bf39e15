// Package wire defines what ranks say to each other: the handshake, control
// frames, call signatures and faults. Every length that it reads is bounded
// before anything is allocated.
package wire

import (
	"encoding/binary"
	"errors"
	"net/netip"
)

// ErrMalformed reports a message that no rank of this version would send.
var ErrMalformed = errors.New("malformed message")

// maxAddrs bounds the addresses that one rank advertises.
const maxAddrs = 16

// An Encoder is a message under construction.
type Encoder []byte

// Uint appends a number.
func (e Encoder) Uint(v uint64) Encoder { return binary.AppendUvarint(e, v) }

// Int appends a number that is not negative.
func (e Encoder) Int(v int) Encoder { return e.Uint(uint64(v)) }

// ID appends a number that is random or a hash, and so has no short form.
func (e Encoder) ID(v uint64) Encoder { return binary.LittleEndian.AppendUint64(e, v) }

// Bool appends a truth value.
func (e Encoder) Bool(v bool) Encoder {
	if v {
		return e.Int(1)
	}
	return e.Int(0)
}

// Ints appends a list of numbers that are not negative.
func (e Encoder) Ints(list []int) Encoder {
	e = e.Int(len(list))
	for _, v := range list {
		e = e.Int(v)
	}
	return e
}

// Bytes appends b and its length.
func (e Encoder) Bytes(b []byte) Encoder { return append(e.Int(len(b)), b...) }

// Text appends s and its length.
func (e Encoder) Text(s string) Encoder { return append(e.Int(len(s)), s...) }

// Addrs appends the first maxAddrs of addrs.
func (e Encoder) Addrs(addrs []netip.Addr) Encoder {
	addrs = addrs[:min(len(addrs), maxAddrs)]
	e = e.Int(len(addrs))
	for _, addr := range addrs {
		e = e.Bytes(addr.AsSlice())
	}
	return e
}

// A Decoder reads what an Encoder wrote. After an error it returns zeros, so
// that a caller checks Err once, at the end.
type Decoder struct {
	rest []byte
	bad  bool
}

// NewDecoder returns a Decoder of message.
func NewDecoder(message []byte) *Decoder { return &Decoder{rest: message} }

// Err returns ErrMalformed if any read failed.
func (d *Decoder) Err() error {
	if d.bad {
		return ErrMalformed
	}
	return nil
}

// More reports whether anything is left to read.
func (d *Decoder) More() bool { return len(d.rest) > 0 }

// Rest returns what is left to read.
func (d *Decoder) Rest() []byte { return d.rest }

func (d *Decoder) fail() { d.rest, d.bad = nil, true }

// Uint reads a number.
func (d *Decoder) Uint() uint64 {
	v, n := binary.Uvarint(d.rest)
	if n <= 0 {
		d.fail()
		return 0
	}
	d.rest = d.rest[n:]
	return v
}

// ID reads what Encoder.ID wrote.
func (d *Decoder) ID() uint64 {
	if len(d.rest) < 8 {
		d.fail()
		return 0
	}
	v := binary.LittleEndian.Uint64(d.rest)
	d.rest = d.rest[8:]
	return v
}

// Below reads a number that must be less than limit.
func (d *Decoder) Below(limit int) int {
	v := d.Uint()
	if v >= uint64(limit) {
		d.fail()
		return 0
	}
	return int(v)
}

// Ints reads a list of numbers that must be less than limit.
func (d *Decoder) Ints(limit int) (list []int) {
	for range d.Below(len(d.rest)) {
		list = append(list, d.Below(limit))
	}
	return list
}

// Port reads a port number.
func (d *Decoder) Port() int { return d.Below(1 << 16) }

// Bool reads a truth value.
func (d *Decoder) Bool() bool { return d.Below(2) == 1 }

// Bytes reads a byte string, which shares the message's memory.
func (d *Decoder) Bytes() []byte {
	n := d.Uint()
	if n > uint64(len(d.rest)) {
		d.fail()
		return nil
	}
	b := d.rest[:n:n]
	d.rest = d.rest[n:]
	return b
}

// Text reads a string.
func (d *Decoder) Text() string { return string(d.Bytes()) }

// Addrs reads a list of addresses.
func (d *Decoder) Addrs() []netip.Addr {
	var addrs []netip.Addr
	for range d.Below(maxAddrs + 1) {
		addr, ok := netip.AddrFromSlice(d.Bytes())
		if !ok {
			d.fail()
			return nil
		}
		addrs = append(addrs, addr)
	}
	return addrs
}
