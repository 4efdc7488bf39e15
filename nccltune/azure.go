package nccltune

import "strings"

const (
	topologyVar    = "NCCL_TOPO_FILE"
	hiddenTopology = "the hypervisor hides which NIC is near which GPU"

	// defaultTopology is the file that NCCL reads if topologyVar names none.
	defaultTopology = "/var/run/nvidia-topologyd/virtualTopology.xml"
)

var relaxedOrdering = advice{"NCCL_IB_PCI_RELAXED_ORDERING", "1", "InfiniBand needs it for full speed in a virtual machine", ""}

var (
	ndv5Profile = azureProfile("ndv5", relaxedOrdering)
	ndv4Profile = azureProfile("ndv4", relaxedOrdering)
	ndv2Profile = azureProfile("ndv2")
	ncv4Profile = azureProfile("ncv4", advice{"NCCL_GRAPH_FILE", "/opt/microsoft/ncv4/graph.xml", "Azure's rings for this machine", ""})
)

// azureProfile repeats what Azure's image writes to /etc/nccl.conf, which a
// container does not see. The image links topo.xml at boot for the size that it
// finds itself on, so the link tells the size and its target does not.
func azureProfile(series string, more ...advice) *builtin {
	topology := "/opt/microsoft/" + series + "/topo.xml"
	const imageConf = "the image's " + systemConf
	return &builtin{
		name:     "azure-" + series,
		evidence: "Azure's asset tag, and `" + topology + "`",
		source:   "Azure/azhpc-images components/customizations/" + series + ".sh",
		recognise: func(m *machine) facts {
			if m.provider != "azure" || !m.Exists(topology) {
				return nil
			}
			f := facts{machineType: series}
			if strings.Contains(m.Read(systemConf), topology) {
				f[imageConf] = systemConf
			}
			return f
		},
		conf: "{" + imageConf + "}",
		settings: append([]advice{
			{topologyVar, topology, hiddenTopology, ""},
			{"NCCL_IGNORE_CPU_AFFINITY", "1", "places NCCL's threads by the topology file", ""},
		}, more...),
		mounts: []Mount{
			{Path: "/opt/microsoft", Reason: "the topology file, and the target of its link"},
			{Path: systemConf, Reason: "the image's NCCL settings"},
			rdmaMount,
		},
	}
}

// checkAzureTopology warns of an ND machine that no profile has recognised, as
// happens in a container that lacks the image's files.
func (m *machine) checkAzureTopology() {
	_, set := m.chosen[topologyVar]
	if !set && m.provider == "azure" && m.hasRDMA(infiniBand) && m.hasGPU("A100", "H100", "H200") && !m.Exists(defaultTopology) {
		m.warnf("there is no /opt/microsoft/ndv4/topo.xml or ndv5/topo.xml, so NCCL cannot tell which NIC is near which GPU; " +
			"mount the host's /opt/microsoft, or set NCCL_TOPO_FILE")
	}
}
