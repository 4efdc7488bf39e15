package nccltune

import (
	"slices"
	"strings"
)

// Oracle's shapes.
const (
	ociGPU4     = "BM.GPU4.8"
	ociB4       = "BM.GPU.B4.8"
	ociA100     = "BM.GPU.A100-v2.8"
	ociH100     = "BM.GPU.H100.8"
	ociH200     = "BM.GPU.H200.8"
	ociB200     = "BM.GPU.B200.8"
	ociB300     = "BM.GPU.B300.8"
	ociRTXPro   = "BM.GPU.RTXPRO.8"
	ociGB200    = "BM.GPU.GB200.4"
	ociGB200v3  = "BM.GPU.GB200-v3.4"
	ociGB300    = "BM.GPU.GB300.4"
	ociMI300X   = "BM.GPU.MI300X.8"
	ociMI355X   = "BM.GPU.MI355X.8"
	ociMI355Xv1 = "BM.GPU.MI355X-v1.8"

	// Two shapes with different cards have this GPU.
	ociSmallA100 = "any shape with the 40 GB A100"
)

const (
	losslessClass     = "the cluster network's lossless traffic class"
	offClusterNetwork = "keeps NCCL's bootstrap off the cluster network"
	oraclesChoice     = "Oracle's choice for these shapes"
	withIMEX          = "GB200 or GB300 with an IMEX channel"
)

var (
	ociA100Shapes  = []string{ociGPU4, ociB4, ociA100, ociSmallA100}
	ociHGXShapes   = []string{ociH100, ociH200, ociB200, ociB300, ociRTXPro}
	ociGraceShapes = []string{ociGB200, ociGB200v3, ociGB300}
	ociRoCEShapes  = slices.Concat(ociA100Shapes, ociHGXShapes, []string{ociGB200v3, ociGB300, ociMI300X, ociMI355Xv1})
)

// Oracle's NCCL_ALGO=Tree for RTXPRO is left out, since only allreduce has a tree.
var ociProfile = &builtin{
	name:      "oci",
	evidence:  "Oracle's asset tag, an RDMA card, and a known shape",
	source:    "oracle-quickstart/oci-hpc-oke docs/recommended-nccl-rccl-parameters-by-shape.md",
	recognise: recogniseOCI,
	settings: slices.Concat(
		on(ociRoCEShapes,
			advice{name: "NCCL_IB_TC", value: "41", reason: losslessClass},
			advice{name: "NCCL_IB_SL", value: "0", reason: "the cluster network's service level"},
			advice{name: "NCCL_IB_GID_INDEX", value: "3", reason: "the card's RoCE v2 address"}),
		on(where(ociRoCEShapes, func(shape string) bool { return shape != ociMI355Xv1 }),
			advice{name: "NCCL_IB_TIMEOUT", value: "22", reason: "outlasts congestion on a large network"},
			advice{name: "NCCL_IB_SPLIT_DATA_ON_QPS", value: "0", reason: "sends each message whole, on one queue pair"}),
		on(slices.Concat(ociA100Shapes, []string{ociGB300}), queuePairs("4")),
		on(slices.Concat(ociHGXShapes, []string{ociMI300X}), advice{name: "NCCL_CUMEM_ENABLE", value: "0", reason: oraclesChoice}),
		on(slices.Concat(ociHGXShapes, []string{ociMI355X, ociMI355Xv1}),
			advice{name: "NCCL_IGNORE_CPU_AFFINITY", value: "1", reason: "places NCCL's threads near their GPU"}),
		on(slices.Concat(ociHGXShapes, []string{ociGB200, ociGB300, ociMI355Xv1}), advice{name: ifnameVar, value: "eth0", reason: offClusterNetwork}),
		on(ociGraceShapes, advice{name: "NCCL_CUMEM_ENABLE", value: "1", reason: "NVLink between nodes needs it"}),
		[]advice{{"NCCL_MNNVL_ENABLE", "1", "uses NVLink between nodes", withIMEX}},
		on([]string{ociGB200, ociGB300}, advice{name: "NCCL_NVLS_ENABLE", value: "1", reason: "reduces in the NVLink switches"}),
		on([]string{ociGB200v3, ociGB300}, advice{name: "NCCL_NET_GDR_C2C", value: "1", reason: "GPUDirect to the cards behind the Grace CPU"}),
		on([]string{ociGB200}, advice{name: pluginVar, value: "sys", reason: "keeps an image's plugin out"}),
		on([]string{ociRTXPro, ociGB200v3, ociGB300, ociMI300X}, advice{name: pluginVar, value: "none", reason: "keeps an image's plugin out"}),
		on([]string{ociGB300, ociMI355X}, advice{name: "NCCL_BUFFSIZE", value: "16777216", reason: oraclesChoice}),
		on([]string{ociGB300}, advice{name: "NCCL_DMABUF_ENABLE", value: "1", reason: "registers GPU memory through DMA-BUF"}),
		on([]string{ociRTXPro}, advice{name: "NCCL_MIN_NCHANNELS", value: "8", reason: "a channel for each card"}),
		on([]string{ociMI355X},
			advice{name: "NCCL_IB_TC", value: "41", reason: losslessClass},
			advice{name: "NCCL_IB_FIFO_TC", value: "185", reason: "the traffic class for control messages"},
			advice{name: "NCCL_IB_GID_INDEX", value: "1", reason: "the card's RoCE v2 address"},
			queuePairs("2")),

		on([]string{ociGPU4}, ociCards("mlx5", "0 2 6 8 10 12 14 16 1 3 7 9 11 13 15 17")),
		on([]string{ociA100, ociB4}, ociCards("mlx5", "1 2 3 4 5 6 7 8 14 15 16 17 9 10 11 12")),
		on([]string{ociH100}, ociCards("mlx5", "0 1 3 4 5 6 7 8 9 10 12 13 14 15 16 17")),
		on([]string{ociH200, ociB200}, ociCards("mlx5", "0 3 4 5 6 9 10 11")),
		on([]string{ociB300}, ociCards("mlx5", "0 1 7 8 9 10 11 12 13 14 16 17 18 19 20 21")),
		on([]string{ociRTXPro}, ociCards("mlx5", "0 1 2 3 6 7 8 9")),
		on([]string{ociGB200}, ociCards("mlx5", "0 1 3 4")),
		on([]string{ociGB200v3, ociGB300}, ociCards("mlx5", "0 1 2 3 5 6 7 8")),
		on([]string{ociMI300X}, ociCards("mlx5", "0 2 3 4 5 7 8 9")),
		on([]string{ociMI355X}, ociCards("ionic", "0 2 3 4 5 7 8 9")),
		on([]string{ociMI355Xv1}, ociCards("mlx5", "0 1 2 3 4 5 6 7")),
	),
	mounts: []Mount{rdmaMount},
}

