package nccltune

import (
	"testing"

	"github.com/clusterenv/sdk/detectors"
)

func TestNetwork(t *testing.T) {
	host := nics("lo", "docker0", "eth0", "eth1")
	ib := join(host, mellanox("InfiniBand", 2))
	for _, c := range []struct {
		files     files
		env, want string
	}{
		{nil, "", "none found"},
		{host, "", "Socket on eth0, eth1; bootstrap on eth0"},
		{join(host, nics("ib0")), "", "Socket on ib0; bootstrap on ib0"},
		{nics("lo", "docker0", "virbr0"), "", "Socket on docker0; bootstrap on docker0"},
		{host, "NCCL_SOCKET_IFNAME=^docker0", "Socket on lo, eth0, eth1; bootstrap on lo"},
		{ib, "", "IB on mlx5_0:1, mlx5_1:1; bootstrap on eth0"},
		{ib, "NCCL_IB_HCA=^mlx5_0:1 NCCL_SOCKET_IFNAME=eth1", "IB on mlx5_1:1; bootstrap on eth1"},
		{ib, "NCCL_IB_DISABLE=1", "Socket on eth0, eth1; bootstrap on eth0"},
		{ib, "NCCL_NET=gIB", "none found; bootstrap on eth0"},
		{join(ib, files{"usr/lib/libnccl-net-spcx.so": ""}), "NCCL_NET_PLUGIN=absent,spcx",
			"plugin on mlx5_0:1, mlx5_1:1, with /usr/lib/libnccl-net-spcx.so; bootstrap on eth0"},
		{join(host, efaCard), "", "Socket on eth0, eth1; bootstrap on eth0"},
		{join(host, efaCard, ofiCurrent), "", "Libfabric on rdmap79s0, with " + ofiFile + "; bootstrap on eth0"},
		{highPod, "LD_LIBRARY_PATH=" + gkeLibraries,
			"GPUDirectTCPX_v7 on eth1, eth2, eth3, eth4, with " + gkeLibraries + "/libnccl-net.so; bootstrap on eth0"},
	} {
		if got := planAt(t, c.files.write(t), c.env).Network.String(); got != c.want {
			t.Errorf("%s: got %q, want %q", c.env, got, c.want)
		}
	}
}

func TestLoopbackWarningNeedsNoNodeCount(t *testing.T) {
	root := nics("lo", "eth0").write(t)
	for _, info := range []detectors.ClusterInfo{{}, noLauncher, {WorldSize: 2, NumNodes: detectors.Unknown}} {
		wantWarnings(t, planFor(t, info, root, "NCCL_SOCKET_IFNAME=lo"), "loopback")
	}
	wantWarnings(t, planFor(t, singleNode, root, "NCCL_SOCKET_IFNAME=lo"))
	wantWarnings(t, planFor(t, noLauncher, nics("lo").write(t), ""))
}
