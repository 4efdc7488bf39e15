package nccltune

import (
	"slices"
	"testing"
)

func TestWithMachine(t *testing.T) {
	t.Setenv("NCCL_IB_TC", "1")
	t.Setenv("HOME", files{".nccl.conf": "NCCL_IB_SL=1\n"}.write(t))
	planOn := func(provider, machine string, opts ...Option) Plan {
		t.Helper()
		plan, err := NewPlan(twoNodes, append(opts, WithMachine(provider, machine))...)
		if err != nil {
			t.Fatal(err)
		}
		return plan
	}

	for _, c := range []struct{ provider, machine, settings string }{
		{"OCI", "bm.gpu.h200.8", ociProfile.constants(ociH200) + hca(0, 3, 4, 5, 6, 9, 10, 11)},
		{"gcp", a3Ultra, gibTable},
		{"gcp", a4XMax, ""},
		{"aws", "p5en.48xlarge", ""},
		{"modal", "", ""},
		{"generic", "", ""},
	} {
		plan := planOn(c.provider, c.machine)
		wantApplied(t, plan, c.settings)
		wantWarnings(t, plan)
		if plan.Machine != c.machine || plan.Network.Interface != "" {
			t.Errorf("%s: %+v", c.machine, plan)
		}
	}
	if got := verdicts(planOn("gcp", a4), netVar); !slices.Equal(got, []string{"gIB " + needsSight}) {
		t.Errorf("NCCL_NET: %q", got)
	}
	for _, kind := range machineKinds {
		for _, name := range kind.names {
			if plan := planOn(kind.provider, name); plan.GPU != kind.gpu || !slices.Contains(plan.Profiles, kind.profile) {
				t.Errorf("%s has the GPU %q and the profiles %q", name, plan.GPU, plan.Profiles)
			}
		}
	}

	wantWarnings(t, planOn("gcp", "a3-utlragpu-8g"), "no built-in profile")
	wantApplied(t, planOn("aws", "p5.48xlarge", WithProfiles(Profile{GPUs: []string{"H100"}, Settings: map[string]string{"A": "1"}})), "A=1")

	// The name tells apart two shapes that look alike.
	root := join(mellanox("Ethernet", 18), gpuByID("0x20b0")).write(t)
	wantApplied(t, planOn("oci", ociGPU4, isolated, WithRoot(root)),
		ociProfile.constants(ociGPU4)+hca(0, 2, 6, 8, 10, 12, 14, 16, 1, 3, 7, 9, 11, 13, 15, 17))
}
