package auth

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/clusterenv/sdk/internal/launcher/address"
	"github.com/clusterenv/sdk/internal/launcher/munge"
	"github.com/clusterenv/sdk/internal/settings"
)

const (
	// Open MPI 4 gives every rank of a job the same 128 random bits.
	openMPIKeyVar = "OMPI_MCA_orte_precondition_transports"
	inPodVar      = "KUBERNETES_SERVICE_HOST"
	slurmStepVar  = "SLURM_STEP_ID"
)

// A Job is what the choice of a proof depends on. All of it comes from the
// launcher and the settings, and none from a peer.
type Job struct {
	Launcher string // as in ClusterInfo
	Size     int
	Nodes    int // below 1 if unknown
	// Coordinator holds the names or addresses of the root's host.
	Coordinator []string
	NodeAddrs   [][]string
	Settings    settings.Settings
	Getenv      func(string) string
}

// Choose returns the proof by which the job's ranks check in. With none to be
// had, the error names CLUSTERENV_SECRET.
func Choose(job Job) (*Proof, error) {
	switch {
	case job.Settings.Secret != "":
		return FromSecret(job.Settings.Secret), nil
	case job.Size <= 1:
		return shared(byJobKey, rand.Text()), nil
	case job.onLoopback() && canFindOwner:
		return distributed(byUser, sameUser{}), nil
	}
	if proof := job.launcherProof(); proof != nil {
		return proof, nil
	}
	secret, err := job.keyFile()
	if err == nil {
		return shared(byKeyFile, secret), nil
	}
	if job.Getenv(slurmStepVar) != "" { // as where each host has a step of its own
		if proof := job.mungeProof(); proof != nil {
			return proof, nil
		}
	}
	return nil, fmt.Errorf("the ranks cannot prove to each other that they belong to the job: the launcher (%s) gives no proof, and %w; %s, such as the output of openssl rand -hex 32",
		cmp.Or(job.Launcher, "none"), err, setSecret)
}

func (j Job) onLoopback() bool {
	hosts := j.Coordinator
	if j.Settings.RendezvousHost != "" {
		hosts = []string{j.Settings.RendezvousHost}
	}
	return j.Nodes == 1 || len(hosts) > 0 && !slices.ContainsFunc(hosts, func(host string) bool { return !address.NamesLoopback(host) })
}

// launcherProof returns nil where the launcher has none.
func (j Job) launcherProof() *Proof {
	switch j.Launcher {
	case "slurm":
		return j.mungeProof()
	case "openmpi", "pmi", "flux", "mpi":
		return jobKeyProof(handedKey(), j.openMPIKey(), j.Getenv(settings.JobKeyVar))
	}
	// TF_CONFIG lists hosts outside Kubernetes too, where other users may share them.
	private := j.Launcher != "kubernetes" || j.Getenv(inPodVar) != ""
	if peers := platformPeers(j.Launcher, j.NodeAddrs); peers != nil && private {
		return distributed(byPeerList, newPeerList(peers))
	}
	// Anything else may run inside a launcher that spans the same hosts.
	if proof := jobKeyProof(j.Getenv(settings.JobKeyVar), j.openMPIKey()); proof != nil {
		return proof
	}
	if j.withinOneStep() {
		return j.mungeProof()
	}
	if peers := j.outerPeers(); peers != nil && private {
		return distributed(byPeerList, newPeerList(peers))
	}
	return nil
}

// withinOneStep reports whether a Slurm step spans the job. If it does not, other ranks may be
// in none: they came by ssh or from the batch script, as do those on the host of Open MPI's mpirun.
func (j Job) withinOneStep() bool {
	nodes, _ := strconv.Atoi(j.Getenv("SLURM_STEP_NUM_NODES"))
	return j.Getenv(slurmStepVar) != "" && nodes >= max(2, j.Nodes) && j.Getenv("OMPI_COMM_WORLD_SIZE") == ""
}

func jobKeyProof(keys ...string) *Proof {
	if text := cmp.Or(keys...); text != "" {
		return shared(byJobKey, text)
	}
	return nil
}

// openMPIKey returns the key of an Open MPI 4 job on several hosts. Version 5,
// whose jobs have an @ in their names, passes on an outer job's to some ranks only.
func (j Job) openMPIKey() string {
	if strings.Contains(j.Getenv("PMIX_NAMESPACE"), "@") || j.Getenv("OMPI_COMM_WORLD_SIZE") == j.Getenv("OMPI_COMM_WORLD_LOCAL_SIZE") {
		return ""
	}
	return j.Getenv(openMPIKeyVar)
}

func (j Job) mungeProof() *Proof {
	socket, ok := munge.SlurmSocket(j.Getenv("SLURM_CONF"))
	if !ok {
		return nil
	}
	user, err := newMUNGEUser(socket)
	if err != nil {
		j.Settings.Log.Debug("MUNGE is out of reach, so the key file is the proof", "reason", err)
		return nil
	}
	return distributed(byMUNGE, user)
}

func (j Job) keyFile() (string, error) {
	path, err := keyFilePath(j.Getenv("HOME"))
	if err != nil {
		return "", err
	}
	if !j.hasOwnHomes() {
		return readOrMakeKeyFile(path)
	}
	secret, err := readKeyFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("its hosts share no key in %s", path)
	}
	return secret, err
}

// hasOwnHomes reports whether the hosts are a platform's containers, each of which would make a key of its own.
func (j Job) hasOwnHomes() bool {
	if j.Getenv("SLURM_JOB_ID") != "" { // Slurm in pods shares homes as it does elsewhere
		return false
	}
	signs := []string{inPodVar, "MODAL_TASK_ID", "AWS_BATCH_JOB_NUM_NODES", "AZUREML_RUN_ID"}
	return j.Launcher == "awsbatch" || j.Launcher == "azureml" || slices.ContainsFunc(signs, func(name string) bool { return j.Getenv(name) != "" })
}

// handed is the key that rank 0 has handed over through MPI or its launcher, of which a process has only one.
var handed atomic.Pointer[string]

// SetHandedKey records the key that detection got from rank 0.
func SetHandedKey(text string) { handed.Store(&text) }

func handedKey() string {
	if text := handed.Load(); text != nil {
		return *text
	}
	return ""
}
