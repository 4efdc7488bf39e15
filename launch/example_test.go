package launch_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/clusterenv/sdk/clusterenv"
	"github.com/clusterenv/sdk/launch"
)

func ExampleRun() {
	// A real launcher passes no option, and so follows whatever started it.
	info, err := clusterenv.Detect(clusterenv.WithLauncher("local"))
	if err != nil {
		log.Fatal(err)
	}
	err = launch.Run(context.Background(), info, launch.Job{
		Command:   []string{"sh", "-c", `[ $RANK != 2 ] || { echo "I am $RANK of $WORLD_SIZE"; exit 7; }`},
		Ranks:     4,
		Stdout:    os.Stdout,
		TagOutput: true,
	})
	if exit, ok := errors.AsType[*launch.ExitError](err); ok {
		fmt.Println("rank", exit.Rank, exit.Reason)
	}
	// Output:
	// [2] I am 2 of 4
	// rank 2 exited with status 7
}
