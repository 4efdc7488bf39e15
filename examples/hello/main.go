// Hello prints where this process stands in its job, under any launcher or none.
//
//	go build ./examples/hello
//	mpirun -n 4 ./hello
package main

import (
	"fmt"
	"log"

	"github.com/clusterenv/sdk/clusterenv"
)

func main() {
	info, err := clusterenv.Detect()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("hello from rank %d of %d, local rank %d on node %d of %d, under %s; rank 0 is at %s\n",
		info.Rank, info.WorldSize, info.LocalRank, info.NodeRank, info.NumNodes, info.Launcher, info.Coordinator())
}
