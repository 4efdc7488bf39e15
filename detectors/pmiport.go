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
func identifyByPort(ctx context.Context, c *claim) error {
	id := c.index(pmiIDVar, Unknown)
	if _, port := c.address(pmiPortVar); port == 0 && len(c.errs) == 0 {
		c.reject(pmiPortVar, "want the host:port that mpiexec gave")
	}
	if len(c.errs) > 0 {
		return nil
	}
	if c.env.Offline() || !c.env.source().Live() {
		c.onlineOnly = true
		return errors.New("under mpiexec -pmi-port only the launcher knows the world's size; detect online, with the process's own variables")
	}
	s := &portSession
	s.Lock()
	defer s.Unlock()
	if s.store == "" {
		client, err := pmi.Dial(ctx, c.env.Get(pmiPortVar))
		if err != nil {
			return fmt.Errorf("%s=%q: %w; unset it if an outer job left it behind", pmiPortVar, c.env.Get(pmiPortVar), err)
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
	c.Rank, c.WorldSize, c.JobID = s.rank, s.size, "pmi-"+s.store
	c.source("the launcher, at "+pmiPortVar, fieldRank, fieldWorldSize, fieldJobID)
	if s.size == 1 || c.env.Get(hydraLocalSizeVar) == fmt.Sprint(s.size) {
		return endPortSession(ctx, c)
	}
	c.gather = func(ctx context.Context, m meeting) ([]member, error) {
		s.Lock()
		defer s.Unlock()
		if s.client == nil {
			return nil, errors.New("an earlier exchange through PMI failed")
		}
		members, err := gatherByPMI(ctx, c, m, s.client, nil)
		if ended := endPortSession(ctx, c); err == nil {
			err = ended
		}
		return members, err
	}
	return nil
}

func endPortSession(ctx context.Context, c *claim) error {
	client := portSession.client
	if client == nil {
		return nil
	}
	portSession.client = nil
	defer client.Close()
	if err := client.Hold(keeperShell); err != nil {
		return finalizeUnkept(ctx, c, client, err)
	}
	return nil
}
