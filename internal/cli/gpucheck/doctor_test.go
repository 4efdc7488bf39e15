package gpucheck

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/collective/collectivetest"
	"github.com/clusterenv/sdk/internal/testenv/cudatest"
)

func TestDoctorWithoutLibcuda(t *testing.T) {
	cudatest.InChild(t, func() []string { return []string{cudatest.Unloadable(t, "libcuda.so.1")} }, func() {
		for device, want := range map[string]int{filepath.Join(t.TempDir(), "absent"): 0, os.DevNull: 1} {
			controlDevice = device
			err := collectivetest.Run(t.Context(), 1, func(ctx context.Context, host *collective.Comm) error {
				out, err := Doctor(0).Run(ctx, host)
				if len(out.Problems) != want || want > 0 && !strings.Contains(out.Problems[0].Remedy, "cannot load libcuda") {
					t.Errorf("with %s: got %+v; want %d problems", device, out.Problems, want)
				}
				return err
			})
			if err != nil {
				t.Error(err)
			}
		}
	})
}
