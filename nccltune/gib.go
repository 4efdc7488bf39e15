package nccltune

import (
	"cmp"
	"slices"
)

const (
	gibNetwork = "gIB"
	gibDir     = "/usr/local/gib"
	gibScript  = gibDir + "/scripts/set_nccl_env.sh"

	// gcpPluginsDir is where NVIDIA's images have the same plugins.
	gcpPluginsDir = "/opt/gcp/nccl-plugins"
)

// gibMachines has each machine type with RDMA, and the name that Google's files
// have for it.
var gibMachines = []struct{ gpu, name, short string }{
	{"H200", a3Ultra, "a3u"}, {"B200", a4, "a4"}, {"GB200", a4X, "a4x"}, {"GB300", a4XMax, "a4xmax"},
}

// gibType returns the machine's type and the short form of it, if they are known.
func (m *machine) gibType() (name, short string) {
	for _, g := range gibMachines {
		if m.hasGPU(g.gpu) {
			return g.name, g.short
		}
	}
	return "", ""
}

const withEnvPlugin = "with Google's file and its environment plugin"

var gibProfile = &builtin{
	name:      "gcp-gib",
	evidence:  "Compute Engine, and `" + gibDir + "`",
	source:    "GoogleCloudPlatform/cluster-toolkit examples/machine-learning/a3-ultragpu-8g",
	recognise: recogniseGIB,
	network:   gibNetwork,
	opens:     gcpShimOpens,
	script:    gibScript,
	conf:      "{this machine's file in " + gibDir + "}",
	loading: []advice{
		{libraryPath, gibDir + "/lib64", gcpLibrary, ""},
		{"NCCL_ENV_PLUGIN", "gcp", gcpEnvPlugin, withEnvPlugin},
		{"NCCL_TUNER_CONFIG_PATH", gibDir + "/configs", gcpTuner, withEnvPlugin},
	},
	settings: slices.Concat(
		[]advice{
			{netVar, gibNetwork, gcpNoTCP, ""},
			{"NCCL_TUNER_CONFIG_PATH", "{tuner table}", gcpTuner, ""},
		},
		// On the Grace machines PIX would turn GPUDirect off.
		on([]string{a3Ultra, a4},
			advice{name: "NCCL_CROSS_NIC", value: "0", reason: gcpRails},
			advice{name: "NCCL_NET_GDR_LEVEL", value: "PIX", reason: gcpGDR},
			advice{name: "NCCL_P2P_NET_CHUNKSIZE", value: "131072", reason: gcpSize},
			advice{name: "NCCL_NVLS_CHUNKSIZE", value: "524288", reason: gcpSize},
			advice{name: "NCCL_IB_ADAPTIVE_ROUTING", value: "1", reason: "the fabric routes adaptively"},
			queuePairs("4"),
			advice{name: "NCCL_IB_TC", value: "52", reason: "the fabric's traffic class for data"},
			advice{name: "NCCL_IB_FIFO_TC", value: "84", reason: "the fabric's traffic class for control messages"}),
	),
	mounts: []Mount{{Path: gibDir, Reason: "the gIB plugin"}, rdmaMount},
}

func recogniseGIB(m *machine) facts {
	if m.provider != "gcp" || m.First(gibDir+"/lib64", gibScript) == "" {
		return nil
	}
	// Google's images have gIB on machines that cannot use it.
	if len(m.ports) == 0 && showsNetworkCards(m.Root) {
		return nil
	}
	const configs = gibDir + "/configs/"
	name, short := m.gibType()
	f := facts{machineType: name, pluginDir: gibDir + "/lib64", pluginFile: m.First(gibDir + "/lib64/" + defaultPlugin)}
	conf := cmp.Or(m.First(configs+"nccl."+short+".conf"), m.First(gibDir+"/scripts/nccl.conf"))
	f["this machine's file in "+gibDir] = conf
	f.holds(withEnvPlugin, conf != "" && !m.Exists(gibScript) && m.Exists(gibDir+"/lib64/libnccl-env-gcp.so"))
	switch own := configs + "tuner_config_" + short + ".txtpb"; name {
	case a3Ultra, a4:
		f["tuner table"] = m.First(own, configs+"tuner_config.txtpb")
	case a4X: // Google's recipes for it take A3 Ultra's
		f["tuner table"] = m.First(own, configs+"tuner_config_a3u.txtpb")
	}
	return f
}

const gcpEnvPlugin = "Google's plugin supplies the settings for this machine"

var gcpPluginsProfile = &builtin{
	name:     "gcp-nccl-plugins",
	evidence: "Compute Engine, an RDMA card, and `" + gcpPluginsDir + "` with no `" + gibDir + "`",
	source:   "the start-up script of NVIDIA's container images",
	network:  gibNetwork,
	recognise: func(m *machine) facts {
		const lib = gcpPluginsDir + "/lib64"
		plugin := m.First(lib + "/libnccl-net-gcp.so")
		if m.provider != "gcp" || plugin == "" || len(m.ports) == 0 || m.Exists(gibDir+"/lib64") {
			return nil
		}
		name, _ := m.gibType()
		f := facts{machineType: name, pluginDir: lib, pluginFile: plugin}
		f.holds("if the tuner is installed", m.Exists(lib+"/libnccl-tuner-gcp.so"))
		f.holds("if that plugin is installed", m.Exists(lib+"/libnccl-env-gcp.so"))
		return f
	},
	loading: []advice{
		{libraryPath, gcpPluginsDir + "/lib64", gcpLibrary, ""},
		{pluginVar, "gcp", "Google's network plugin", ""},
		{"NCCL_TUNER_PLUGIN", "gcp", gcpTuner, "if the tuner is installed"},
		{"NCCL_TUNER_CONFIG_PATH", gcpPluginsDir + "/configs", gcpTuner, ""},
		{"NCCL_ENV_PLUGIN", "gcp", gcpEnvPlugin, "if that plugin is installed"},
	},
	mounts: []Mount{rdmaMount},
}
