package nccltune

import (
	"context"
	"net/netip"
	"slices"
	"strings"
	"time"
)

const (
	modalHost          = "i6pn.modal.local" // a container's own address on Modal's private network
	modalLookupTimeout = time.Second

	modalThreads = "Modal's choice for the cloud beneath; NCCL cannot tell from a virtual NIC"
)

var modalProfile = &builtin{
	name:      "modal",
	evidence:  "`MODAL_TASK_ID` or `MODAL_CLOUD_PROVIDER`",
	source:    "modal-labs/modal-client py/modal/_clustered_functions.py",
	extra:     true,
	recognise: recogniseModal,
	settings: []advice{
		{"NCCL_SOCKET_NTHREADS", "4", modalThreads, "on GCP or OCI"},
		{"NCCL_NSOCKS_PERTHREAD", "1", modalThreads, "on GCP or OCI"},
		{"NCCL_SOCKET_NTHREADS", "2", modalThreads, "on AWS"},
		{"NCCL_NSOCKS_PERTHREAD", "8", modalThreads, "on AWS"},
		{"NCCL_SOCKET_NTHREADS", "1", modalThreads, "on other clouds"},
		{"NCCL_NSOCKS_PERTHREAD", "1", modalThreads, "on other clouds"},
		{"NCCL_HOSTID", "{hostname}{i6pn address}", "tells apart containers that share a hostname", ""},
	},
}

func recogniseModal(m *machine) facts {
	if m.provider != "modal" {
		return nil
	}
	f := facts{}
	switch strings.TrimPrefix(strings.ToUpper(strings.TrimSpace(m.env["MODAL_CLOUD_PROVIDER"])), "CLOUD_PROVIDER_") {
	case "GCP", "OCI":
		f.holds("on GCP or OCI", true)
	case "AWS":
		f.holds("on AWS", true)
	default:
		f.holds("on other clouds", !m.unseen())
	}
	if m.unseen() {
		return f
	}

	host, err := m.hostname()
	var addr netip.Addr
	if err == nil {
		addr, err = m.modalAddress()
	}
	if err == nil {
		f["hostname"], f["i6pn address"] = host, addr.String()
	} else if _, set := m.env["NCCL_HOSTID"]; !set {
		m.warnf("NCCL_HOSTID is skipped, so NCCL may take two containers for one host: %v; "+
			"run as a clustered function, or set it to a value of this container's own", err)
	}
	return f
}

// modalAddress looks in the machine's hosts file, which the resolver would not
// find under a root, and then asks the resolver.
func (m *machine) modalAddress() (netip.Addr, error) {
	for line := range strings.Lines(m.Read("/etc/hosts")) {
		line, _, _ = strings.Cut(line, "#")
		if fields := strings.Fields(line); slices.Contains(fields, modalHost) {
			if addr, err := netip.ParseAddr(fields[0]); err == nil && addr.Is6() {
				return addr, nil
			}
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), modalLookupTimeout)
	defer cancel()
	addrs, err := m.lookupIP(ctx, "ip6", modalHost)
	if err != nil {
		return netip.Addr{}, err
	}
	return addrs[0], nil // the resolver returns an address or an error
}
