package pmix

import "context"

// RankHosts returns the host of each of a job's ranks. It takes the arguments of
// AskRoot, and needs no other rank: the server has the job's map from the start.
func RankHosts(ctx context.Context, paths []string, idle func() bool, ranks int) ([]string, error) {
	hosts := make([]string, ranks)
	_, err := ask(ctx, paths, idle, func(lib *library) (_ string, err error) {
		for rank := 0; rank < ranks && err == nil; rank++ {
			hosts[rank], err = lib.get(rank, hostKey, "")
		}
		return "", err
	})
	if err != nil {
		return nil, err
	}
	return hosts, nil
}
