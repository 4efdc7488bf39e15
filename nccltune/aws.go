package nccltune

import (
	"path"
	"slices"
	"strings"

	"github.com/clusterenv/sdk/nccltune/internal/vocabulary"
)

// Where AWS's installers and NVIDIA's images put the OFI plugin.
var (
	ofiDirs = []string{
		"/opt/amazon/ofi-nccl/lib", "/opt/amazon/ofi-nccl/lib64",
		"/opt/amazon/ofi-nccl/lib/x86_64-linux-gnu", "/opt/amazon/ofi-nccl/lib/aarch64-linux-gnu",
		"/opt/amazon/aws-ofi-nccl/lib",
	}
	ofiLegacyDirs = []string{"/opt/aws-ofi-nccl/lib", "/opt/aws-ofi-nccl/install/lib"}
	ofiNames      = []string{defaultPlugin, "libnccl-net-ofi.so", "libnccl-net-aws-ofi.so"}
	ofiTunerNames = []string{"libnccl-ofi-tuner.so", "libnccl-tuner-ofi.so"}
)

// ofiNetwork is "AWS Libfabric" in older plugins, so no profile sets NCCL_NET to it.
const ofiNetwork = "Libfabric"

// loadOFI is all that a current plugin needs: it sets the rest itself, but only
// where a variable is unset, so that any more would override AWS's tuning.
var loadOFI = []advice{
	{libraryPath, "{plugin directory}:/opt/amazon/efa/lib:/opt/amazon/efa/lib64",
		"lets NCCL find the OFI plugin, and the plugin libfabric", "if the loader misses the plugin"},
	{pluginVar, "{plugin suffix}", "the plugin is not called " + defaultPlugin, ""},
}

var efaProfile = &builtin{
	name:     "aws-efa",
	evidence: "an EFA device, unless the only plugin is in the older place",
	source:   "aws/aws-ofi-nccl doc/efa-env-var.md",
	recognise: func(m *machine) facts {
		if !m.hasRDMA(efa) || m.ofiPlugin(ofiDirs) == "" && m.ofiPlugin(ofiLegacyDirs) != "" {
			return nil
		}
		return m.ofiFacts(m.ofiPlugin(ofiDirs))
	},
	network: ofiNetwork,
	loading: loadOFI,
	mounts:  []Mount{rdmaMount},
}

var efaLegacyProfile = &builtin{
	name:     "aws-efa-legacy",
	evidence: "an EFA device, and the plugin in `/opt/aws-ofi-nccl`",
	source:   "aws/aws-ofi-nccl doc/efa-env-var.md; GoogleCloudPlatform/PerfKitBenchmarker optimize_gpu.py",
	recognise: func(m *machine) facts {
		plugin := m.ofiPlugin(ofiLegacyDirs)
		if !m.hasRDMA(efa) || plugin == "" {
			return nil
		}
		f := m.ofiFacts(plugin)
		// libfabric aborts if it is told to use RDMA on a device that has none.
		f.holds("on p4 and p5", matchesAny([]string{"p4d", "p4de", "p5.48xlarge", "p5e", "p5en"}, m.productName()))
		return f
	},
	network: ofiNetwork,
	loading: loadOFI,
	settings: []advice{
		{"FI_PROVIDER", "efa", "older plugins do not choose EFA themselves", ""},
		{"FI_EFA_USE_DEVICE_RDMA", "1", "older plugins do not turn on GPUDirect RDMA themselves", "on p4 and p5"},
		{"PATH", "/opt/amazon/openmpi/bin", "the Open MPI that was built for EFA", ""},
	},
	mounts: []Mount{rdmaMount},
}

var ofiTunerProfile = &builtin{
	name:      vocabulary.OFITuner,
	evidence:  "asked for, with an EFA device and the plugin, unless the job has one node",
	source:    "aws-samples/awsome-distributed-training micro-benchmarks/nccl-tests/slurm",
	extra:     true,
	optIn:     true,
	recognise: recogniseOFITuner,
	settings: []advice{
		{"NCCL_TUNER_PLUGIN", "{tuner library}", "AWS's tuner chooses the algorithm and protocol", ""},
		{"FI_EFA_FORK_SAFE", "1", "lets the process fork while memory is registered", ""},
		{ifnameVar, "^docker,lo,veth", "keeps NCCL's bootstrap off virtual interfaces", ""},
		{"NCCL_BUFFSIZE", "8388608", "keeps more data in flight on EFA", ""},
		{"NCCL_P2P_NET_CHUNKSIZE", "524288", "speeds up send, receive and all-to-all on EFA", ""},
	},
}

func recogniseOFITuner(m *machine) facts {
	plugin := m.ofiPlugin(slices.Concat(ofiDirs, ofiLegacyDirs))
	if !m.hasRDMA(efa) || plugin == "" || m.onOneNode() {
		return nil
	}
	tuner := m.First(inDirs([]string{path.Dir(plugin)}, ofiTunerNames...)...)
	if tuner == "" {
		m.warnf("%s has no tuner library, so the plan names none; a current plugin has the tuner built in", path.Dir(plugin))
	}
	return facts{"tuner library": tuner}
}

func (m *machine) ofiPlugin(dirs []string) string { return m.First(inDirs(dirs, ofiNames...)...) }

func (m *machine) ofiFacts(plugin string) facts {
	f := facts{}
	if plugin == "" {
		return f
	}
	f[pluginDir], f[pluginFile] = path.Dir(plugin), plugin
	f.holds("if the loader misses the plugin", !m.loads(plugin))
	if suffix, ok := strings.CutPrefix(path.Base(plugin), "libnccl-net-"); ok {
		f["plugin suffix"] = strings.TrimSuffix(suffix, ".so")
	}
	return f
}
