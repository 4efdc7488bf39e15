package modal

import (
	"fmt"
	"math"

	"google.golang.org/protobuf/encoding/protowire"
)

// Field numbers, from modal_proto/api.proto in modal-labs/modal-client.
const (
	argumentsTaskID   = 1 // ContainerArguments
	argumentsFunction = 7

	functionGroupSize = 67 // Function

	requestTaskID = 1 // TaskClusterHelloRequest
	requestAddr   = 2

	responseClusterID = 1 // TaskClusterHelloResponse
	responseRank      = 2
	responseIPv6      = 3
	responseIPv4      = 4
)

// Arguments is the part of a container's arguments that detection needs.
type Arguments struct {
	TaskID string
	Size   int // containers in the cluster; 0 if the function is not clustered
}

// ParseArguments decodes a ContainerArguments message, the content of the file
// that MODAL_CONTAINER_ARGUMENTS_PATH names.
func ParseArguments(message []byte) (Arguments, error) {
	var args Arguments
	hasFunction := false
	err := eachField(message, func(f field) (err error) {
		switch f.number {
		case argumentsTaskID:
			args.TaskID, err = f.text()
		case argumentsFunction:
			if err = f.expect(protowire.BytesType); err != nil {
				return err
			}
			hasFunction = true
			err = eachField(f.bytes, func(f field) (err error) {
				if f.number == functionGroupSize {
					args.Size, err = f.count()
				}
				return err
			})
		}
		return err
	})
	if err == nil && !hasFunction {
		// An empty file is a valid message, and would read as "not clustered".
		err = fmt.Errorf("field %d, the function, is missing", argumentsFunction)
	}
	if err != nil {
		return Arguments{}, fmt.Errorf("not a ContainerArguments message: %w", err)
	}
	return args, nil
}

func marshalHello(taskID, addr string) []byte {
	message := protowire.AppendTag(nil, requestTaskID, protowire.BytesType)
	message = protowire.AppendString(message, taskID)
	message = protowire.AppendTag(message, requestAddr, protowire.BytesType)
	return protowire.AppendString(message, addr)
}

// parseHello decodes a TaskClusterHelloResponse, which omits a rank of 0.
func parseHello(message []byte) (Cluster, error) {
	var c Cluster
	err := eachField(message, func(f field) (err error) {
		var addr string
		switch f.number {
		case responseClusterID:
			c.ID, err = f.text()
		case responseRank:
			c.Rank, err = f.count()
		case responseIPv6:
			addr, err = f.text()
			c.IPv6 = append(c.IPv6, addr)
		case responseIPv4:
			addr, err = f.text()
			c.IPv4 = append(c.IPv4, addr)
		}
		return err
	})
	if err == nil {
		err = c.normalize()
	}
	if err != nil {
		return Cluster{}, err
	}
	return c, nil
}

// A field is one field of a message. Its type says which of the values is set.
type field struct {
	number  protowire.Number
	typ     protowire.Type
	varint  uint64
	fixed32 uint32
	bytes   []byte
}

func eachField(message []byte, visit func(field) error) error {
	for len(message) > 0 {
		number, typ, n := protowire.ConsumeTag(message)
		if n < 0 {
			return protowire.ParseError(n)
		}
		message = message[n:]
		f := field{number: number, typ: typ}
		switch typ {
		case protowire.VarintType:
			f.varint, n = protowire.ConsumeVarint(message)
		case protowire.Fixed32Type:
			f.fixed32, n = protowire.ConsumeFixed32(message)
		case protowire.BytesType:
			f.bytes, n = protowire.ConsumeBytes(message)
		default:
			n = protowire.ConsumeFieldValue(number, typ, message)
		}
		if n < 0 {
			return fmt.Errorf("field %d: %w", number, protowire.ParseError(n))
		}
		message = message[n:]
		if err := visit(f); err != nil {
			return err
		}
	}
	return nil
}

// expect refuses a known field of another type. Skipping it, as generated code
// does, would turn a change in Modal's schema into rank 0 everywhere.
func (f field) expect(typ protowire.Type) error {
	if f.typ != typ {
		return fmt.Errorf("field %d has wire type %d, want %d", f.number, f.typ, typ)
	}
	return nil
}

func (f field) text() (string, error) {
	return string(f.bytes), f.expect(protowire.BytesType)
}

func (f field) count() (int, error) {
	if f.varint > math.MaxInt32 {
		return 0, fmt.Errorf("field %d is %d, which is too large", f.number, f.varint)
	}
	return int(f.varint), f.expect(protowire.VarintType)
}
