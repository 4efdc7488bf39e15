package nccltune

import (
	"cmp"
	"path"
	"slices"
	"strconv"
	"strings"
)

// Reasons and conditions that Google's three stacks share.
const (
	gcpLibrary   = "lets NCCL find Google's plugin"
	gcpNoTCP     = "turns a silent fall-back to TCP into an error"
	gcpHostNIC   = "keeps control traffic on the host's NIC"
	gcpDataNICs  = "the NICs beside the GPUs"
	gcpRails     = "keeps each ring on one rail"
	gcpGDR       = "GPUDirect only between a GPU and the NIC on its switch"
	gcpSize      = "the size that Google tuned for this network"
	gcpProtocols = "the protocols that the plugin supports"
	gcpFlows     = "the connections that Google tuned for this network"
	gcpTuner     = "Google's table of algorithms for this machine"
)

// Google's machine types.
const (
	a3High  = "a3-highgpu-8g"
	a3Mega  = "a3-megagpu-8g"
	a3Ultra = "a3-ultragpu-8g"
	a4      = "a4-highgpu-8g"
	a4X     = "a4x-highgpu-4g"
	a4XMax  = "a4x-maxgpu-4g"

	tcpxNICs  = 4 // the data NICs of a3High
	tcpxoNICs = 8 // and of a3Mega
)

// gkeLibraries is where GKE gives a pod the driver and the network plugin.
const gkeLibraries = "/usr/local/nvidia/lib64"

// gcpShimOpens is the real plugin, where Google's checker has taken its name.
var gcpShimOpens = []string{"libnccl-net_internal.so"}

const tcpxoScript = "nccl-env-profile.sh"

var tcpxoProfile = &builtin{
	name:      "gcp-tcpxo",
	evidence:  "Compute Engine, and `/var/lib/tcpxo/lib64` or, on GKE, `/usr/local/nvidia/lib64/" + tcpxoScript + "`",
	source:    "google/nccl-plugin-gpudirect-tcpxo tcpxo_scripts/nccl-env-profile.sh",
	recognise: recogniseTCPXO,
	script:    "{plugin directory}/" + tcpxoScript,
	network:   "FasTrak",
	opens:     gcpShimOpens,
	loading: []advice{
		{libraryPath, "{plugin directory}", gcpLibrary, ""},
		{"NCCL_FASTRAK_LLCM_DEVICE_DIRECTORY", "/dev/aperture_devices", "the devices of the low-latency path to the NICs", ""},
	},
	settings: []advice{
		{netVar, "FasTrak", gcpNoTCP, ""},
		{ifnameVar, "{host NIC}", gcpHostNIC, ""},
		{"NCCL_FASTRAK_CTRL_DEV", "{host NIC}", gcpHostNIC, ""},
		{"NCCL_FASTRAK_IFNAME", "{data NICs}", gcpDataNICs, ""},
		{"NCCL_FASTRAK_NUM_FLOWS", "2", gcpFlows, ""},
		{"NCCL_FASTRAK_USE_SNAP", "1", "uses the offloaded network stack", ""},
		{"NCCL_FASTRAK_USE_LLCM", "1", "uses the low-latency path to the NICs", ""},
		{"NCCL_FASTRAK_ENABLE_CONTROL_CHANNEL", "0", "Google leaves the extra channel off", ""},
		{"NCCL_FASTRAK_ENABLE_HOTPATH_LOGGING", "0", "keeps logging out of the data path", ""},
		{"NCCL_FASTRAK_PLUGIN_ACCEPT_TIMEOUT_MS", "600000", "gives slow ranks time to connect", ""},
		{"NCCL_CROSS_NIC", "0", gcpRails, ""},
		{"NCCL_NET_GDR_LEVEL", "PIX", gcpGDR, ""},
		{"NCCL_PROTO", "Simple,LL128", gcpProtocols, ""},
		{"NCCL_MIN_NCHANNELS", "4", gcpFlows, ""},
		{"NCCL_BUFFSIZE", "8388608", gcpSize, ""},
		{"NCCL_P2P_NET_CHUNKSIZE", "524288", gcpSize, ""},
		{"NCCL_P2P_PCI_CHUNKSIZE", "524288", gcpSize, ""},
		{"NCCL_P2P_NVL_CHUNKSIZE", "1048576", gcpSize, ""},
		{"NCCL_NVLSTREE_MAX_CHUNKSIZE", "131072", "Google's checker aborts the job without it", ""},
		{"NCCL_TUNER_PLUGIN", "libnccl-tuner.so", gcpTuner, "if the tuner is installed"},
		{"NCCL_TUNER_CONFIG_PATH", "{plugin directory}/a3plus_tuner_config.textproto", gcpTuner, ""},
		{"NCCL_SHIMNET_GUEST_CONFIG_CHECKER_CONFIG_FILE", "{plugin directory}/a3plus_guest_config.textproto",
			"the rules of Google's checker", ""},
	},
	mounts: []Mount{
		{Path: "{plugin directory}", Reason: "the TCPXO plugin"},
		{Path: "/dev/aperture_devices", Reason: "the low-latency path to the NICs"},
	},
}

