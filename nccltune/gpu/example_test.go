package gpu_test

import (
	"fmt"
	"log"

	"github.com/clusterenv/sdk/clusterenv"
	"github.com/clusterenv/sdk/nccltune/gpu"
)

func ExampleForRank() {
	info, err := clusterenv.Detect()
	if err != nil {
		log.Fatal(err)
	}
	ordinal, device, err := gpu.ForRank(info)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("rank %d uses cuda:%d, which is %s\n", info.Rank, ordinal, device.UUID)
}
