package doctor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/collective/collectivetest"
	"github.com/clusterenv/sdk/detectors"
	"github.com/clusterenv/sdk/nccltune"
)

// examine runs the doctor on ranks in this process.
func examine(t *testing.T, ranks int, config func(rank int) Config) (report *Report) {
	t.Helper()
	err := collectivetest.Run(t.Context(), ranks, func(ctx context.Context, comm *collective.Comm) error {
		r, err := Run(ctx, comm, config(comm.Rank()))
		if comm.Rank() == 0 {
			report = r
		} else if r != nil {
			t.Errorf("rank %d has a report", comm.Rank())
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return report
}

func findingWith(r *Report, text string) Finding {
	for _, f := range r.Findings {
		if strings.Contains(f.Text, text) {
			return f
		}
	}
	return Finding{}
}

func TestEveryLinkIsMeasured(t *testing.T) {
	for _, ranks := range []int{1, 2, 3, localTurns + 1} { // the last gives rank 0 two links in one turn
		r := examine(t, ranks, func(int) Config { return Config{} })
		if !r.OK || r.WorldSize != ranks || len(r.AllReduce) != 2 || ranks > 1 && len(r.Links) != ranks {
			t.Fatalf("%d ranks gave %+v", ranks, r)
		}
		for from, l := range r.Links {
			if l.From != from || l.To != (from+1)%ranks || l.Kind == Network || l.BytesPerSecond <= 0 || l.RoundTrip <= 0 ||
				l.excused != (ranks > r.Hosts[0].Limits.CPUs) {
				t.Errorf("link %d of %d is %+v", from, ranks, l)
			}
		}
	}
}

func TestEveryRankIsHeard(t *testing.T) {
	homes := []string{t.TempDir(), t.TempDir()}
	if err := os.WriteFile(filepath.Join(homes[1], ".nccl.conf"), []byte("NCCL_ALGO=Tree\n"), 0o644); err != nil {
		t.Fatal(err)
	}
	r := examine(t, 3, func(rank int) Config {
		cfg := Config{Environ: []string{"HOME=" + homes[rank/2], fmt.Sprint("NCCL_HOSTID=", rank), fmt.Sprint("CLUSTERENV_RUN=", rank)}}
		cfg.Checks = []Check{{"GPUs", func(context.Context, *collective.Comm) (Outcome, error) {
			return Outcome{Summary: "one each", Versions: map[string]string{"NCCL": fmt.Sprint("2.", 27+rank/2)}}, nil
		}}}
		switch rank {
		case 0:
			cfg.Info.Notes = []detectors.Note{{Kind: detectors.NoteWarning, Text: "RANK is stale; unset it"}, {Text: "no warning"}}
		case 1:
			cfg.PlanErr = errors.New("bad profile")
		case 2:
			cfg.Plan = nccltune.Plan{
				Settings: []nccltune.Setting{{Name: "NCCL_NET", Value: "IB", Applied: true}},
				Warnings: []string{"no plugin; install one"},
			}
		}
		return cfg
	})
	for text, want := range map[string]string{
		"RANK is stale":        "Job warning [0]",
		"bad profile":          "Tuning error [1]",
		"no plugin":            "Tuning warning [2]",
		"NCCL_NET differs":     "Settings warning [2]",
		"~/.nccl.conf differs": "Settings warning [2]",
		"NCCL differs":         "Versions warning [2]",
		"no warning":           "  []",
		"NCCL_HOSTID":          "  []",
		"CLUSTERENV_RUN":       "  []",
	} {
		if f := findingWith(r, text); fmt.Sprintf("%s %s %v", f.Section, f.Severity, f.Ranks) != want {
			t.Errorf("the finding with %q is %+v, want %q", text, f, want)
		}
	}
	if r.OK || fmt.Sprint(r.Checks) != "[{GPUs one each [0 1 2]}]" {
		t.Errorf("OK is %v, and the checks are %v", r.OK, r.Checks)
	}
}

func TestSecretsStayOut(t *testing.T) {
	r := examine(t, 2, func(rank int) Config {
		secret := func(kind string) string { return fmt.Sprint("hush-", kind, rank) }
		return Config{
			Info: detectors.ClusterInfo{JobID: "job-" + secret("key")},
			Environ: []string{
				"CLUSTERENV_SECRET=" + secret("key"),
				"HF_TOKEN=" + secret("token"),
				`DB_PASSWORD=hush"quoted`,
				"NCCL_PLUGIN_AUTH=hush",
				"NCCL_EXTRA=--token=" + secret("token"),
				"NCCL_PROFILER_URL=https://me:" + secret("url") + "@collector",
				"NCCL_IB_PKEY=0x8001", "TOKENIZERS_PARALLELISM=0x8001",
			},
			PlanErr: fmt.Errorf("bad value %q", `hush"quoted`),
			Plan: nccltune.Plan{
				Provider: "generic",
				Settings: []nccltune.Setting{
					{Name: "WANDB_API_KEY", Value: secret("plan"), Applied: true},
					{Name: "NCCL_A", Value: "1", Reason: secret("plan"), PassedOver: "it is " + secret("token")},
				},
				Warnings: []string{"odd " + secret("key") + "; drop " + secret("key")},
			},
			Checks: []Check{{"GPUs", func(context.Context, *collective.Comm) (Outcome, error) {
				return Outcome{Summary: secret("key"), Problems: []Problem{{Note, secret("key"), secret("key")}}}, nil
			}}},
		}
	})
	asJSON, err := json.Marshal(r)
	if all := textOf(t, r) + string(asJSON); err != nil || strings.Contains(all, "hush") {
		t.Errorf("a secret is in\n%s\n(%v)", all, err)
	}
	for name, want := range map[string]string{
		"CLUSTERENV_SECRET": "(hidden)", "NCCL_IB_PKEY": "0x8001", "NCCL_PROFILER_URL": "https://(hidden)@collector",
	} {
		if got := r.Settings[name]; len(got) != 1 || got[0].Value != want {
			t.Errorf("%s is %v, want %q", name, got, want)
		}
	}
}

func TestRing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		nodes := rapid.SliceOfN(rapid.Int32Range(0, 6), 2, localTurns).Draw(t, "nodes")
		links := ring(nodes)
		visited, busy, crossings := map[int]bool{}, map[[2]int]bool{}, 0
		for i, l := range links {
			if l.To != links[(i+1)%len(links)].From || (l.Kind == Network) != (nodes[l.From] != nodes[l.To]) || l.turn >= turns {
				t.Fatalf("link %d of %+v is wrong", i, links)
			}
			if visited[l.From] = true; l.Kind == Network {
				crossings++
			}
			for _, node := range slices.Compact([]int32{nodes[l.From], nodes[l.To]}) {
				if busy[[2]int{int(node), l.turn}] {
					t.Fatalf("node %d has two links in turn %d: %+v", node, l.turn, links)
				}
				busy[[2]int{int(node), l.turn}] = true
			}
		}
		hosts := len(slices.Compact(slices.Sorted(slices.Values(nodes))))
		if len(visited) != len(nodes) || hosts > 1 && crossings != hosts {
			t.Fatalf("%+v visits %d ranks, and crosses the network %d times", links, len(visited), crossings)
		}
	})
}
