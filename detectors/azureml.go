package detectors

import "context"

const (
	azureRunVar    = "AZUREML_RUN_ID"
	azureMasterVar = "AZ_BATCH_MASTER_NODE" // host:port, where the port is Azure Batch's own
)

// azureMLLauncher reads AzureML's PyTorch and TensorFlow distributions. Its MPI
// distribution runs a real mpirun, which has a detector of its own.
func azureMLLauncher() launcher {
	return launcher{name: "azureml", signature: []string{azureRunVar, "AZUREML_EXPERIMENT_ID"}, detect: detectAzureML}
}

func detectAzureML(ctx context.Context, d *detection) error {
	switch {
	case d.env.has(rankVar):
		if err := detectPlain(ctx, d); err != nil {
			return err
		}
	case isDistributed(d.env.Get(tfConfigVar)):
		readClusterSpec(d, tfConfigVar)
	case d.env.has(nodeRankVar) && d.env.has(worldSizeVar) && !perProcessLauncherSeen(d.env):
		// A launch per node, in which AzureML leaves RANK to the program.
		d.readWorld(nodeRankVar, worldSizeVar)
		d.onePerNode()
	default:
		return ErrNotPresent
	}
	if d.CoordinatorAddr == "" && d.env.has(azureMasterVar) {
		d.CoordinatorAddr, _ = d.hostPort(azureMasterVar)
		d.source(azureMasterVar, fieldCoordinator)
	}
	d.joinJobID(azureRunVar, masterPortVar)
	return nil
}
