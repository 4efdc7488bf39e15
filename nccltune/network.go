package nccltune

import (
	"cmp"
	"strings"
)

// A Network is what NCCL will use between hosts once a plan is in effect. It
// follows from NCCL's rules and the machine's files; NCCL itself is not asked.
// Later releases may add fields.
type Network struct {
	// Name is "Socket", "IB" (which covers RoCE) or a plugin's network, as in
	// NCCL's log. It is "plugin" for a plugin that this package does not know,
	// and empty if NCCL will find no network, or the machine was not seen.
	Name string `json:"name"`
	// Plugin is the file of the network plugin that NCCL will load, if any.
	Plugin string `json:"plugin"`
	// Devices carry the data: RDMA ports such as "mlx5_0:1", or interfaces.
	Devices []string `json:"devices"`
	// Interface carries NCCL's bootstrap. Address is its address, if known.
	Interface string `json:"interface"`
	Address   string `json:"address"`
}

// String describes n on one line. It leaves out the address, so hosts that are
// set up alike have the same text.
func (n Network) String() string {
	text := cmp.Or(n.Name, "none found")
	if len(n.Devices) > 0 {
		text += " on " + strings.Join(n.Devices, ", ")
	}
	if n.Plugin != "" {
		text += ", with " + n.Plugin
	}
	if n.Interface != "" {
		text += "; bootstrap on " + n.Interface
	}
	return text
}
