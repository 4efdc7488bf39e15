package nccltune

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

const (
	ofiFile    = "/opt/amazon/ofi-nccl/lib/libnccl-net.so"
	ofiPath    = "LD_LIBRARY_PATH=/opt/amazon/ofi-nccl/lib:/opt/amazon/efa/lib NCCL_NET_PLUGIN=" + ofiFile + " "
	legacyPath = "LD_LIBRARY_PATH=/opt/aws-ofi-nccl/lib:/opt/amazon/efa/lib64 NCCL_NET_PLUGIN=/opt/aws-ofi-nccl/lib/libnccl-net.so "
	tcpxoPath  = "NCCL_NET=FasTrak NCCL_NET_PLUGIN=/var/lib/tcpxo/lib64/libnccl-net.so "
	gibPath    = "LD_LIBRARY_PATH=/usr/local/gib/lib64 NCCL_NET_PLUGIN=/usr/local/gib/lib64/libnccl-net.so "
	gibMounts  = "/usr/local/gib /dev/infiniband"
	imexMounts = "/dev/nvidia-caps-imex-channels /dev/infiniband"
	ociRoCE    = "NCCL_IB_TC=41 NCCL_IB_SL=0 NCCL_IB_GID_INDEX=3 NCCL_IB_TIMEOUT=22 NCCL_IB_SPLIT_DATA_ON_QPS=0 "
)

var (
	tcpxoSlurm = tcpxoProfile.constants("") + `LD_LIBRARY_PATH=/var/lib/tcpxo/lib64 NCCL_FASTRAK_LLCM_DEVICE_DIRECTORY=/dev/aperture_devices
		NCCL_SOCKET_IFNAME=enp0s12 NCCL_FASTRAK_CTRL_DEV=enp0s12
		NCCL_FASTRAK_IFNAME=enp6s0f0,enp7s0f0,enp13s0f0,enp14s0f0,enp134s0f0,enp135s0f0,enp141s0f0,enp142s0f0 `
	tcpxOnGKE = tcpxProfile.constants("") + `NCCL_SOCKET_IFNAME=eth0 NCCL_GPUDIRECTTCPX_CTRL_DEV=eth0
		NCCL_GPUDIRECTTCPX_SOCKET_IFNAME=eth1,eth2,eth3,eth4
		NCCL_GPUDIRECTTCPX_TX_BINDINGS=eth1:8-21,112-125;eth2:8-21,112-125;eth3:60-73,164-177;eth4:60-73,164-177
		NCCL_GPUDIRECTTCPX_RX_BINDINGS=eth1:22-35,126-139;eth2:22-35,126-139;eth3:74-87,178-191;eth4:74-87,178-191 `
	gibTable   = gibProfile.constants(a3Ultra)
	tunerSizes = ofiTunerProfile.constants("")

	gibFiles = files{
		"usr/local/gib/lib64/libnccl-net.so":           "",
		"usr/local/gib/configs/tuner_config_a3u.txtpb": "",
		"usr/local/gib/configs/tuner_config_a4.txtpb":  "",
	}
	ultraMachine = join(onGCP, gibFiles, mellanox("Ethernet", 8), gpuByID("0x2335"), nics("lo", "eth0"))
	highMachine  = join(onGCP, nics("enp0s12", "enp6s0", "enp12s0", "enp134s0", "enp140s0"), files{"var/lib/tcpx/lib64/libnccl-net.so": ""})
	highPod      = join(onGCP, nics("eth0", "eth1", "eth2", "eth3", "eth4"), files{"usr/local/nvidia/lib64/libnccl-net.so": ""})
	azureImage   = files{"opt/microsoft/ndv4-topo.xml": "", "opt/microsoft/ndv5-topo.xml": ""}
	imexChannel  = files{"dev/nvidia-caps-imex-channels/channel0": ""}
	slingshot    = join(nics("lo", "nmn0", "hsn0", "hsn1"), files{"sys/class/cxi/cxi0/": "", "sys/class/cxi_user/cxi0/": "", "dev/cxi0": ""})
)

