package modal

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func frame(message string) string {
	return string(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message)))) + message
}

func serve(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewUnstartedServer(handler)
	server.Config.Protocols = new(http.Protocols)
	server.Config.Protocols.SetUnencryptedHTTP2(true)
	server.Start()
	t.Cleanup(server.Close)
	return server.URL
}

func hello(ctx context.Context, t *testing.T, url string) (Cluster, error) {
	servers, err := ParseServers(url)
	if err != nil {
		t.Fatal(err)
	}
	return Hello(ctx, servers, "ta-1", netip.MustParseAddr("fd00::a"))
}

func answer(body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set(http.TrailerPrefix+"Grpc-Status", "0")
		_, _ = io.WriteString(w, body)
	}
}

func TestParseServers(t *testing.T) {
	for text, want := range map[string]string{
		"unix:/run/a.sock":                      "unix:/run/a.sock",
		"unix:///run/a.sock\r\n":                "unix:/run/a.sock",
		"HTTP://[::1]:8000/":                    "http://[::1]:8000",
		"https://a.test, https://u:pw@b.test:1": "https://a.test https://b.test:1",
		"":                                      "",
		"unix:":                                 "",
		"unix://run/a.sock":                     "",
		"a.test:443":                            "",
		"https://:443":                          "",
		"https://a.test,":                       "",
	} {
		servers, err := ParseServers(text)
		var got []string
		for _, server := range servers {
			got = append(got, server.String())
		}
		if strings.Join(got, " ") != want || (err != nil) != (want == "") {
			t.Errorf("%q: got %q, %v; want %q", text, got, err, want)
		}
	}
}

// A real gRPC server cannot be made to give these answers.
func TestHelloRefusesWhatIsNotGRPC(t *testing.T) {
	elsewhere := serve(t, func(http.ResponseWriter, *http.Request) { t.Error("followed a redirect") })
	for name, c := range map[string]struct {
		handler http.HandlerFunc
		want    string
	}{
		"not found":  {http.NotFound, "HTTP 404"},
		"redirect":   {http.RedirectHandler(elsewhere, http.StatusTemporaryRedirect).ServeHTTP, "HTTP 307"},
		"no status":  {func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, frame(twoHosts)) }, "no status"},
		"no message": {answer(""), "not one uncompressed message"},
		"cut short":  {answer(frame(twoHosts)[:14]), "not one uncompressed message"},
		"compressed": {answer("\x01" + frame(twoHosts)[1:]), "not one uncompressed message"},
		"huge":       {answer(frame(strings.Repeat("x", maxMessage+1))), "bytes long"},
		"bad rank":   {answer(frame(twoHosts + varint(2, 7))), "bad answer: rank is 7"},
	} {
		var calls atomic.Int32
		url := serve(t, func(w http.ResponseWriter, r *http.Request) { calls.Add(1); c.handler(w, r) })
		if _, err := hello(t.Context(), t, url); !matches(err, c.want) || calls.Load() != 1 {
			t.Errorf("%s: got %v after %d calls, want %q after 1", name, err, calls.Load(), c.want)
		}
	}
}

func TestHelloOutlastsAProxysFaults(t *testing.T) {
	var calls atomic.Int32
	url := serve(t, func(w http.ResponseWriter, r *http.Request) {
		switch calls.Add(1) {
		case 1:
			w.WriteHeader(http.StatusBadGateway)
		case 2:
			panic(http.ErrAbortHandler)
		default:
			answer(frame(twoHosts+varint(2, 1)))(w, r)
		}
	})
	if cluster, err := hello(t.Context(), t, url); err != nil || cluster.Rank != 1 {
		t.Errorf("got %+v, %v", cluster, err)
	}
}

func TestHelloEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	url := serve(t, func(_ http.ResponseWriter, r *http.Request) { cancel(); <-r.Context().Done() })
	if _, err := hello(ctx, t, url); !errors.Is(err, context.Canceled) || !matches(err, "no answer") {
		t.Errorf("got %v", err)
	}
}

func TestHelloChecksTheCertificate(t *testing.T) {
	server := httptest.NewUnstartedServer(answer(frame(twoHosts)))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.EnableHTTP2 = true
	server.StartTLS()
	defer server.Close()
	if _, err := hello(t.Context(), t, server.URL); !matches(err, "certificate") {
		t.Errorf("got %v", err)
	}
}
