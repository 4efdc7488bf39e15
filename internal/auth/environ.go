package auth

import (
	"strings"

	"github.com/clusterenv/sdk/internal/settings"
)

// PublicVariables returns, as NAME=value, what a rank's child needs to choose
// the rank's proof, as far as that may be printed.
func PublicVariables(launcher string, nodeAddrs [][]string) []string {
	if peers := platformPeers(launcher, nodeAddrs); peers != nil {
		return []string{settings.PeersVar + "=" + strings.Join(peers, ",")}
	}
	return nil
}

// SecretVariables returns the rest, which may go only into the child's environment.
func SecretVariables() []string {
	if key := handedKey(); key != "" {
		return []string{settings.JobKeyVar + "=" + key}
	}
	return nil
}
