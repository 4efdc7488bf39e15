package nccltune

import (
	"regexp"
	"slices"
	"strings"

	"github.com/clusterenv/sdk/internal/sys/sysroot"
)

// PCI vendors, as sysfs spells them.
const (
	vendorAMD    = "0x1002"
	vendorAmazon = "0x1d0f"
	vendorGoogle = "0x1ae0"
	vendorNVIDIA = "0x10de"
)

const pciDevices = "/sys/bus/pci/devices/"

// gpuModels names the GPUs of the machines that have a profile, by PCI vendor
// and device id, for when the driver is not there to ask.
var gpuModels = map[string]map[string]string{
	vendorNVIDIA: {
		"0x20b0": "NVIDIA A100-SXM4-40GB",
		"0x20b2": "NVIDIA A100-SXM4-80GB",
		"0x2330": "NVIDIA H100 80GB HBM3",
		"0x2335": "NVIDIA H200",
		"0x2901": "NVIDIA B200",
		"0x2941": "NVIDIA GB200",
		"0x2bb5": "NVIDIA RTX PRO 6000 Blackwell Server Edition",
		"0x3182": "NVIDIA B300 SXM6 AC",
		"0x31c2": "NVIDIA GB300",
	},
	vendorAMD: {
		"0x74a1": "AMD Instinct MI300X",
		"0x75a3": "AMD Instinct MI355X",
	},
}

var driverModel = regexp.MustCompile(`(?m)^Model:[ \t]*(.*\S)`)

// readGPU returns the model of the first GPU, or "".
func readGPU(root sysroot.Root) string {
	for _, slot := range root.List("/proc/driver/nvidia/gpus") {
		match := driverModel.FindStringSubmatch(root.Read("/proc/driver/nvidia/gpus/" + slot + "/information"))
		if match != nil && match[1] != "Unknown" {
			return match[1]
		}
	}
	for _, slot := range root.List(pciDevices) {
		if models := gpuModels[root.Value(pciDevices+slot+"/vendor")]; models != nil {
			if model, ok := models[root.Value(pciDevices+slot+"/device")]; ok {
				return model
			}
		}
	}
	return ""
}

// hasPCIDevice reports whether some device's attribute begins with prefix.
func hasPCIDevice(root sysroot.Root, attribute, prefix string) bool {
	return slices.ContainsFunc(root.List(pciDevices), func(slot string) bool {
		return strings.HasPrefix(root.Value(pciDevices+slot+"/"+attribute), prefix)
	})
}

// showsNetworkCards reports whether the PCI bus, which a sandbox may hide, is
// there to be seen. Only then does a card's absence mean anything.
func showsNetworkCards(root sysroot.Root) bool { return hasPCIDevice(root, "class", "0x02") }