func queuePairs(n string) advice {
	return advice{name: "NCCL_IB_QPS_PER_CONNECTION", value: n, reason: "spreads a connection over several paths"}
}

// ociCards selects exactly the cards of a driver that have these numbers.
func ociCards(driver, numbers string) advice {
	cards := "=" + driver + "_" + strings.ReplaceAll(numbers, " ", ","+driver+"_")
	return advice{name: hcaVar, value: cards, reason: "the cards on the cluster network, in Oracle's order"}
}

func recogniseOCI(m *machine) facts {
	if m.provider != "oci" || len(m.ports) == 0 {
		return nil
	}
	f := facts{machineType: m.ociShape()}
	f.holds(withIMEX, slices.Contains(ociGraceShapes, f[machineType]) && m.hasIMEXChannel())
	f.holds(ociSmallA100, f[machineType] == "" && m.hasGPU("A100"))
	if f[machineType] == "" && f[ociSmallA100] == "" {
		if m.gpu != "" {
			m.warnf("this shape of Oracle's has no built-in profile, so NCCL may take the front-end cards; "+
				"set %s and the other values that Oracle gives for it", hcaVar)
		}
		return nil
	}
	return f
}

// ociShape tells the shape by its GPU and its cards, unless its name is known.
func (m *machine) ociShape() string {
	switch name := m.productName(); {
	case strings.HasPrefix(strings.ToUpper(name), "BM."):
		if kind := (target{"oci", name}).lookUp(); kind.names != nil {
			return kind.names[0]
		}
	case m.hasGPU("A100*80GB"):
		return ociA100
	case m.hasGPU("H100"):
		return ociH100
	case m.hasGPU("H200"):
		return ociH200
	case m.hasGPU("B200"):
		return ociB200
	case m.hasGPU("B300"):
		return ociB300
	case m.hasGPU("RTX PRO 6000"):
		return ociRTXPro
	case m.hasGPU("GB200") && m.hasRDMA(infiniBand):
		return ociGB200
	case m.hasGPU("GB200"):
		return ociGB200v3
	case m.hasGPU("GB300"):
		return ociGB300
	case m.hasGPU("MI300X"):
		return ociMI300X
	case slices.ContainsFunc(m.ports, func(p port) bool { return strings.HasPrefix(p.card, "ionic") }):
		return ociMI355X
	case m.hasGPU("MI355X"):
		return ociMI355Xv1
	}
	return ""
}
