package reduce

import "fmt"

// A Type is the type of the elements in a buffer. Its number is sent to peers.
type Type uint8

// The element types. Opaque stands for the bytes of any other, which can only be moved.
const (
	Int8 Type = iota
	Uint8
	Int32
	Uint32
	Int64
	Uint64
	Float32
	Float64
	Float16
	BFloat16
	Int16
	Opaque
	numTypes
)

var (
	typeSizes = [numTypes]uint8{1, 1, 4, 4, 8, 8, 4, 8, 2, 2, 2, 1}
	typeNames = [numTypes]string{
		"int8", "uint8", "int32", "uint32", "int64", "uint64", "float32", "float64", "float16", "bfloat16", "int16", "bytes",
	}
)

// Size returns the bytes in one element.
func (t Type) Size() int { return int(typeSizes[t]) }

// String returns the type's name. It accepts any value, since one may come from a peer.
func (t Type) String() string {
	if t >= numTypes {
		return fmt.Sprintf("Type(%d)", uint8(t))
	}
	return typeNames[t]
}

// Float reports whether t is a floating-point type.
func (t Type) Float() bool { return t >= Float32 && t <= BFloat16 }

// An Op combines two elements. The numbers are those of package collective.
type Op uint8

// The operations. Min and Max treat NaN and -0 as Go's builtins do.
const (
	Sum Op = iota
	Prod
	Min
	Max
	Avg
	And
	Or
	Xor
	numOps
)

var opNames = [numOps]string{"sum", "prod", "min", "max", "avg", "and", "or", "xor"}

// String returns the operation's name. It accepts any value, since one may come from a peer.
func (op Op) String() string {
	if op >= numOps {
		return fmt.Sprintf("Op(%d)", uint8(op))
	}
	return opNames[op]
}

// AppliesTo reports whether op is an operation that can combine elements of type t.
func (op Op) AppliesTo(t Type) bool {
	return op < numOps && t < Opaque && (!op.bitwise() || !t.Float())
}

func (op Op) bitwise() bool { return op >= And }
