package detectors

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/clusterenv/sdk/internal/launcher/pmi"
)

// portSession is this process's session on PMI_PORT. It stays open from the
// greeting, which tells the size, to the exchange, if there is to be one.
var portSession struct {
	sync.Mutex
	client     *pmi.Client // nil once handed to a keeper
	rank, size int
	store      string
}

// identifyByPort serves mpiexec -pmi-port, under which no variable holds the size.
func identifyByPort(ctx context.Context, d *detection) error {
	id := d.index(pmiIDVar, Unknown)
	if _, port := d.hostPort(pmiPortVar); port == 0 && len(d.errs) == 0 {
		d.reject(pmiPortVar, "want the host:port that mpiexec gave")
	}
	if len(d.errs) > 0 {
		return nil
	}
	if d.env.Offline() || !d.env.source().Live() {
		d.onlineOnly = true
		return errors.New("under mpiexec -pmi-port only the launcher knows the world's size; detect online, with the process's own variables")
	}
	s := &portSession
	s.Lock()
	defer s.Unlock()
	if s.store == "" {
		client, err := pmi.Dial(ctx, d.env.Get(pmiPortVar))
		if err != nil {
			return fmt.Errorf("%s=%q: %w; unset it if an outer job left it behind", pmiPortVar, d.env.Get(pmiPortVar), err)
		}
		if s.rank, s.size, err = client.Identify(ctx, id); err == nil {
			s.store, err = client.Init(ctx)
		}
		if err != nil {
			client.Close()
			return err
		}
		s.client = client
	}
	d.Rank, d.WorldSize, d.JobID = s.rank, s.size, "pmi-"+s.store
	d.source("the launcher, at "+pmiPortVar, fieldRank, fieldWorldSize, fieldJobID)
	if s.size == 1 || d.env.Get(hydraLocalSizeVar) == fmt.Sprint(s.size) {
		return endPortSession(ctx, d)
	}
	d.plan.gather = func(ctx context.Context, x exchange) ([]member, error) {
		s.Lock()
		defer s.Unlock()
		if s.client == nil {
			return nil, errors.New("an earlier exchange through PMI failed")
		}
		members, err := gatherByPMI(ctx, d, x, s.client, nil)
		if ended := endPortSession(ctx, d); err == nil {
			err = ended
		}
		return members, err
	}
	return nil
}

func endPortSession(ctx context.Context, d *detection) error {
	client := portSession.client
	if client == nil {
		return nil
	}
	portSession.client = nil
	defer client.Close()
	if err := client.Hold(keeperShell); err != nil {
		return finalizeUnkept(ctx, d, client, err)
	}
	return nil
}
