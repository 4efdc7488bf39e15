package modal

import (
	"encoding/base64"
	"math"
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
)

const (
	statusDetails = 3 // google.rpc.Status, and Modal's RPCStatus

	anyTypeURL = 1 // google.protobuf.Any
	anyValue   = 2

	retryPolicyType  = "/modal.client.RPCRetryPolicy"
	retryPolicyAfter = 1 // in seconds, a float

	// The shortest is that of Modal's Python client. The longest only keeps a
	// wild number from overflowing; the caller's context ends the wait.
	shortestThrottle, longestThrottle = 100 * time.Millisecond, 24 * time.Hour
)

// retryAfter returns how long a status's retry policy asks the client to wait,
// or 0 if it has none. details is the header grpc-status-details-bin.
func retryAfter(details string) (wait time.Duration) {
	status, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(details, "="))
	if err != nil {
		return 0
	}
	// Details that cannot be read leave the status code to decide.
	_ = eachField(status, func(f field) error {
		if f.number != statusDetails || wait > 0 {
			return nil
		}
		typeURL, policy := lastField(f.bytes, anyTypeURL).bytes, lastField(f.bytes, anyValue).bytes
		if !strings.HasSuffix(string(typeURL), retryPolicyType) {
			return nil
		}
		wait = shortestThrottle
		if seconds := float64(math.Float32frombits(lastField(policy, retryPolicyAfter).fixed32)); seconds > wait.Seconds() {
			wait = time.Duration(min(seconds, longestThrottle.Seconds()) * float64(time.Second))
		}
		return nil
	})
	return wait
}

// lastField returns the field of that number, or the zero field.
func lastField(message []byte, number protowire.Number) (found field) {
	_ = eachField(message, func(f field) error { // what came before a fault stands
		if f.number == number {
			found = f
		}
		return nil
	})
	return found
}
