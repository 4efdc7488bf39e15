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

// hydraLauncher reads what the mpiexec of MPICH or Intel MPI gives a rank. It
// goes by Hydra's own variables, since other launchers set PMI_RANK too.
func hydraLauncher() launcher {
	return launcher{
		name:      pmiName,
		signature: []string{hydraLocalRankVar, hydraLocalSizeVar, intelJobVar},
		programs:  process.HydraDaemons,
		transient: true,
		detect: func(ctx context.Context, d *detection) error {
			if d.env.firstSet(pmiRankVar, pmiSizeVar, pmiIDVar, pmiPortVar, pmiFDVar) == "" {
				return ErrNotPresent
			}
			err := detectPMI(ctx, d)
			if err == nil {
				d.readLocal(hydraLocalRankVar, hydraLocalSizeVar)
				nameHydraJob(d)
			}
			return err
		},
	}
}

// pmiLauncher serves any other launcher that speaks PMI-1.
func pmiLauncher() launcher {
	return launcher{
		name:      pmiName,
		signature: []string{pmiFDVar, pmiPortVar},
		transient: true,
		generic:   true,
		detect: func(ctx context.Context, d *detection) error {
			if d.env.firstSet(pmiFDVar, pmiPortVar) == "" {
				return ErrNotPresent
			}
			return detectPMI(ctx, d)
		},
	}
}

func detectPMI(ctx context.Context, d *detection) error {
	// An outer job may have left the variables of the other way to connect.
	if d.env.has(pmiPortVar) && d.env.has(pmiIDVar) && !usableFD(d.env) {
		return identifyByPort(ctx, d)
	}
	d.readWorld(pmiRankVar, pmiSizeVar)
	fd := Unknown
	if d.env.has(pmiFDVar) {
		fd = d.number(pmiFDVar, 0, math.MaxInt32)
	}
	d.plan.gather = func(ctx context.Context, x exchange) ([]member, error) {
		client, err := openPMI(d.env, fd)
		if err == nil {
			return gatherByFD(ctx, d, x, client)
		}
		if x.host == "" && x.settings.RendezvousHost == "" {
			return nil, fmt.Errorf("%s=%q: %w; have the program in between keep it open (close_fds=False in Python), or set %s to rank 0's host",
				pmiFDVar, d.env.Get(pmiFDVar), err, process.CoordinatorVar)
		}
		return x.keyedByUser().atCoordinator(ctx)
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
	r := reader{env: env}
	return r.number(pmiFDVar, 0, math.MaxInt32)
}

func usableFD(env Env) bool {
	_, err := openPMI(env, descriptorIn(env))
	return err == nil && env.has(pmiRankVar)
}

// nameHydraJob finds an id with no word to Hydra, where there is one.
func nameHydraJob(d *detection) {
	if id, ok := d.env.Lookup(intelJobVar); ok && d.JobID == "" && !launchedByMPICH(d.env) {
		d.JobID = "pmi-" + id
		d.source(intelJobVar, fieldJobID)
	}
	if d.JobID != "" || d.LocalSize != d.WorldSize {
		return
	}
	// One proxy serves all the ranks, and no other job.
	proxy, ok := d.env.source().Nearest(process.HydraDaemons...)
	if !ok && d.env.source().Live() {
		proxy, ok = process.Find(pmi.ServerPID(descriptorIn(d.env)))
	}
	if ok {
		d.JobID = fmt.Sprintf("pmi-%s-%s", d.env.Hostname(), proxy.ID())
		d.source("the process of Hydra's proxy", fieldJobID)
	}
	d.plan.required = !ok && usableFD(d.env)
}

// launchedByMPICH reports whether Intel's variables are an outer job's. Only
// MPICH's proxy sets either of these.
func launchedByMPICH(env Env) bool {
	return env.has("PMI_HOSTNAME") || env.has("MPIR_CVAR_CH3_INTERFACE_HOSTNAME")
}
