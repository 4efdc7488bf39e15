package modal

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
)

const (
	framePrefix    = 5       // a compression flag and a big-endian length
	maxMessage     = 4 << 20 // gRPC's usual limit
	connectTimeout = 10 * time.Second
)

var errNotGRPC = errors.New("the answer is not gRPC")

// A Server is one address of Modal's API.
type Server struct {
	base   url.URL // scheme and host only
	socket string  // if set, the Unix socket to dial in place of the host
}

// ParseServers reads MODAL_SERVER_URL: a URL, or several with commas between
// them. There is no default.
func ParseServers(text string) ([]Server, error) {
	var servers []Server
	for item := range strings.SplitSeq(text, ",") {
		u, err := url.Parse(strings.TrimSpace(item))
		switch {
		case err == nil && u.Scheme == "unix" && u.Host == "" && u.Path+u.Opaque != "":
			servers = append(servers, Server{base: url.URL{Scheme: "http", Host: "localhost"}, socket: u.Path + u.Opaque})
		case err == nil && (u.Scheme == "http" || u.Scheme == "https") && u.Hostname() != "":
			servers = append(servers, Server{base: url.URL{Scheme: u.Scheme, Host: u.Host}})
		default:
			return nil, errors.New("want unix:/path, http://host[:port] or https://host[:port]")
		}
	}
	return servers, nil
}

func (s Server) String() string {
	if s.socket != "" {
		return "unix:" + s.socket
	}
	return s.base.String()
}

// call makes one unary call on a connection of its own. It uses no proxy and
// follows no redirect, so nothing goes anywhere but to s.
func (s Server) call(ctx context.Context, method string, header http.Header, message []byte) ([]byte, error) {
	frame := binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message)))
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, s.base.String()+method, bytes.NewReader(append(frame, message...)))
	if err != nil {
		return nil, err
	}
	request.Header = header.Clone()
	request.Header.Set("Content-Type", "application/grpc")
	request.Header.Set("Te", "trailers")
	if s.socket == "" {
		request.Header.Set("X-Modal-Host", s.base.Hostname())
	}

	conn, err := s.connect(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	response, err := conn.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	return readResponse(response)
}

func (s Server) connect(ctx context.Context) (*http.ClientConn, error) {
	transport := &http.Transport{Protocols: new(http.Protocols), DisableCompression: true}
	transport.Protocols.SetHTTP2(true)
	transport.Protocols.SetUnencryptedHTTP2(true)
	if s.socket != "" {
		transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", s.socket)
		}
	}
	port := "80"
	if s.base.Scheme == "https" {
		port = "443"
	}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	return transport.NewClientConn(ctx, s.base.Scheme, net.JoinHostPort(s.base.Hostname(), cmp.Or(s.base.Port(), port)))
}

func readResponse(response *http.Response) ([]byte, error) {
	switch response.StatusCode {
	case http.StatusOK:
	case http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return nil, &statusError{code: codeUnavailable, message: "HTTP " + response.Status}
	default:
		return nil, fmt.Errorf("%w: HTTP %s", errNotGRPC, response.Status)
	}
	body, err := io.ReadAll(io.LimitReader(response.Body, framePrefix+maxMessage+1))
	if err != nil {
		return nil, err
	}
	if len(body) > framePrefix+maxMessage {
		return nil, fmt.Errorf("%w: it is over %d bytes long", errNotGRPC, maxMessage)
	}
	// The status is in the trailers, or in the headers if the call failed at once.
	get := func(key string) string { return cmp.Or(response.Trailer.Get(key), response.Header.Get(key)) }
	code, err := strconv.ParseUint(get("Grpc-Status"), 10, 16)
	if err != nil {
		return nil, fmt.Errorf("%w: it has no status", errNotGRPC)
	}
	if code != 0 {
		text := get("Grpc-Message")
		if plain, err := url.PathUnescape(text); err == nil {
			text = plain
		}
		return nil, &statusError{int(code), text, retryAfter(get("Grpc-Status-Details-Bin"))}
	}
	return unframe(body)
}

// unframe returns the one uncompressed message that body must hold.
func unframe(body []byte) ([]byte, error) {
	if len(body) < framePrefix || body[0] != 0 || int64(binary.BigEndian.Uint32(body[1:])) != int64(len(body)-framePrefix) {
		return nil, fmt.Errorf("%w: it is not one uncompressed message", errNotGRPC)
	}
	return body[framePrefix:], nil
}

// The gRPC status codes that are worth another attempt.
const (
	codeCanceled          = 1
	codeUnknown           = 2
	codeDeadlineExceeded  = 4
	codeResourceExhausted = 8
	codeInternal          = 13
	codeUnavailable       = 14
)

var codeNames = [...]string{
	"OK", "CANCELLED", "UNKNOWN", "INVALID_ARGUMENT", "DEADLINE_EXCEEDED", "NOT_FOUND", "ALREADY_EXISTS",
	"PERMISSION_DENIED", "RESOURCE_EXHAUSTED", "FAILED_PRECONDITION", "ABORTED", "OUT_OF_RANGE",
	"UNIMPLEMENTED", "INTERNAL", "UNAVAILABLE", "DATA_LOSS", "UNAUTHENTICATED",
}

// A statusError is the server's own verdict on a call.
type statusError struct {
	code       int
	message    string
	retryAfter time.Duration // if not 0, the server asks for another attempt after this long
}

func (e *statusError) Error() string {
	if e.code < len(codeNames) {
		return fmt.Sprintf("%s: %q", codeNames[e.code], e.message)
	}
	return fmt.Sprintf("status %d: %q", e.code, e.message)
}
