package nccltune

import (
	"regexp"
	"slices"
	"strings"
)

var rdmaMount = Mount{Path: "/dev/infiniband", Device: true, Reason: "the RDMA devices"}

const imexDir = "/dev/nvidia-caps-imex-channels"

var imexProfile = &builtin{
	name:      "imex",
	evidence:  "a GB200 or GB300, on any cloud",
	source:    "NVIDIA/nccl src/mnnvl.cc",
	extra:     true,
	recognise: func(m *machine) facts { return onlyIf(m.hasGPU("GB200", "GB300")) },
	mounts:    []Mount{{Path: imexDir, Device: true, Reason: "the IMEX channels, for NVLink between nodes"}},
}

func (m *machine) hasIMEXChannel() bool {
	return slices.ContainsFunc(m.List(imexDir), func(name string) bool { return strings.HasPrefix(name, "channel") })
}

// The images of Crusoe's hosts have the first directory, and its sample pods
// mount that at the second.
var crusoeTopologyDirs = []string{"/etc/crusoe/nccl_topo", "/opt/nccl_topo"}

// crusoeModels has Crusoe's name for each GPU.
var crusoeModels = map[string]string{"H100": "h100-80gb", "H200": "h200-141gb", "B200": "b200-180gb", "B300": "b300-288gb"}

var crusoeProfile = &builtin{
	name:     "crusoe",
	evidence: "an InfiniBand port, and this GPU's file in `/etc/crusoe/nccl_topo` or `/opt/nccl_topo`",
	source:   "crusoecloud/solutions-library cmk-nccltests, ib-health-probe-cmk/probe.sh",
	recognise: func(m *machine) facts {
		for gpu, model := range crusoeModels {
			if !m.hasRDMA(infiniBand) || !m.hasGPU(gpu) {
				continue
			}
			if file := m.First(inDirs(crusoeTopologyDirs, model+"-sxm-ib-cloud-hypervisor.xml")...); file != "" {
				return facts{"topology file": file, "fastest InfiniBand ports": exactly(fastest(onFabric(m.selectPorts(""), infiniBand)))}
			}
		}
		return nil
	},
	settings: []advice{
		{topologyVar, "{topology file}", hiddenTopology, ""},
		{"NCCL_IB_MERGE_VFS", "0", "each virtual function is a card of its own", ""},
		{hcaVar, "{fastest InfiniBand ports}", "the other ports are for storage, and NCCL hangs on them", ""},
	},
	mounts: []Mount{{Path: crusoeTopologyDirs[0], Reason: "the topology files"}, rdmaMount},
}

// coreWeaveCard is not rdma-core's name for an InfiniBand card, such as ibp26s0.
var coreWeaveCard = regexp.MustCompile(`^ibp[0-9]+$`)

var coreWeaveProfile = &builtin{
	name:     "coreweave",
	evidence: "cards named `ibp0`, `ibp1` and so on, or RoCE cards named `ibp*`",
	source:   "coreweave/nccl-tests mpi-operator, slurm",
	recognise: func(m *machine) facts {
		cards := where(m.ports, func(p port) bool {
			return coreWeaveCard.MatchString(p.card) || p.fabric == roce && strings.HasPrefix(p.card, "ibp")
		})
		if len(cards) == 0 {
			return nil
		}
		f := facts{}
		f.holds("GB300 with RoCE", m.hasGPU("GB300") && cards[0].fabric == roce)
		return f
	},
	settings: []advice{
		{hcaVar, "ibp", "the cards on the cluster network", ""},
		{ifnameVar, "eth0", offClusterNetwork, ""},
		{"NCCL_IB_TC", "96", losslessClass, "GB300 with RoCE"},
	},
	mounts: []Mount{rdmaMount},
}

// HPE's FI_CXI_RDZV_* values are left out: they need a flag of srun. So is its
// NCCL_NET, since the plugin's name for itself depends on its version.
var slingshotProfile = &builtin{
	name:     "slingshot",
	evidence: "a card in `/sys/class/cxi` or `/sys/class/cxi_user`",
	source:   "HewlettPackard/shs-ccl-docs ccl_env.sh, nccl/nccl_tuning_guide.md",
	network:  ofiNetwork,
	recognise: func(m *machine) facts {
		if len(m.slingshotCards()) == 0 {
			return nil
		}
		return facts{"hsn interfaces": strings.Join(interfaceNames(m.selectInterfaces("hsn")), ",")}
	},
	settings: []advice{
		{"FI_MR_CACHE_MONITOR", "userfaultfd", "notices when registered memory is unmapped", ""},
		{"FI_CXI_DISABLE_HOST_REGISTER", "1", "keeps libfabric from CUDA calls that can deadlock", ""},
		{"FI_CXI_DEFAULT_CQ_SIZE", "131072", "room for the completions of a large job", ""},
		{"FI_CXI_DEFAULT_TX_SIZE", "2048", "room for the sends of a large job", ""},
		{"FI_CXI_RX_MATCH_MODE", "hybrid", "matches in software when the card runs out of room", ""},
		{"NCCL_CROSS_NIC", "1", "faster on large systems", ""},
		{"NCCL_NET_GDR_LEVEL", "PHB", "allows GPUDirect across the CPU's root complex", ""},
		{ifnameVar, "{hsn interfaces}", "keeps NCCL's bootstrap on the high-speed network", ""},
	},
}

func (m *machine) slingshotCards() []string {
	cards := slices.Concat(m.List("/sys/class/cxi"), m.List("/sys/class/cxi_user"))
	slices.Sort(cards)
	return slices.Compact(cards)
}

// onlyInfiniBand keeps NCCL from pairing an InfiniBand port with an Ethernet one,
// which it refuses only once it has tried.
var onlyInfiniBand = advice{hcaVar, "{InfiniBand ports}", "NCCL fails where an InfiniBand port meets an Ethernet one", besideEthernet}

const besideEthernet = "beside Ethernet ports that are no faster in all"

func (m *machine) infiniBandFacts() facts {
	ports := m.selectPorts("")
	ib, ethernet := onFabric(ports, infiniBand), onFabric(ports, roce)
	f := facts{"InfiniBand ports": exactly(ib)}
	f.holds(besideEthernet, len(ethernet) > 0 && totalRate(ib) >= totalRate(ethernet))
	return f
}

var infiniBandProfile = &builtin{
	name:     "infiniband",
	evidence: "an InfiniBand port in `/sys/class/infiniband`",
	source:   "NVIDIA/nccl src/transport/net_ib/connect.cc",
	recognise: func(m *machine) facts {
		if !m.hasRDMA(infiniBand) {
			return nil
		}
		return m.infiniBandFacts()
	},
	settings: []advice{onlyInfiniBand},
	mounts:   []Mount{rdmaMount},
}

// RoCE needs no GID index since NCCL 2.21, and only the cluster's administrator
// knows its traffic class.
var roceProfile = &builtin{
	name:      "roce",
	evidence:  "an Ethernet port in `/sys/class/infiniband`",
	source:    "NVIDIA/nccl docs/userguide/source/troubleshooting/networking_troubleshooting.rst",
	recognise: func(m *machine) facts { return onlyIf(m.hasRDMA(roce)) },
	mounts:    []Mount{rdmaMount},
}

var tcpProfile = &builtin{
	name:      "tcp",
	evidence:  "no other fabric",
	source:    "NVIDIA/nccl docs/userguide/source/env.rst",
	recognise: func(*machine) facts { return facts{} },
}

func onlyIf(recognised bool) facts {
	if !recognised {
		return nil
	}
	return facts{}
}