func recogniseTCPXO(m *machine) facts {
	dir := m.First("/var/lib/tcpxo/lib64")
	if dir == "" && m.Exists(path.Join(gkeLibraries, tcpxoScript)) {
		dir = gkeLibraries
	}
	f, data := m.gpuDirectFacts("TCPXO", dir)
	if f == nil {
		return nil
	}
	f[machineType] = a3Mega
	if len(data) == tcpxNICs { // a3-high can run TCPXO too
		f[machineType] = a3High
	}
	f.holds("if the tuner is installed", m.Exists(dir+"/libnccl-tuner.so"))
	return f
}

var tcpxProfile = &builtin{
	name:      "gcp-tcpx",
	evidence:  "Compute Engine, and `/var/lib/tcpx/lib64`, `/usr/local/tcpx/lib64` or, on GKE, four data NICs and a plugin in `" + gkeLibraries + "`",
	source:    "GoogleCloudPlatform/container-engine-accelerators gpudirect-tcpx/nccl-config.yaml; cluster-toolkit a3-highgpu-8g",
	recognise: recogniseTCPX,
	network:   "GPUDirectTCPX_v7",
	loading:   []advice{{libraryPath, "{plugin directory}", gcpLibrary, ""}},
	settings: []advice{
		{netVar, "GPUDirectTCPX_v7", gcpNoTCP, ""},
		{ifnameVar, "{host NIC}", gcpHostNIC, ""},
		{"NCCL_GPUDIRECTTCPX_CTRL_DEV", "{host NIC}", gcpHostNIC, ""},
		{"NCCL_GPUDIRECTTCPX_SOCKET_IFNAME", "{data NICs}", gcpDataNICs, ""},
		{"NCCL_GPUDIRECTTCPX_TX_BINDINGS", "{sending cores}", "sends from cores near each NIC", ""},
		{"NCCL_GPUDIRECTTCPX_RX_BINDINGS", "{receiving cores}", "receives on cores near each NIC", ""},
		{"NCCL_GPUDIRECTTCPX_UNIX_CLIENT_PREFIX", "{socket directory}", "where the receive daemon listens", ""},
		{"NCCL_GPUDIRECTTCPX_PROGRAM_FLOW_STEERING_WAIT_MICROS", "500000", "gives the daemon time to steer a new flow", ""},
		{"NCCL_CROSS_NIC", "0", gcpRails, ""},
		{"NCCL_P2P_PXN_LEVEL", "0", "each GPU sends through its own NIC", ""},
		{"NCCL_NET_GDR_LEVEL", "PIX", gcpGDR, ""},
		{"NCCL_ALGO", "Ring", "the algorithm that Google runs under Slurm", ""},
		{"NCCL_PROTO", "Simple", gcpProtocols, ""},
		{"NCCL_SOCKET_NTHREADS", "1", gcpFlows, ""},
		{"NCCL_NSOCKS_PERTHREAD", "4", gcpFlows, ""},
		{"NCCL_BUFFSIZE", "4194304", gcpSize, ""},
		{"NCCL_DYNAMIC_CHUNK_SIZE", "524288", gcpSize, ""},
		{"NCCL_P2P_NET_CHUNKSIZE", "524288", gcpSize, ""},
		{"NCCL_P2P_PCI_CHUNKSIZE", "524288", gcpSize, ""},
		{"NCCL_P2P_NVL_CHUNKSIZE", "1048576", gcpSize, ""},
	},
	mounts: []Mount{
		{Path: "{plugin directory}", Reason: "the TCPX plugin"},
		{Path: "{socket directory}", Reason: "the receive daemon's sockets"},
	},
}

