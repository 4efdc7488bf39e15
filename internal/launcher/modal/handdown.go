package modal

import (
	"encoding/json"
	"errors"
)

// ParseCluster reads the JSON object in which a Python function hands down the
// answer that its entry point got. The keys are the fields of Modal's own
// ClusterInfo class; other keys are ignored.
func ParseCluster(text string) (Cluster, error) {
	var handed struct {
		Cluster
		Rank *int `json:"rank"` // absent must not read as 0 in every container
	}
	if err := json.Unmarshal([]byte(text), &handed); err != nil {
		return Cluster{}, err
	}
	var noRank error
	if handed.Rank == nil {
		noRank = errors.New("rank is missing")
	} else {
		handed.Cluster.Rank = *handed.Rank
	}
	if err := errors.Join(noRank, handed.normalize()); err != nil {
		return Cluster{}, err
	}
	return handed.Cluster, nil
}
