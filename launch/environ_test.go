package launch

import (
	"strings"
	"testing"

	"github.com/clusterenv/sdk/internal/launcher/marker"
	"github.com/clusterenv/sdk/internal/sys"
)

func TestTheThreadsOfABoundRank(t *testing.T) {
	p := placement{Slots: []slot{{Ranks: 1}}, endpoint: endpoint{Addr: "127.0.0.1", Port: 29517, JobID: "j"}}
	for base, want := range map[string]string{"": "1", threadsVar + "=7": "7"} {
		env := environ{base: strings.Fields(base)}.of(p.ranksOf(0)[0], 0, p, 1)
		getenv := func(name string) string { return sys.Getenv(env, name) }
		m, err := marker.Parse(getenv(marker.Var))
		if ours := m.Inherited(getenv)[threadsVar]; err != nil || getenv(threadsVar) != want || ours != (base == "") {
			t.Errorf("with %q: got %s threads and the marker %v, %v", base, getenv(threadsVar), m, err)
		}
	}
}
