package detectors

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/clusterenv/sdk/internal/launcher/pmi"
	"github.com/clusterenv/sdk/internal/launcher/process"
)

const (
	pmiName = "pmi"

	pmiRankVar = "PMI_RANK"
	pmiSizeVar = "PMI_SIZE"
	pmiFDVar   = "PMI_FD"
	pmiPortVar = "PMI_PORT" // with PMI_ID, in place of the three above
	pmiIDVar   = "PMI_ID"

	hydraLocalRankVar = "MPI_LOCALRANKID"
	hydraLocalSizeVar = "MPI_LOCALNRANKS"
	intelJobVar       = "I_MPI_HYDRA_UUID"
)

// The kernel cuts a program's name to 15 bytes.
func hydraDaemons() []string { return []string{"hydra_pmi_proxy", "pmi_proxy", "hydra_bstrap_pr"} }

// hydraLauncher reads what the mpiexec of MPICH or Intel MPI gives a rank. It
// goes by Hydra's own variables, since other launchers set PMI_RANK too.
func hydraLauncher() launcher {
	return launcher{
		name:      pmiName,
		marks:     []string{hydraLocalRankVar, hydraLocalSizeVar, intelJobVar},
		programs:  hydraDaemons(),
		transient: true,
		detect: func(ctx context.Context, c *claim) error {
			if c.firstSet(pmiRankVar, pmiSizeVar, pmiIDVar, pmiPortVar, pmiFDVar) == "" {
				return ErrNotPresent
			}
			err := detectPMI(ctx, c)
			if err == nil {
				c.readLocal(hydraLocalRankVar, hydraLocalSizeVar)
				nameHydraJob(c)
			}
			return err
		},
	}
}

// pmiLauncher serves any other launcher that speaks PMI-1.
func pmiLauncher() launcher {
	return launcher{
		name:      pmiName,
		marks:     []string{pmiFDVar, pmiPortVar},
		transient: true,
		generic:   true,
		detect: func(ctx context.Context, c *claim) error {
			if c.firstSet(pmiFDVar, pmiPortVar) == "" {
				return ErrNotPresent
			}
			return detectPMI(ctx, c)
		},
	}
}

func detectPMI(ctx context.Context, c *claim) error {
	// An outer job may have left the variables of the other way to connect.
	if c.env.has(pmiPortVar) && c.env.has(pmiIDVar) && !usableFD(c.env) {
		return identifyByPort(ctx, c)
	}
	c.readWorld(pmiRankVar, pmiSizeVar)
	fd := Unknown
	if c.env.has(pmiFDVar) {
		fd = c.number(pmiFDVar, 0, math.MaxInt32)
	}
	c.gather = func(ctx context.Context, m meeting) ([]member, error) {
		client, err := openPMI(c.env, fd)
		if err == nil {
			return gatherByFD(ctx, c, m, client)
		}
		if m.host == "" && m.settings.RendezvousHost == "" {
			return nil, fmt.Errorf("%s=%q: %w; have the program in between keep it open (close_fds=False in Python), or set %s to rank 0's host",
				pmiFDVar, c.env.Get(pmiFDVar), err, process.CoordinatorVar)
		}
		return c.meetAtCoordinator(ctx, m.keyedByUser(c))
	}
	return nil
}

func openPMI(env Env, fd int) (*pmi.Client, error) {
	if !env.source().Live() || fd == Unknown {
		return nil, errors.New("this process has no such descriptor")
	}
	return pmi.Open(fd)
}

func descriptorIn(env Env) int {
	c := newClaim(pmiName, env)
	return c.number(pmiFDVar, 0, math.MaxInt32)
}

func usableFD(env Env) bool {
	_, err := openPMI(env, descriptorIn(env))
	return err == nil && env.has(pmiRankVar)
}

// nameHydraJob finds an id with no word to Hydra, where there is one.
func nameHydraJob(c *claim) {
	if id, ok := c.env.Lookup(intelJobVar); ok && c.JobID == "" && !launchedByMPICH(c.env) {
		c.JobID = "pmi-" + id
		c.source(intelJobVar, fieldJobID)
	}
	if c.JobID != "" || c.LocalSize != c.WorldSize {
		return
	}
	// One proxy serves all the ranks, and no other job.
	proxy, ok := c.env.source().Nearest(hydraDaemons()...)
	if !ok && c.env.source().Live() {
		proxy, ok = process.Find(pmi.ServerPID(descriptorIn(c.env)))
	}
	if ok {
		c.JobID = fmt.Sprintf("pmi-%s-%d-%s", c.env.Hostname(), proxy.PID, proxy.Started)
		c.source("the process of Hydra's proxy", fieldJobID)
	}
	c.mustExchange = !ok && usableFD(c.env)
}

// launchedByMPICH reports whether Intel's variables are an outer job's. Only
// MPICH's proxy sets either of these.
func launchedByMPICH(env Env) bool {
	return env.has("PMI_HOSTNAME") || env.has("MPIR_CVAR_CH3_INTERFACE_HOSTNAME")
}