// tcpxCores holds the cores for each data NIC of a3-highgpu-8g, which has two
// NICs on each socket.
var tcpxCores = map[string][4]string{
	"sending cores":   {"8-21,112-125", "8-21,112-125", "60-73,164-177", "60-73,164-177"},
	"receiving cores": {"22-35,126-139", "22-35,126-139", "74-87,178-191", "74-87,178-191"},
}

func recogniseTCPX(m *machine) facts {
	dir := m.First("/var/lib/tcpx/lib64", "/usr/local/tcpx/lib64")
	// On GKE other plugins have the same name and place, on other machines.
	if _, data := m.googleNICs(); dir == "" && len(data) == tcpxNICs && len(m.ports) == 0 && m.Exists(gkeLibraries+"/"+defaultPlugin) {
		dir = gkeLibraries
	}
	f, data := m.gpuDirectFacts("TCPX", dir)
	if f == nil {
		return nil
	}
	f[machineType] = a3High
	sockets := m.First("/run/tcpx-"+m.env["SLURM_JOB_ID"], "/run/tcpx", m.env["NCCL_GPUDIRECTTCPX_UNIX_CLIENT_PREFIX"])
	if sockets == "" && m.Exists("/tmp/rx_rule_manager") { // where GKE's pods mount them
		sockets = "/tmp"
	}
	f["socket directory"] = sockets
	if sockets == "" && !m.onOneNode() {
		f.holds(noDaemon, true)
		m.warnf("TCPX needs its receive daemon, whose sockets are in neither /run/tcpx nor /tmp; start the daemon, or mount its socket directory")
	}
	for fact, cores := range tcpxCores {
		if len(data) != len(cores) {
			break
		}
		bindings := make([]string, len(data))
		for i, name := range data {
			bindings[i] = name + ":" + cores[i]
		}
		f[fact] = strings.Join(bindings, ";")
	}
	return f
}

// gpuDirectFacts recognises TCPX or TCPXO, whose plugin is in dir. It also
// returns the data NICs.
func (m *machine) gpuDirectFacts(stack, dir string) (facts, []string) {
	if m.provider != "gcp" || dir == "" {
		return nil, nil
	}
	host, data := m.googleNICs()
	switch {
	case m.gpu != "" && !m.hasGPU("H100"):
		return nil, nil
	case len(data) == 0 && showsNetworkCards(m.Root):
		// One image serves a whole cluster, its login nodes too.
		m.warnf("%s is installed in %s but not used, since there is no data NIC; attach the GPU networks if this machine has GPUs", stack, dir)
		return nil, nil
	case len(data) == 0:
		m.warnf("the data NICs of %s were not found; give the container the host's network and /sys", stack)
	}
	f := facts{pluginDir: dir, pluginFile: m.First(dir + "/" + defaultPlugin), "host NIC": host, dataNICs: strings.Join(data, ",")}
	// Google's Slurm starts the receive daemon only in an allocation of several nodes.
	f.holds(noDaemon, m.env["SLURM_JOB_NUM_NODES"] == "1")
	return f, data
}

// googleDataBuses are the PCI buses of the data NICs of a3-high and a3-mega.
var googleDataBuses = []int{0x06, 0x07, 0x0c, 0x0d, 0x0e, 0x86, 0x87, 0x8c, 0x8d, 0x8e}

// googleNICs tells the NICs apart by PCI bus or, failing that, by the names
// that GKE gives them.
func (m *machine) googleNICs() (host string, data []string) {
	byBus := slices.SortedStableFunc(slices.Values(m.nics), func(a, b nic) int { return cmp.Compare(a.bus, b.bus) })
	for _, n := range byBus {
		switch {
		case n.bus == 0 && host == "" && n.running:
			host = n.name
		case slices.Contains(googleDataBuses, n.bus):
			data = append(data, n.name)
		}
	}
	has := func(name string) bool {
		return slices.ContainsFunc(m.nics, func(n nic) bool { return n.running && n.name == name })
	}
	if host == "" && has("eth0") {
		host = "eth0"
	}
	if data != nil {
		return host, data
	}
	for len(data) < tcpxoNICs && has("eth"+strconv.Itoa(len(data)+1)) {
		data = append(data, "eth"+strconv.Itoa(len(data)+1))
	}
	if len(data) != tcpxNICs && len(data) != tcpxoNICs {
		return host, nil
	}
	return host, data
}
