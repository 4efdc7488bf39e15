package nccltune

import (
	"strings"
	"testing"
)

func TestWarnings(t *testing.T) {
	ib := mellanox("InfiniBand", 2)
	oneDown := join(ib, card("mlx5_1", "InfiniBand", down, 400))
	oneAdapter := files{"sys/class/infiniband/mlx5_0/device": "-> /pci/0000:1a:00.0", "sys/class/infiniband/mlx5_1/device": "-> /pci/0000:1a:00.1"}
	lockable := func(n uint64) Option { return Option{func(o *options) { o.lockedMemory = func() uint64 { return n } }} }
	for _, c := range []struct {
		files files
		env   string
		opt   Option
		want  string // "" for no warning
	}{
		{env: "NCCL_SOCKET_IFNAMES=eth0", want: "NCCL_SOCKET_IFNAMES, set in the environment; did you mean NCCL_SOCKET_IFNAME?"},
		{env: "NCCL_MIN_CHANNELS=4", want: "did you mean NCCL_MIN_NCHANNELS?"},
		{env: "NCCL_DEBGU=INFO", want: "did you mean NCCL_DEBUG?"},
		{env: "NCCL_BUFFER_SIZE=1", want: "did you mean NCCL_BUFFSIZE?"},
		{env: "nccl_debug=INFO", want: "did you mean NCCL_DEBUG?"},
		{env: "NCCL_SOMETHING_OF_OURS=1", want: "is not a known NCCL variable"},
		{env: "NCCL_VERSION=2.27 NCCL_FASTRAK_NEW=1 TORCH_NCCL_X=1 NCCL_ASYNC_ERROR_HANDLING=1"},
		{files: join(megaMachine, files{tcpxoScriptPath: "export NCCL_NEW_IN_THE_PLUGIN=1"}), opt: patient},
		{opt: WithProfiles(Profile{Settings: map[string]string{"NCCL_PROTOS": "LL"}}), want: "set in profile user-1; did you mean NCCL_PROTO?"},

		{env: "NCCL_BUFFSIZE=8M", want: "reads NCCL_BUFFSIZE=8M, set in the environment, as 8; it knows no units, so write 8388608"},
		{env: "NCCL_BUFFSIZE=0.5GiB", want: "as 0; it knows no units, so write 536870912"},
		{env: "NCCL_BUFFSIZE=8_388_608", want: "as 8; write a plain integer"},
		{env: "NCCL_IB_DISABLE=true", want: "takes its default or 0; write a plain integer"},
		{env: "NCCL_IB_TIMEOUT=022", want: "as 18; a leading 0 means octal, so write 22"},
		{env: "NCCL_BUFFSIZE=99999999999999999999", want: "cannot read"},
		{env: "NCCL_BUFFSIZE=0x800000 NCCL_IB_GID_INDEX=-1 NCCL_IB_SL=03 NCCL_NET_GDR_LEVEL=PIX NCCL_IB_TC="},

		{files: nics("lo", "ens5"), env: "NCCL_SOCKET_IFNAME=eth0", want: "matches no running interface, so NCCL cannot start; unset it, or choose from: ens5, lo"},
		{files: nics("lo", "eth0"), env: "NCCL_SOCKET_IFNAME=^docker,lo,eth", want: "matches no running"},
		{files: files{"sys/class/net/eth0/operstate": "down\n"}, env: "NCCL_SOCKET_IFNAME=eth0", want: "matches no running"},
		{files: nics("lo", "eth0"), env: "NCCL_SOCKET_IFNAME=lo", want: "lets NCCL take loopback, which other nodes cannot reach; set NCCL_SOCKET_IFNAME to one of: eth0"},
		{files: nics("lo", "docker0", "eth0"), env: "NCCL_SOCKET_IFNAME=^docker0", want: "lets NCCL take loopback"},
		{files: nics("lo", "docker0", "eth0"), env: "NCCL_SOCKET_IFNAME=^lo", want: "the container bridge docker0"},
		{files: nics("lo", "eth0"), env: "NCCL_SOCKET_IFNAME=^lo,^docker", want: "has a ^ or = that NCCL takes as part of a name"},
		{files: nics("lo", "eth0", "ib0"), env: "NCCL_SOCKET_IFNAME=ib*,eth0", want: "wildcard"},
		{files: nics("lo", "br-1f2e", "eth0"), want: "NCCL will take the container bridge br-1f2e"},
		{files: nics("lo"), want: "NCCL will take loopback"},
		{files: nics("lo", "docker0", "eth0"), env: "NCCL_SOCKET_IFNAME=eth0:1"},
		{files: nics("lo", "eth0"), env: "NCCL_SOCKET_IFNAME=eth7:1", want: "matches no running"},
		{files: nics("eth0"), env: "NCCL_SOCKET_IFNAME=e", want: "too short"},
		{files: nics("lo", "eth10"), env: "NCCL_SOCKET_IFNAME=eth1"},

		{env: "NCCL_SOCKET_NTHREADS=8 NCCL_NSOCKS_PERTHREAD=9", want: "limit of 64"},
		{env: "MODAL_CLOUD_PROVIDER=CLOUD_PROVIDER_AWS NCCL_SOCKET_NTHREADS=16", want: "NCCL_SOCKET_NTHREADS=16 times NCCL_NSOCKS_PERTHREAD=8"},
		{env: "NCCL_SOCKET_NTHREADS=17", want: "it will use 16"},
		{env: "NCCL_SOCKET_NTHREADS=8 NCCL_NSOCKS_PERTHREAD=8"},

		{files: files{"etc/nccl.conf": "# a=b\n\nexport NCCL_DEBUG=INFO\n"}, want: `/etc/nccl.conf:3 has no effect, since NCCL takes "export NCCL_DEBUG"`},
		{files: files{"etc/nccl.conf": "NCCL_DEBUG = INFO\n"}, want: "has no effect"},
		{files: files{"etc/nccl.conf": "\ufeffNCCL_DEBUG=INFO\n"}, want: "has no effect"},
		{files: files{"etc/nccl.conf": `NCCL_ALGO="Ring"`}, want: "keeps the quotes"},
		{files: files{"etc/nccl.conf": "NCCL_ALGO=Ring \n"}, want: "has space around it"},
		{env: "NCCL_DEBUG=WARNING", want: `did you mean "WARN"?`},
		{env: "NCCL_DEBUG=info"},
		{env: "NCCL_ALGO=Rnig", want: `unknown algorithm "Rnig"; did you mean "Ring"?`},
		{env: "NCCL_PROTO=LL;alreduce:Simple", want: `did you mean "AllReduce"?`},
		{env: "NCCL_NET_GDR_LEVEL=PBX", want: `unknown level "PBX"`},
		{env: "NCCL_P2P_LEVEL=nvl", want: `did you mean "NVL"?`},
		{env: "NCCL_SOCKET_FAMILY=IPv4", want: `unknown family "IPv4"`},
		{env: "NCCL_ALGO=ring,nvls;allreduce:^Tree NCCL_PROTO=^LL128 NCCL_NET_GDR_LEVEL=5 NCCL_P2P_LEVEL=NVL"},
		{env: "NCCL_IBEXT_DISABLE=1 NCCL_SHM_USE_CUDA_MEMCPY=1 NCCL_WORK_FIFO_DEPTH=4096 NCCL_GIN_NCONTEXTS=4 NCCL_CUDA_PATH=/cuda"},
		{env: "NCCL_COMM_ID=node1:5000", want: "a second communicator may not start"},
		{files: nics("eth0"), env: "NCCL_NET=gIB", want: "no plugin here provides, so NCCL cannot start"},
		{files: nics("eth0"), env: "NCCL_NET=IB", want: "has no device here, so NCCL cannot start"},
		{files: files{"etc/nccl.conf": "NCCL_DEBUG INFO\n"}, want: "/etc/nccl.conf:1 has no effect"},
		{files: files{"etc/nccl.conf": "NCCL_ALGO=Ring  #faster\n"}, want: "takes the comment for part of the value of NCCL_ALGO"},
		{files: files{"etc/nccl.conf": "NCCL_TOPO_FILE=~/topo.xml\n"}, want: "expands no ~ or $"},
		{files: files{"etc/nccl.conf": "NCCL_TOPO_FILE=${HOME}/topo.xml\n"}, want: "expands no ~ or $"},
		{files: files{"etc/nccl.conf": "NCCL_DEBUG=INFO NCCL_ALGO=Ring\n"}, want: "give each variable a line"},
		{files: files{"etc/nccl.conf": "NCCL_ALGO=Ring\nNCCL_ALGO=Tree\n"}, want: ":2 has no effect, since NCCL takes the first"},
		{files: files{"etc/nccl.conf": "# a\rNCCL_ALGO=Ring\r"}, want: "carriage returns with no line feed"},
		{files: files{"etc/nccl.conf": "\xff\xfeN\x00C\x00"}, want: "UTF-16"},
		{files: files{"etc/nccl.conf": "NCCL_BUFFSIZE=4k\n"}, want: "set in /etc/nccl.conf, as 4"},
		{files: files{"etc/nccl.conf": "NCCL_BUFFSIZE=4096 \r\n"}},
		{files: files{"etc/nccl.conf": "NCCL_PROTO=LL\r\nNCCL_ALGO=Ring\r\n"}, want: "/etc/nccl.conf has Windows line ends"},
		{files: join(nics("eth0", "eth1"), files{"etc/nccl.conf": "NCCL_SOCKET_IFNAME=eth0, eth1"}), want: "use commas alone"},
		{files: join(onAzure, ib, gpuByID("0x2330")), want: "mount the host's /opt/microsoft"},
		{files: join(onAzure, ib, gpuByID("0x2330"), files{"topo.xml": ""}), env: "NCCL_TOPO_FILE=/topo.xml"},
		{files: join(onAzure, ib)},
		{env: "NCCL_TOPO_FILE=/no/such/topo.xml", want: "does not exist"},
		{files: files{"h/.nccl.conf": "NCCL_HOSTID=a\n"}, env: "HOME=/h", want: "for one host"},
		{env: "CLUSTERENV_CONFIG=p.yaml", want: "this plan was made without it"},
		{env: "CLUSTERENV_CONFIG=p.yaml", opt: WithProfiles()},

		{files: without(ib, "usr/lib64/libibverbs.so.1"), want: "no libibverbs.so.1, so NCCL falls back to TCP"},
		{files: without(ib, "dev/infiniband/uverbs0"), want: "no /dev/infiniband/uverbs*"},
		{files: without(ib, "dev/infiniband/uverbs0"), env: "NCCL_IB_DISABLE=1"},
		{files: join(mellanox("InfiniBand", 1), files{"sys/class/infiniband/mlx5_0/ports/1/state": "1: DOWN\n"}), want: "no RDMA port is active"},
		{files: ib, env: "NCCL_IB_HCA=mlx4", want: "matches no active port"},
		{files: ib, env: "NCCL_IB_HCA=mlx5_0:2", want: "matches no active port"},
		{files: ib, env: "NCCL_IB_HCA=^mlx5_0:2"},
		{files: oneDown, env: "NCCL_IB_HCA==mlx5_1", want: "matches no active port"},
		{files: oneDown, want: "NCCL will run without mlx5_1:1, whose link is down"},
		{files: oneDown, env: "NCCL_IB_HCA=^mlx5_1"},
		{files: join(oneDown, oneAdapter)},
		{files: join(oneDown, oneAdapter), env: "NCCL_IB_HCA=mlx5_0,mlx5_1", want: "without mlx5_1:1"},
		{files: join(ib, card("mlx5_2", "Ethernet", down, 100))},
		{files: join(card("mlx5_0", "Ethernet", up, 100), card("mlx5_1", "InfiniBand", down, 400)), want: "without mlx5_1:1"},
		{files: join(ib, card("mlx5_2", "Ethernet", up, 1)), env: "NCCL_IB_HCA=mlx5", want: "both InfiniBand and Ethernet"},
		{files: ib, env: "NCCL_IB_DISABLE=1", want: "makes NCCL use TCP and leaves mlx5_0:1, mlx5_1:1 idle"},
		{files: join(efaCard, ofiCurrent), env: "NCCL_NET=Socket", want: "leaves rdmap79s0 idle"},
		{files: ib, env: "NCCL_IB_HCA==mlx5_1:1,mlx5_9:1"},
		{files: ib, opt: lockable(64 << 10), want: "locked-memory limit is 64 KiB"},
		{opt: lockable(64 << 10)},
		{files: join(efaCard, ofiCurrent), env: "NCCL_NET_PLUGIN=spcx", want: "no network plugin"},
		{files: join(efaCard, ofiCurrent, files{"usr/lib/libnccl-net-spcx.so": ""}), env: "NCCL_NET_PLUGIN=spcx", want: "no network plugin"},
		{files: join(efaCard, files{"usr/lib/libnccl-net.so": ""}), want: "/usr/lib/libnccl-net.so, which is not the OFI plugin"},
		{files: join(efaCard, files{"my/ofi/libnccl-net.so": ""}), env: "LD_LIBRARY_PATH=/my/ofi"},
		{files: efaCard, env: "NCCL_NET=socket"},
		{files: join(efaCard, ofiCurrent), env: "NCCL_IB_HCA=mlx5"},
		{files: join(efaCard, ofiCurrent, files{"hpcx/libnccl-net.so": ""}), env: "LD_LIBRARY_PATH=/hpcx",
			want: "will load /hpcx/libnccl-net.so, which is not the OFI plugin, " + fallsBack + "; set NCCL_NET_PLUGIN=" + ofiFile},
	} {
		plan := planAt(t, c.files.write(t), c.env, c.opt)
		if got := plan.Warnings; c.want == "" && len(got) > 0 || c.want != "" && (len(got) != 1 || !strings.Contains(got[0], c.want)) {
			t.Errorf("%s: got %q, want %q", c.env, got, c.want)
		}
	}
}