// hca returns NCCL_IB_HCA for the Mellanox cards of these numbers.
func hca(numbers ...int) string {
	cards := make([]string, len(numbers))
	for i, n := range numbers {
		cards[i] = fmt.Sprint("mlx5_", n)
	}
	return "NCCL_IB_HCA==" + strings.Join(cards, ",") + " "
}

func ionicCards() files {
	f := files{}
	for i := range 10 {
		f = join(f, card(fmt.Sprint("ionic_", i), "Ethernet", up, 400))
	}
	return f
}

var machines = []struct {
	name  string
	files files
	env   string
	optIn bool

	is       string // provider, machine and profiles
	settings string
	mounts   string
	warnings []string
}{
	{name: "nothing to read", is: "generic  tcp"},
	{name: "laptop", files: join(files{"sys/class/dmi/id/product_name": "XPS\n"}, nics("lo", "wlan0")), is: "generic XPS tcp"},
	{name: "vendors' files away from their clouds", files: join(ofiLegacy, gibFiles, megaNICs, azureImage, files{
		"var/lib/tcpxo/lib64/": "", "opt/microsoft/ndv5/topo.xml": ""}), optIn: true, is: "generic  tcp"},
	{name: "InfiniBand", files: mellanox("InfiniBand", 2), is: "generic  infiniband", mounts: "/dev/infiniband"},
	{name: "RoCE", files: mellanox("Ethernet", 2), is: "generic  roce", mounts: "/dev/infiniband"},

	{name: "Modal on GCP", files: megaMachine, env: "MODAL_CLOUD_PROVIDER=CLOUD_PROVIDER_GCP", is: "modal  modal,tcp",
		settings: "NCCL_SOCKET_NTHREADS=4 NCCL_NSOCKS_PERTHREAD=1 NCCL_HOSTID=modalfdaa::7"},
	{name: "Modal on OCI", env: "MODAL_CLOUD_PROVIDER=CLOUD_PROVIDER_OCI", is: "modal  modal,tcp",
		settings: "NCCL_SOCKET_NTHREADS=4 NCCL_NSOCKS_PERTHREAD=1 NCCL_HOSTID=modalfdaa::7"},
	{name: "Modal on AWS with EFA", files: join(efaCard, ofiCurrent), env: "MODAL_CLOUD_PROVIDER=CLOUD_PROVIDER_AWS", is: "modal  modal,aws-efa",
		settings: ofiPath + "NCCL_SOCKET_NTHREADS=2 NCCL_NSOCKS_PERTHREAD=8 NCCL_HOSTID=modalfdaa::7", mounts: "/dev/infiniband"},
	{name: "Modal elsewhere, by its hosts file", env: "MODAL_TASK_ID=ta-1", is: "modal  modal,tcp",
		files:    files{"etc/hosts": "# fdaa::1 i6pn.modal.local\n10.0.0.1 i6pn.modal.local\nfdaa:0:0::9 x i6pn.modal.local\n"},
		settings: "NCCL_SOCKET_NTHREADS=1 NCCL_NSOCKS_PERTHREAD=1 NCCL_HOSTID=modalfdaa::9"},

	{name: "EFA", files: join(onAWS("p5.48xlarge"), efaCard, ofiCurrent, files{"opt/aws-ofi-nccl/lib/libnccl-net.so": ""}), is: "aws p5.48xlarge aws-efa",
		settings: ofiPath, mounts: "/dev/infiniband"},
	{name: "EFA whose plugin the loader knows", is: "aws p5.48xlarge aws-efa", mounts: "/dev/infiniband",
		files: join(onAWS("p5.48xlarge"), efaCard, ofiCurrent, files{
			"etc/ld.so.cache": "glibc-ld.so.cache1.1\x00/lib/libc.so.6\x00/opt/amazon/ofi-nccl/lib/libnccl-net.so\x00"})},
	{name: "EFA with a suffixed plugin, and no firmware", is: "aws  aws-efa", mounts: "/dev/infiniband",
		files:    join(efaCard, files{"opt/amazon/ofi-nccl/lib/x86_64-linux-gnu/libnccl-net-ofi.so": ""}),
		settings: "LD_LIBRARY_PATH=/opt/amazon/ofi-nccl/lib/x86_64-linux-gnu NCCL_NET_PLUGIN=/opt/amazon/ofi-nccl/lib/x86_64-linux-gnu/libnccl-net-ofi.so"},
	{name: "EFA with no plugin", files: join(onAWS("p4d.24xlarge"), efaCard), optIn: true, is: "aws p4d.24xlarge aws-efa",
		mounts: "/dev/infiniband", warnings: []string{"no network plugin for it, so NCCL falls back to TCP"}},
	{name: "older EFA", files: join(onAWS("p4d.24xlarge"), efaCard, ofiLegacy), env: "PATH=/bin", is: "aws p4d.24xlarge aws-efa-legacy",
		settings: legacyPath + "FI_PROVIDER=efa FI_EFA_USE_DEVICE_RDMA=1 PATH=/bin:/opt/amazon/openmpi/bin", mounts: "/dev/infiniband"},
	{name: "older EFA that is not known to have RDMA", files: join(onAWS("g6e.48xlarge"), efaCard, ofiLegacy), is: "aws g6e.48xlarge aws-efa-legacy",
		settings: legacyPath + "FI_PROVIDER=efa PATH=/opt/amazon/openmpi/bin", mounts: "/dev/infiniband"},
	{name: "GB200 on AWS", files: join(onAWS("p6e-gb200.36xlarge"), efaCard, ofiCurrent, gpuByID("0x2941"), imexChannel),
		is: "aws p6e-gb200.36xlarge imex,aws-efa", settings: ofiPath, mounts: imexMounts},
	{name: "AWS with no EFA", files: join(onAWS("g6.xlarge"), ofiLegacy), is: "aws g6.xlarge tcp"},
	{name: "OFI tuner", optIn: true, is: "aws p5.48xlarge aws-ofi-tuner,aws-efa", mounts: "/dev/infiniband",
		files: join(onAWS("p5.48xlarge"), efaCard, ofiCurrent, nics("lo", "eth0"), files{"opt/amazon/ofi-nccl/lib/libnccl-ofi-tuner.so": ""}),
		settings: ofiPath + tunerSizes +
			"NCCL_TUNER_PLUGIN=/opt/amazon/ofi-nccl/lib/libnccl-ofi-tuner.so NCCL_SOCKET_IFNAME=^docker,lo,veth"},
	{name: "OFI tuner with no library and only virtual interfaces", optIn: true, is: "aws p5.48xlarge aws-ofi-tuner,aws-efa",
		files:    join(onAWS("p5.48xlarge"), efaCard, ofiCurrent, nics("lo", "veth0")),
		settings: ofiPath + tunerSizes, mounts: "/dev/infiniband", warnings: []string{"no tuner library"}},

	{name: "TCPXO", is: "gcp a3-megagpu-8g gcp-tcpxo", mounts: "/var/lib/tcpxo/lib64 /dev/aperture_devices",
		files: join(megaMachine, files{"var/lib/tcpxo/lib64/libnccl-tuner.so": "", "var/lib/tcpxo/lib64/a3plus_tuner_config.textproto": "",
			"var/lib/tcpxo/lib64/a3plus_guest_config.textproto": ""}),
		settings: tcpxoSlurm + `NCCL_NET=FasTrak NCCL_NET_PLUGIN=/var/lib/tcpxo/lib64/libnccl-net.so NCCL_TUNER_PLUGIN=libnccl-tuner.so
			NCCL_TUNER_CONFIG_PATH=/var/lib/tcpxo/lib64/a3plus_tuner_config.textproto
			NCCL_SHIMNET_GUEST_CONFIG_CHECKER_CONFIG_FILE=/var/lib/tcpxo/lib64/a3plus_guest_config.textproto`},
	{name: "TCPXO with the plugin turned off", files: megaMachine, env: "NCCL_NET_PLUGIN=none", is: "gcp a3-megagpu-8g gcp-tcpxo",
		warnings: []string{"NCCL will not load /var/lib/tcpxo/lib64/libnccl-net.so"},
		settings: tcpxoSlurm, mounts: "/var/lib/tcpxo/lib64 /dev/aperture_devices"},
	{name: "TCPXO on GKE", is: "gcp a3-megagpu-8g gcp-tcpxo", mounts: "/usr/local/nvidia/lib64",
		files: join(onGCP, nics("eth0", "eth1", "eth2", "eth3", "eth4", "eth5", "eth6", "eth7", "eth8"),
			files{"usr/local/nvidia/lib64/nccl-env-profile.sh": "", "usr/local/nvidia/lib64/libnccl-net.so": ""}),
		env: "LD_LIBRARY_PATH=/usr/local/nvidia/lib64", settings: tcpxoProfile.constants("") + `NCCL_NET=FasTrak NCCL_SOCKET_IFNAME=eth0
			NCCL_FASTRAK_CTRL_DEV=eth0 NCCL_FASTRAK_IFNAME=eth1,eth2,eth3,eth4,eth5,eth6,eth7,eth8`},
	{name: "TCPXO's image on a login node", files: join(onGCP, pciNIC("ens4", 0), files{"var/lib/tcpxo/lib64/": ""}), is: "gcp  tcp",
		warnings: []string{"no data NIC"}},
	{name: "TCPX", env: "SLURM_JOB_ID=7", is: "gcp a3-highgpu-8g gcp-tcpx", mounts: "/var/lib/tcpx/lib64 /run/tcpx-7",
		files: join(highMachine, files{"run/tcpx-7/": ""}),
		settings: tcpxProfile.constants("") + `LD_LIBRARY_PATH=/var/lib/tcpx/lib64 NCCL_NET_PLUGIN=/var/lib/tcpx/lib64/libnccl-net.so
			NCCL_NET=GPUDirectTCPX_v7 NCCL_SOCKET_IFNAME=enp0s12 NCCL_GPUDIRECTTCPX_CTRL_DEV=enp0s12
			NCCL_GPUDIRECTTCPX_SOCKET_IFNAME=enp6s0,enp12s0,enp134s0,enp140s0 NCCL_GPUDIRECTTCPX_UNIX_CLIENT_PREFIX=/run/tcpx-7
			NCCL_GPUDIRECTTCPX_TX_BINDINGS=enp6s0:8-21,112-125;enp12s0:8-21,112-125;enp134s0:60-73,164-177;enp140s0:60-73,164-177
			NCCL_GPUDIRECTTCPX_RX_BINDINGS=enp6s0:22-35,126-139;enp12s0:22-35,126-139;enp134s0:74-87,178-191;enp140s0:74-87,178-191`},
	{name: "TCPX with no daemon", files: highMachine, is: "gcp a3-highgpu-8g gcp-tcpx", mounts: "/var/lib/tcpx/lib64",
		warnings: []string{"needs its receive daemon"}},
	{name: "TCPX on GKE", files: join(highPod, files{"tmp/rx_rule_manager": ""}), env: "LD_LIBRARY_PATH=/usr/local/nvidia/lib64",
		is: "gcp a3-highgpu-8g gcp-tcpx", mounts: "/usr/local/nvidia/lib64 /tmp",
		settings: tcpxOnGKE + "NCCL_NET=GPUDirectTCPX_v7 NCCL_GPUDIRECTTCPX_UNIX_CLIENT_PREFIX=/tmp"},
	{name: "TCPX on GKE before its daemon is up", files: highPod, env: "LD_LIBRARY_PATH=/usr/local/nvidia/lib64", settings: tcpxOnGKE,
		is: "gcp a3-highgpu-8g gcp-tcpx", mounts: "/usr/local/nvidia/lib64", warnings: []string{"needs its receive daemon"}},
	{name: "another plugin on GKE", files: join(onGCP, nics("eth0"), files{"usr/local/nvidia/lib64/libnccl-net.so": ""}), is: "gcp  tcp"},
	{name: "a3-mega with no plugin", files: join(onGCP, megaNICs, gpuByID("0x2330")), is: "gcp  tcp", warnings: []string{"neither TCPX nor TCPXO"}},

	{name: "gIB on H200", files: ultraMachine, is: "gcp a3-ultragpu-8g gcp-gib", mounts: gibMounts,
		settings: gibPath + gibTable + "NCCL_NET=gIB NCCL_TUNER_CONFIG_PATH=/usr/local/gib/configs/tuner_config_a3u.txtpb"},
	{name: "gIB on B200", files: join(ultraMachine, gpuByDriver("NVIDIA B200")), is: "gcp a4-highgpu-8g gcp-gib", mounts: gibMounts,
		settings: gibPath + gibTable + "NCCL_NET=gIB NCCL_TUNER_CONFIG_PATH=/usr/local/gib/configs/tuner_config_a4.txtpb"},
	{name: "gIB on GB200, which is no B200", files: join(ultraMachine, gpuByDriver("NVIDIA GB200"), imexChannel),
		is: "gcp a4x-highgpu-4g imex,gcp-gib", mounts: "/dev/nvidia-caps-imex-channels " + gibMounts,
		settings: gibPath + "NCCL_NET=gIB NCCL_TUNER_CONFIG_PATH=/usr/local/gib/configs/tuner_config_a3u.txtpb"},
	{name: "gIB on GB300, with its file and no firmware", is: "gcp a4x-maxgpu-4g imex,gcp-gib", mounts: "/dev/nvidia-caps-imex-channels " + gibMounts,
		files: join(gibFiles, mellanox("Ethernet", 8), gpuByID("0x31c2"), imexChannel, files{
			"sys/bus/pci/devices/04/vendor":          "0x1ae0\n",
			"usr/local/gib/configs/nccl.a4.conf":     "NCCL_IB_TC=1\n",
			"usr/local/gib/configs/nccl.a4xmax.conf": "NCCL_P2P_NET_CHUNKSIZE=262144\nNCCL_OF_GOOGLES_OWN=1\n"}),
		settings: gibPath + "NCCL_P2P_NET_CHUNKSIZE=262144 NCCL_OF_GOOGLES_OWN=1"},
	{name: "gIB whose file the user names", is: "gcp a3-ultragpu-8g gcp-gib", mounts: gibMounts, settings: gibPath,
		files: join(ultraMachine, files{"usr/local/gib/scripts/nccl.conf": "NCCL_NET=gIB\n"}), env: "NCCL_CONF_FILE=/usr/local/gib/scripts/nccl.conf"},
	{name: "gIB in NVIDIA's image", is: "gcp a4-highgpu-8g gcp-nccl-plugins", mounts: "/dev/infiniband",
		files: join(mellanox("Ethernet", 8), gpuByID("0x2901"), files{"sys/class/dmi/id/sys_vendor": "Google\n",
			"opt/gcp/nccl-plugins/lib64/libnccl-net-gcp.so": "", "opt/gcp/nccl-plugins/lib64/libnccl-env-gcp.so": "", "opt/gcp/nccl-plugins/configs/": ""}),
		env:      "LD_LIBRARY_PATH=/opt/gcp/nccl-plugins/lib64",
		settings: "NCCL_NET_PLUGIN=gcp NCCL_ENV_PLUGIN=gcp NCCL_TUNER_CONFIG_PATH=/opt/gcp/nccl-plugins/configs"},
	{name: "A4 with no plugin", files: join(onGCP, mellanox("Ethernet", 8), gpuByID("0x2901")), is: "gcp  roce", mounts: "/dev/infiniband",
		warnings: []string{"a4-highgpu-8g with no gIB"}},
	{name: "gIB's image with no RDMA", files: join(onGCP, gibFiles, pciNIC("ens4", 0), gpuByID("0x2330")), is: "gcp  tcp"},

	{name: "NDv4 in a container", is: "azure ndv4 azure-ndv4", mounts: "/opt/microsoft /dev/infiniband",
		files:    join(onAzure, azureImage, mellanox("InfiniBand", 8), files{"opt/microsoft/ndv4/topo.xml": "-> /opt/microsoft/ndv4-topo.xml"}),
		settings: "NCCL_TOPO_FILE=/opt/microsoft/ndv4/topo.xml NCCL_IB_PCI_RELAXED_ORDERING=1 NCCL_IGNORE_CPU_AFFINITY=1"},
	{name: "NDv5 with the image's file", is: "azure ndv5 azure-ndv5", mounts: "/opt/microsoft /etc/nccl.conf /dev/infiniband",
		files: join(onAzure, azureImage, mellanox("InfiniBand", 8), files{
			"opt/microsoft/ndv5/topo.xml": "-> /opt/microsoft/ndv5-topo.xml",
			"etc/nccl.conf":               "NCCL_IB_PCI_RELAXED_ORDERING=1\nNCCL_TOPO_FILE=/opt/microsoft/ndv5/topo.xml\n"}),
	},
	{name: "NCv4", is: "azure ncv4 azure-ncv4", mounts: "/opt/microsoft",
		files:    join(onAzure, files{"opt/microsoft/ncv4/topo.xml": "", "opt/microsoft/ncv4/graph.xml": ""}),
		settings: "NCCL_TOPO_FILE=/opt/microsoft/ncv4/topo.xml NCCL_GRAPH_FILE=/opt/microsoft/ncv4/graph.xml NCCL_IGNORE_CPU_AFFINITY=1"},
	{name: "NDv2", files: join(onAzure, files{"opt/microsoft/ndv2/topo.xml": ""}), is: "azure ndv2 azure-ndv2", mounts: "/opt/microsoft",
		settings: "NCCL_TOPO_FILE=/opt/microsoft/ndv2/topo.xml NCCL_IGNORE_CPU_AFFINITY=1"},
	{name: "Azure with NCCL's default topology", files: join(onAzure, mellanox("InfiniBand", 8), gpuByID("0x2330"), files{defaultTopology: ""}),
		is: "azure  infiniband", mounts: "/dev/infiniband " + defaultTopology},
	{name: "GB300 on Azure with no channel", files: join(onAzure, mellanox("InfiniBand", 4), gpuByID("0x31c2")),
		is: "azure  imex,infiniband", mounts: "/dev/infiniband", warnings: []string{"no IMEX channel"}},
	{name: "Azure with a dead link", files: join(onAzure, files{"opt/microsoft/ndv5/topo.xml": "-> /opt/microsoft/ndv5-topo.xml"}), is: "azure  tcp"},

	{name: "OCI H100", files: join(onOCI, mellanox("Ethernet", 18), gpuByID("0x2330"), nics("eth0")), is: "oci BM.GPU.H100.8 oci", mounts: "/dev/infiniband",
		settings: ociRoCE + hca(0, 1, 3, 4, 5, 6, 7, 8, 9, 10, 12, 13, 14, 15, 16, 17) + "NCCL_CUMEM_ENABLE=0 NCCL_IGNORE_CPU_AFFINITY=1 NCCL_SOCKET_IFNAME=eth0"},
	{name: "OCI H200 with other names", files: join(onOCI, mellanox("Ethernet", 8), gpuByID("0x2335"), nics("ens1")), is: "oci BM.GPU.H200.8 oci",
		settings: ociProfile.constants(ociH200), mounts: "/dev/infiniband"},
	{name: "OCI H200 where only virtual functions can be opened", is: "oci BM.GPU.H200.8 oci", mounts: "/dev/infiniband",
		files: join(onOCI, mellanox("Ethernet", 13), gpuByID("0x2335"), files{"sys/class/infiniband_verbs/uverbs0/ibdev": "mlx5_12\n",
			"sys/class/infiniband/mlx5_12/ports/1/gids/3": "0000:0000:0000:0000:0000:0000:0000:0000\n"}),
		settings: strings.Replace(ociProfile.constants(ociH200), "NCCL_IB_GID_INDEX=3", "", 1)},
	{name: "OCI A100 80 GB", files: join(onOCI, mellanox("Ethernet", 18), gpuByID("0x20b2")), is: "oci BM.GPU.A100-v2.8 oci", mounts: "/dev/infiniband",
		settings: ociRoCE + hca(1, 2, 3, 4, 5, 6, 7, 8, 14, 15, 16, 17, 9, 10, 11, 12) + "NCCL_IB_QPS_PER_CONNECTION=4"},
	{name: "OCI A100 40 GB", files: join(onOCI, mellanox("Ethernet", 18), gpuByID("0x20b0")), is: "oci ORACLE SERVER X9 oci",
		settings: ociRoCE + "NCCL_IB_QPS_PER_CONNECTION=4", mounts: "/dev/infiniband"},
	{name: "OCI B300", files: join(onOCI, mellanox("Ethernet", 22), gpuByID("0x3182")), is: "oci BM.GPU.B300.8 oci", mounts: "/dev/infiniband",
		settings: ociProfile.constants(ociH100) + hca(0, 1, 7, 8, 9, 10, 11, 12, 13, 14, 16, 17, 18, 19, 20, 21)},
	{name: "OCI GB200 on InfiniBand", is: "oci BM.GPU.GB200.4 imex,oci", mounts: imexMounts,
		files:    join(onOCI, mellanox("InfiniBand", 5), card("mlx5_2", "Ethernet", up, 200), gpuByID("0x2941"), imexChannel),
		settings: hca(0, 1, 3, 4) + "NCCL_MNNVL_ENABLE=1 NCCL_CUMEM_ENABLE=1 NCCL_NVLS_ENABLE=1 NCCL_NET_PLUGIN=sys"},
	{name: "OCI GB200 on RoCE with no channel", files: join(onOCI, mellanox("Ethernet", 9), gpuByID("0x2941")),
		is: "oci BM.GPU.GB200-v3.4 imex,oci", mounts: "/dev/infiniband", warnings: []string{"no IMEX channel"},
		settings: ociRoCE + hca(0, 1, 2, 3, 5, 6, 7, 8) + "NCCL_CUMEM_ENABLE=1 NCCL_NET_GDR_C2C=1 NCCL_NET_PLUGIN=none"},
	{name: "OCI GB300", files: join(onOCI, mellanox("Ethernet", 9), gpuByID("0x31c2"), imexChannel), is: "oci BM.GPU.GB300.4 imex,oci",
		settings: ociProfile.constants(ociGB300) + hca(0, 1, 2, 3, 5, 6, 7, 8) + "NCCL_MNNVL_ENABLE=1", mounts: imexMounts},
	{name: "OCI MI355X", files: join(onOCI, ionicCards()), is: "oci BM.GPU.MI355X.8 oci", mounts: "/dev/infiniband",
		settings: `NCCL_IB_GID_INDEX=1 NCCL_IB_TC=41 NCCL_IB_FIFO_TC=185 NCCL_IB_QPS_PER_CONNECTION=2 NCCL_BUFFSIZE=16777216
			NCCL_IGNORE_CPU_AFFINITY=1 NCCL_IB_HCA==ionic_0,ionic_2,ionic_3,ionic_4,ionic_5,ionic_7,ionic_8,ionic_9`},
	{name: "OCI's next shape", files: join(onOCI, mellanox("Ethernet", 9), gpuByDriver("NVIDIA R100")), is: "oci ORACLE SERVER X9 roce",
		mounts: "/dev/infiniband", warnings: []string{"has no built-in profile"}},

	{name: "InfiniBand beside Ethernet", files: join(mellanox("InfiniBand", 3), card("mlx5_0", "Ethernet", up, 1)), is: "generic  infiniband",
		settings: "NCCL_IB_HCA==mlx5_1:1,mlx5_2:1", mounts: "/dev/infiniband"},
	{name: "InfiniBand beside faster Ethernet", files: join(card("mlx5_0", "InfiniBand", up, 100), card("mlx5_1", "Ethernet", up, 400)),
		is: "generic  infiniband", mounts: "/dev/infiniband", warnings: []string{"both InfiniBand and Ethernet"}},
	{name: "Crusoe B200", is: "generic  crusoe", mounts: "/etc/crusoe/nccl_topo /dev/infiniband",
		files: join(gpuByID("0x2901"), card("mlx5_0", "InfiniBand", up, 100), card("mlx5_4", "Ethernet", up, 400),
			card("mlx5_5", "InfiniBand", up, 400), card("mlx5_10", "InfiniBand", up, 400), files{
				"etc/crusoe/nccl_topo/h100-80gb-sxm-ib-cloud-hypervisor.xml": "", "etc/crusoe/nccl_topo/b200-180gb-sxm-ib-cloud-hypervisor.xml": ""}),
		settings: "NCCL_TOPO_FILE=/etc/crusoe/nccl_topo/b200-180gb-sxm-ib-cloud-hypervisor.xml NCCL_IB_MERGE_VFS=0 NCCL_IB_HCA==mlx5_5:1,mlx5_10:1"},
	{name: "CoreWeave", files: join(card("ibp0", "InfiniBand", up, 400), card("mlx5_0", "Ethernet", up, 100), nics("eth0")),
		is: "generic  coreweave", settings: "NCCL_IB_HCA=ibp NCCL_SOCKET_IFNAME=eth0", mounts: "/dev/infiniband"},
	{name: "rdma-core's names", files: card("ibp26s0", "InfiniBand", up, 400), is: "generic  infiniband", mounts: "/dev/infiniband"},
	{name: "Slingshot", files: join(slingshot, files{"sw/aws-ofi-nccl/lib/libnccl-net.so": ""}), env: "LD_LIBRARY_PATH=/sw/aws-ofi-nccl/lib",
		is: "generic  slingshot", settings: slingshotProfile.constants("") + "NCCL_SOCKET_IFNAME=hsn0,hsn1", mounts: "/dev/cxi0"},
	{name: "Slingshot with no plugin", files: slingshot, is: "generic  slingshot", mounts: "/dev/cxi0",
		settings: slingshotProfile.constants("") + "NCCL_SOCKET_IFNAME=hsn0,hsn1", warnings: []string{"a Slingshot card but no network plugin"}},
}

