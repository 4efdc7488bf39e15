package auth

import (
	"encoding/json"
	"os"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/clusterenv/sdk/internal/launcher/address"
	"github.com/clusterenv/sdk/internal/settings"
)

// platformPeers returns the job's hosts if its launcher is a platform that keeps them on a private network, or else nil.
func platformPeers(launcher string, nodeAddrs [][]string) []string {
	if len(nodeAddrs) < 2 || !slices.Contains([]string{"modal", "sagemaker", "kubernetes", "vertex", "skypilot"}, launcher) {
		return nil
	}
	return slices.Concat(nodeAddrs...)
}

// outerPeers returns the hosts of a platform on which detection did not list
// them, as when torchrun starts the ranks there.
func (j Job) outerPeers() []string {
	for _, hosts := range [][]string{
		splitList(j.Getenv(settings.PeersVar)), j.sageMakerPeers(), j.vertexPeers(), j.modalPeers(), splitList(j.Getenv("SKYPILOT_NODE_IPS")),
	} {
		if len(hosts) > 1 {
			return hosts
		}
	}
	if j.Getenv(inPodVar) == "" {
		return nil
	}
	return j.podPeers()
}

func splitList(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
}

// decode returns the JSON value of a variable, or the zero value if it has none of that form.
func decode[T any](text string) (value T) {
	if json.Unmarshal([]byte(text), &value) != nil {
		return *new(T)
	}
	return value
}

func (j Job) sageMakerPeers() []string { return decode[[]string](j.Getenv("SM_HOSTS")) }

func (j Job) vertexPeers() (hosts []string) {
	if j.Getenv("CLOUD_ML_JOB_ID") == "" { // CLUSTER_SPEC alone may be someone else's
		return nil
	}
	for _, pool := range decode[struct{ Cluster map[string][]string }](j.Getenv("CLUSTER_SPEC")).Cluster {
		for _, task := range pool {
			if host, _, err := address.Split(task); err == nil {
				hosts = append(hosts, host)
			}
		}
	}
	return hosts
}

func (j Job) modalPeers() []string {
	cluster := decode[struct {
		IPv6 []string `json:"container_ips"`
		IPv4 []string `json:"container_ipv4_ips"`
	}](j.Getenv("CLUSTERENV_MODAL_CLUSTER"))
	return append(cluster.IPv6, cluster.IPv4...)
}

// podPeers returns the job's pods, if any name that it has for the first shows how they are numbered.
func (j Job) podPeers() []string {
	count := j.Nodes
	if count < 1 {
		count = j.Size
	}
	// An elastic job may run on any of its pods, and rank 0 need not be in the first.
	if _, most, elastic := strings.Cut(j.Getenv("PET_NNODES"), ":"); elastic {
		n, _ := strconv.ParseUint(most, 10, 16)
		count = max(count, int(n))
	}
	endpoint, _, _ := address.Split(j.Getenv("PET_RDZV_ENDPOINT"))
	for _, name := range slices.Concat(j.Coordinator, []string{j.Getenv("MASTER_ADDR"), j.Getenv("PET_MASTER_ADDR"), endpoint}) {
		if strings.EqualFold(name, "localhost") { // as older operators tell the first pod
			name, _ = os.Hostname()
		}
		if hosts := podNames(name, count, j.Getenv); hosts != nil {
			return hosts
		}
	}
	return nil
}
