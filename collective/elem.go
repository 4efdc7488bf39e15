package collective

import (
	"fmt"
	"reflect"
	"sync"
	"unsafe"

	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/cpu/reduce"
)

// Elem is the types that both hosts and GPUs can reduce.
type Elem interface {
	int8 | uint8 | int32 | uint32 | int64 | uint64 | float32 | float64 | Float16 | BFloat16
}

// Number is the types that calls on host memory can reduce. It leaves out
// ~uint16, or a type defined on [BFloat16] would be summed as an integer.
//
// Calls that only move data take any type without pointers.
type Number interface {
	~int | ~int8 | ~int16 | ~int32 | ~int64 | ~uint | ~uint8 | ~uint32 | ~uint64 | ~float32 | ~float64 | Float16 | BFloat16
}

// An Op is how a reduction combines the ranks' elements.
//
// Float16 and BFloat16 are combined in float32, and rounded once within a host
// and once for each hop between hosts.
type Op int

// The operations. Sum and Prod of integers wrap around. Min and Max treat NaN
// and -0 as Go's builtins do. Avg never wraps or overflows: that of integers is
// the exact mean, truncated, and that of finite floats is finite. And, Or and
// Xor are bitwise, and take only integers.
const (
	Sum  Op = 0
	Prod Op = 1
	Min  Op = 2
	Max  Op = 3
	Avg  Op = 4
	And  Op = 5
	Or   Op = 6
	Xor  Op = 7
)

// String returns the constant's name.
func (op Op) String() string { return wire.OpName(int(op)) }

// checkFor returns an error unless op can combine elements of type t.
func (op Op) checkFor(t reduce.Type) error {
	switch {
	case op < Sum || op > Xor:
		return fmt.Errorf("operation %d is none of Sum, Prod, Min, Max, Avg, And, Or and Xor", int(op))
	case !reduce.Op(op).AppliesTo(t):
		return fmt.Errorf("%v takes only integers, not %v", op, t)
	}
	return nil
}

// typeOf returns how the engine knows T, and an error if calls cannot move it.
func typeOf[T any]() (reduce.Type, error) {
	t := reflect.TypeFor[T]()
	switch t.Kind() {
	case reflect.Float32:
		return reduce.Float32, nil
	case reflect.Float64:
		return reduce.Float64, nil
	case reflect.Int8:
		return reduce.Int8, nil
	case reflect.Uint8:
		return reduce.Uint8, nil
	case reflect.Int16:
		return reduce.Int16, nil
	case reflect.Int32:
		return reduce.Int32, nil
	case reflect.Uint32:
		return reduce.Uint32, nil
	case reflect.Int64, reflect.Int: // every supported platform has 64 bits
		return reduce.Int64, nil
	case reflect.Uint64, reflect.Uint:
		return reduce.Uint64, nil
	}
	switch any((*T)(nil)).(type) {
	case *Float16:
		return reduce.Float16, nil
	case *BFloat16:
		return reduce.BFloat16, nil
	}
	if _, ok := pointerFree.Load(t); !ok {
		if path, found := findPointer(t); found != nil {
			return reduce.Opaque, errPointer(t, path, found)
		}
		pointerFree.Store(t, nil)
	}
	return reduce.Opaque, nil
}

// pointerFree has as keys the types in which findPointer has found nothing.
var pointerFree sync.Map

// findPointer returns the first part of t that is or hides a pointer, and its selector.
func findPointer(t reflect.Type) (path string, found reflect.Type) {
	switch t.Kind() {
	case reflect.Array:
		path, found = findPointer(t.Elem())
		return "[0]" + path, found
	case reflect.Struct:
		for field := range t.Fields() {
			if path, found = findPointer(field.Type); found != nil {
				return "." + field.Name + path, found
			}
		}
	case reflect.Chan, reflect.Func, reflect.Interface, reflect.Map, reflect.Pointer, reflect.Slice, reflect.String, reflect.UnsafePointer:
		return "", t
	}
	return "", nil
}

func errPointer(t reflect.Type, path string, found reflect.Type) error {
	if path != "" {
		path = fmt.Sprintf(" (%s is a %v)", path, found)
	}
	return fmt.Errorf("%v holds a pointer%s, which means nothing to another rank; "+
		"use a type without pointers, encode it as bytes, or use BroadcastValue or AllGatherValue", t, path)
}

func sizeOf[T any]() int {
	var v T
	return int(unsafe.Sizeof(v))
}

func bytesOf[T any](s []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(s))), len(s)*sizeOf[T]())
}

// sliceOf views b as n elements.
func sliceOf[T any](b []byte, n int) []T {
	if len(b) == 0 {
		return make([]T, n)
	}
	return unsafe.Slice((*T)(unsafe.Pointer(&b[0])), n)
}
