package modaltest

import (
	"context"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"

	"github.com/clusterenv/sdk/internal/launcher/modal"
)

// socketPath returns a path that is short enough for a Unix socket.
func socketPath(t *testing.T) string {
	dir, err := os.MkdirTemp("", "modal")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return filepath.Join(dir, "api.sock")
}

func hello(ctx context.Context, url, task string) (modal.Cluster, error) {
	servers, err := modal.ParseServers(url)
	if err != nil {
		return modal.Cluster{}, err
	}
	return modal.Hello(ctx, servers, task, netip.MustParseAddr("fd00::"+strings.TrimPrefix(task, "ta-")))
}

func TestArguments(t *testing.T) {
	for _, size := range []int{0, 1, 2, 300} {
		got, err := modal.ParseArguments(arguments(t, "ta-a", size))
		if want := (modal.Arguments{TaskID: "ta-a", Size: size}); got != want || err != nil {
			t.Errorf("got %+v, %v; want %+v", got, err, want)
		}
	}
}

func TestHello(t *testing.T) {
	for prefix, listen := range map[string][2]string{
		"unix:":   {"unix", socketPath(t)},
		"http://": {"tcp", "127.0.0.1:0"},
	} {
		s := &server{tasks: []string{"ta-c", "ta-a", "ta-b"}, ipv4: []string{"10.0.0.3", "10.0.0.1", "10.0.0.2"}}
		url := prefix + s.start(t, listen[0], listen[1]).String()
		var wg sync.WaitGroup
		for rank, task := range s.tasks {
			wg.Go(func() {
				want := modal.Cluster{ID: "cu-test", Rank: rank, IPv6: []string{"fd00::c", "fd00::a", "fd00::b"}, IPv4: s.ipv4}
				if got, err := hello(t.Context(), url, task); !reflect.DeepEqual(got, want) {
					t.Errorf("%s: got %+v, %v; want %+v", url, got, err, want)
				}
			})
		}
		wg.Wait()
		if got := s.headers()[0].Get("x-modal-client-type"); !slices.Equal(got, []string{"3"}) {
			t.Errorf("%s: client type %q, want a container's", url, got)
		}
	}
}

func TestHelloOverTLS(t *testing.T) {
	if runtime.GOOS == "darwin" {
		t.Skip("macOS does not read SSL_CERT_FILE")
	}
	donor := httptest.NewTLSServer(nil) // for its certificate, which covers 127.0.0.1
	donor.Close()
	roots := filepath.Join(t.TempDir(), "roots.pem")
	if err := os.WriteFile(roots, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: donor.Certificate().Raw}), 0o644); err != nil {
		t.Fatal(err)
	}
	t.Setenv("SSL_CERT_FILE", roots)
	s := &server{tasks: []string{"ta-a"}}
	addr := s.start(t, "tcp", "127.0.0.1:0", grpc.Creds(credentials.NewServerTLSFromCert(&donor.TLS.Certificates[0])))
	if _, err := hello(t.Context(), "https://"+addr.String(), "ta-a"); err != nil {
		t.Fatal(err)
	}
	if got := s.headers()[0].Get("x-modal-host"); !slices.Equal(got, []string{"127.0.0.1"}) {
		t.Errorf("x-modal-host is %q", got)
	}
}

func TestRetries(t *testing.T) {
	for _, c := range []struct {
		faults    []codes.Code
		wantCalls int
		wantErr   string
	}{
		{slices.Repeat([]codes.Code{codes.Unavailable}, 5), 6, ""},
		{[]codes.Code{codes.Internal, codes.Unknown, codes.DeadlineExceeded}, 4, ""},
		{slices.Repeat([]codes.Code{codes.Internal}, 9), 4, `INTERNAL: "100% désolé"`},
		{[]codes.Code{codes.Unauthenticated}, 1, "UNAUTHENTICATED"},
		{[]codes.Code{codes.Unimplemented}, 1, "UNIMPLEMENTED"},
		{[]codes.Code{99}, 1, "status 99"},
	} {
		t.Run(fmt.Sprint(c.faults), func(t *testing.T) {
			t.Parallel()
			s := &server{tasks: []string{"ta-a"}, faults: c.faults}
			_, err := hello(t.Context(), "unix:"+s.start(t, "unix", socketPath(t)).String(), "ta-a")
			calls := s.headers()
			if (err == nil) != (c.wantErr == "") || !strings.Contains(fmt.Sprint(err), c.wantErr) || len(calls) != c.wantCalls {
				t.Fatalf("got %v after %d calls; want %q after %d", err, len(calls), c.wantErr, c.wantCalls)
			}
			for i, header := range calls {
				if header["x-retry-attempt"][0] != strconv.Itoa(i) || header["x-idempotency-key"][0] != calls[0]["x-idempotency-key"][0] {
					t.Errorf("call %d is not marked as a repeat of the first: %v", i, header)
				}
			}
		})
	}
}

func TestServerStartsLate(t *testing.T) {
	socket := socketPath(t)
	done := make(chan error)
	go func() {
		_, err := hello(t.Context(), "unix:"+socket, "ta-a")
		done <- err
	}()
	time.Sleep(200 * time.Millisecond)
	(&server{tasks: []string{"ta-a"}}).start(t, "unix", socket)
	if err := <-done; err != nil {
		t.Error(err)
	}
}

func TestFallbackServer(t *testing.T) {
	second := (&server{tasks: []string{"ta-a"}}).start(t, "unix", socketPath(t))
	if _, err := hello(t.Context(), "unix:"+socketPath(t)+",unix:"+second.String(), "ta-a"); err != nil {
		t.Error(err)
	}
}

func TestDeadline(t *testing.T) {
	lonely := (&server{tasks: []string{"ta-a", "ta-b"}}).start(t, "unix", socketPath(t))
	for socket, want := range map[string]string{lonely.String(): "no answer", socketPath(t): "no such file"} {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		_, err := hello(ctx, "unix:"+socket, "ta-a")
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want the deadline and %q", err, want)
		}
	}
}

func TestHelloObeysARetryPolicy(t *testing.T) {
	// More answers than passing faults are allowed, and one that is otherwise final.
	s := &server{tasks: []string{"ta-a"}, pause: 0.25, faults: append(slices.Repeat([]codes.Code{codes.ResourceExhausted}, 4), codes.FailedPrecondition)}
	url, start := "http://"+s.start(t, "tcp", "127.0.0.1:0").String(), time.Now()
	if _, err := hello(t.Context(), url, "ta-a"); err != nil || time.Since(start) < 1250*time.Millisecond {
		t.Fatalf("got %v after %v, want success after five pauses of 250 ms", err, time.Since(start))
	}
	last := s.headers()[5]
	if got := fmt.Sprint(last.Get("x-retry-attempt"), last.Get("x-throttle-retry-attempt"), len(last.Get("x-modal-timestamp"))); got != "[0] [5] 1" {
		t.Errorf("the last call's headers are %v", last)
	}

	s = &server{tasks: []string{"ta-a"}, pause: 1e30, faults: []codes.Code{codes.ResourceExhausted}}
	ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	if _, err := hello(ctx, "http://"+s.start(t, "tcp", "127.0.0.1:0").String(), "ta-a"); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("an endless pause gave %v", err)
	}
}
