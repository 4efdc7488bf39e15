package auth

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/clusterenv/sdk/internal/launcher/address"
)

// podNames returns the names of a job's pods, at most count of them, where the
// coordinator's name shows how its controller numbers them. Otherwise it returns nil.
func podNames(coordinator string, count int, getenv func(string) string) []string {
	label := address.FirstLabel(coordinator)
	domain := coordinator[len(label):]
	names := []string{coordinator}
	add := func(format string, args ...any) { names = append(names, fmt.Sprintf(format, args...)+domain) }

	jobs, _ := strconv.Atoi(getenv("JOBSET_REPLICAS"))
	if label != "" && address.FirstLabel(getenv("LWS_LEADER_ADDRESS")) == label { // LEADER-1, LEADER-2
		for i := 1; i < count; i++ {
			add("%s-%d", label, i)
		}
	} else if stem, ok := strings.CutSuffix(label, "-master-0"); ok { // a PyTorchJob
		for i := range count - 1 {
			add("%s-worker-%d", stem, i)
		}
	} else if stem, ok := strings.CutSuffix(label, "-0-0"); ok && jobs > 1 && jobs <= count { // a JobSet of several Jobs
		for i := 1; i < count; i++ {
			add("%s-%d-%d", stem, i%jobs, i/jobs)
		}
	} else if stem, ok := strings.CutSuffix(label, "-0"); ok { // an Indexed Job, a StatefulSet, a TrainJob
		for i := 1; i < count; i++ {
			add("%s-%d", stem, i)
		}
	} else {
		return nil
	}
	return names
}
