package detectors

import "context"

const (
	horovodRankVar   = "HOROVOD_RANK"
	horovodSizeVar   = "HOROVOD_SIZE"
	horovodDriverVar = "HOROVOD_GLOO_RENDEZVOUS_ADDR" // horovodrun's host
	horovodPortVar   = "HOROVOD_GLOO_RENDEZVOUS_PORT"
)

// horovodLauncher reads what horovodrun --gloo gives a rank. With --mpi it runs
// a real mpirun, and sets none of this.
func horovodLauncher() launcher {
	return launcher{name: "horovod", signature: []string{horovodRankVar, horovodSizeVar}, transient: true, detect: detectHorovod}
}

func detectHorovod(_ context.Context, d *detection) error {
	d.readWorld(horovodRankVar, horovodSizeVar)
	// HOROVOD_CROSS_RANK counts only the hosts that have this local rank.
	d.readLocal("HOROVOD_LOCAL_RANK", "HOROVOD_LOCAL_SIZE")
	d.joinJobID(horovodPortVar, horovodDriverVar)
	if d.env.has(horovodDriverVar) {
		driver, _ := d.hostPort(horovodDriverVar)
		exchangeAtLikelyHost(d, driver)
	}
	return nil
}