func TestMachines(t *testing.T) {
	for _, m := range machines {
		t.Run(m.name, func(t *testing.T) {
			var opts []Option
			if m.optIn {
				opts = append(opts, WithOptIn("aws-ofi-tuner"))
			}
			root := m.files.write(t)
			plan := planAt(t, root, m.env, opts...)
			if got := plan.Provider + " " + plan.Machine + " " + strings.Join(plan.Profiles, ","); got != m.is {
				t.Errorf("machine is %q, want %q", got, m.is)
			}
			wantApplied(t, plan, m.settings)
			wantWarnings(t, plan, m.warnings...)
			if plan.NeedsNewProcess {
				t.Error("the plan needs a new process")
			}
			var mounts []string
			for _, mount := range plan.Mounts {
				mounts = append(mounts, mount.Path)
			}
			if got := strings.Join(mounts, " "); got != m.mounts {
				t.Errorf("mounts are %q, want %q", got, m.mounts)
			}

			// A child that has the plan finds nothing left to do.
			child := planAt(t, root, strings.Join(plan.Environ(strings.Fields(m.env)), " "), opts...)
			wantApplied(t, child, "")
			wantWarnings(t, child, m.warnings...)
		})
	}
}

func TestEveryProfileHasAMachine(t *testing.T) {
	var tested []string
	for _, m := range machines {
		tested = append(tested, strings.Split(m.is[strings.LastIndex(m.is, " ")+1:], ",")...)
	}
	for _, b := range builtins {
		if !slices.Contains(tested, b.name) {
			t.Errorf("no made-up machine has the profile %s", b.name)
		}
	}
}

func TestModalLookupIsBounded(t *testing.T) {
	root := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		plan := planAt(t, root, "MODAL_TASK_ID=ta-1", Option{func(o *options) {
			o.lookupIP = func(ctx context.Context, _, _ string) ([]netip.Addr, error) {
				<-ctx.Done()
				return nil, ctx.Err()
			}
		}})
		if waited := time.Since(start); waited != time.Second {
			t.Errorf("waited %v, want 1s", waited)
		}
		wantApplied(t, plan, "NCCL_SOCKET_NTHREADS=1 NCCL_NSOCKS_PERTHREAD=1")
		wantWarnings(t, plan, "NCCL_HOSTID is skipped")
	})
}
