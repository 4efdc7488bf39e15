package nccltune

import "slices"

// A target is a machine that the caller names.
type target struct{ provider, machine string }

// A machineKind is what a machine type tells with no look at the machine.
type machineKind struct {
	provider string
	names    []string // patterns for matchWords; the first is the profile's name for the type
	gpu      string
	profile  string
}

var machineKinds = []machineKind{
	{"aws", []string{"p4d", "p4de"}, "NVIDIA A100", "aws-efa"},
	{"aws", []string{"p5"}, "NVIDIA H100", "aws-efa"},
	{"aws", []string{"p5e", "p5en"}, "NVIDIA H200", "aws-efa"},
	{"aws", []string{"p6-b200"}, "NVIDIA B200", "aws-efa"},
	{"aws", []string{"p6-b300"}, "NVIDIA B300", "aws-efa"},
	{"aws", []string{"p6e-gb200"}, "NVIDIA GB200", "aws-efa"},
	{"aws", []string{"p6e-gb300"}, "NVIDIA GB300", "aws-efa"},

	{"azure", []string{"ncv4", "Standard_NC96ads_A100_v4"}, "NVIDIA A100", "azure-ncv4"},
	{"azure", []string{"ndv2", "Standard_ND40rs_v2"}, "Tesla V100", "azure-ndv2"},
	{"azure", []string{"ndv4", "Standard_ND*v4"}, "NVIDIA A100", "azure-ndv4"},
	{"azure", []string{"ndv5", "Standard_ND96is*_H100_v5"}, "NVIDIA H100", "azure-ndv5"},
	{"azure", []string{"Standard_ND96is*_H200_v5"}, "NVIDIA H200", "azure-ndv5"},
	{"azure", []string{"Standard_ND128is*_GB200_v6"}, "NVIDIA GB200", "infiniband"},
	{"azure", []string{"Standard_ND128is*_GB300_v6"}, "NVIDIA GB300", "infiniband"},

	{"gcp", []string{a3High}, "NVIDIA H100", "gcp-tcpx"},
	{"gcp", []string{a3Mega}, "NVIDIA H100", "gcp-tcpxo"},
	{"gcp", []string{a3Ultra}, "NVIDIA H200", "gcp-gib"},
	{"gcp", []string{a4}, "NVIDIA B200", "gcp-gib"},
	{"gcp", []string{a4X}, "NVIDIA GB200", "gcp-gib"},
	{"gcp", []string{a4XMax}, "NVIDIA GB300", "gcp-gib"},

	{"oci", []string{ociGPU4}, "NVIDIA A100", "oci"},
	{"oci", []string{ociB4}, "NVIDIA A100", "oci"},
	{"oci", []string{ociA100}, "NVIDIA A100", "oci"},
	{"oci", []string{ociH100}, "NVIDIA H100", "oci"},
	{"oci", []string{ociH200}, "NVIDIA H200", "oci"},
	{"oci", []string{ociB200}, "NVIDIA B200", "oci"},
	{"oci", []string{ociB300}, "NVIDIA B300", "oci"},
	{"oci", []string{ociRTXPro}, "NVIDIA RTX PRO 6000", "oci"},
	{"oci", []string{ociGB200, "BM.GPU.GB200-v2.4"}, "NVIDIA GB200", "oci"},
	{"oci", []string{ociGB200v3}, "NVIDIA GB200", "oci"},
	{"oci", []string{ociGB300}, "NVIDIA GB300", "oci"},
	{"oci", []string{ociMI300X}, "AMD Instinct MI300X", "oci"},
	{"oci", []string{ociMI355X}, "AMD Instinct MI355X", "oci"},
	{"oci", []string{ociMI355Xv1}, "AMD Instinct MI355X", "oci"},
}

// lookUp returns the zero machineKind for a type that it does not know.
func (t target) lookUp() machineKind {
	i := slices.IndexFunc(machineKinds, func(k machineKind) bool { return k.provider == t.provider && matchesAny(k.names, t.machine) })
	if i < 0 {
		return machineKind{}
	}
	return machineKinds[i]
}

// assume stands in for b.recognise where the machine cannot be seen.
func (t target) assume(b *builtin) facts {
	kind := t.lookUp()
	if kind.profile != b.name {
		return nil
	}
	return facts{machineType: kind.names[0]}
}
