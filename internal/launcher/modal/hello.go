package modal

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/netip"
	"strconv"
	"time"

	"github.com/clusterenv/sdk/internal/sys"
)

const (
	helloMethod = "/modal.client.ModalClient/TaskClusterHello"

	// maxFaults is how often the server may answer with a passing fault, as in
	// Modal's Python client. An unreachable server is tried until the deadline.
	maxFaults = 4

	firstPause, longestPause = 50 * time.Millisecond, 2 * time.Second
)

// Hello announces the container to Modal and returns its place in the cluster.
// Modal answers once every container has called, so only ctx bounds the wait.
// Attempts take the servers in turn. When the server asks for a pause, whatever
// its status, Hello takes that pause and counts no fault.
func Hello(ctx context.Context, servers []Server, taskID string, own netip.Addr) (Cluster, error) {
	request := marshalHello(taskID, own.String())
	header := http.Header{
		"X-Modal-Client-Type":    {"3"},     // a container, which sends no token
		"X-Modal-Client-Version": {"1.0.0"}, // what Modal's Go SDK claims
		"X-Idempotency-Key":      {rand.Text()},
		"X-Modal-Timestamp":      {strconv.FormatFloat(float64(time.Now().UnixMilli())/1000, 'f', 3, 64)},
	}
	var last error
	for retries, throttles, faults := 0, 0, 0; ; {
		server := servers[retries%len(servers)]
		header.Set("X-Retry-Attempt", strconv.Itoa(retries))
		header.Set("X-Throttle-Retry-Attempt", strconv.Itoa(throttles))
		response, err := server.call(ctx, helloMethod, header, request)
		if err == nil {
			cluster, err := parseHello(response)
			if err != nil {
				return Cluster{}, fmt.Errorf("TaskClusterHello to %s: bad answer: %w", server, err)
			}
			return cluster, nil
		}
		if ctx.Err() != nil && last == nil {
			return Cluster{}, fmt.Errorf("TaskClusterHello to %s: no answer: %w", server, context.Cause(ctx))
		}
		if ctx.Err() == nil {
			last = fmt.Errorf("TaskClusterHello to %s: %w", server, err)
		}
		pause := backoff(retries)
		if status, ok := errors.AsType[*statusError](err); ok && status.retryAfter > 0 {
			pause = status.retryAfter
			throttles++
		} else {
			retries++
			faults += faultWeight(err)
		}
		if faults >= maxFaults {
			return Cluster{}, last
		}
		if !sys.Sleep(ctx, pause) {
			return Cluster{}, fmt.Errorf("%w (tried until: %w)", last, context.Cause(ctx))
		}
	}
}

// faultWeight says how much of maxFaults a failed attempt uses up: nothing if
// the server was out of reach, and all if trying again cannot help.
func faultWeight(err error) int {
	if status, ok := errors.AsType[*statusError](err); ok {
		switch status.code {
		case codeUnavailable:
			return 0
		case codeCanceled, codeUnknown, codeDeadlineExceeded, codeResourceExhausted, codeInternal:
			return 1
		}
		return maxFaults
	}
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	if untrusted || errors.Is(err, fs.ErrPermission) || errors.Is(err, errNotGRPC) {
		return maxFaults
	}
	return 0
}

// backoff returns the pause after a failed attempt.
func backoff(attempt int) time.Duration { return min(firstPause<<min(attempt, 10), longestPause) }
