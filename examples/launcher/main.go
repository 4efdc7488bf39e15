// Launcher embeds the SDK in a launcher of its own: it detects the job, tunes
// NCCL, starts this node's ranks, and starts them again on every node when one
// of them fails.
//
//	go build ./examples/launcher
//	./launcher -n 4 -restarts 2 python train.py
//	srun --ntasks-per-node 1 ./launcher -n 8 python train.py
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/clusterenv/sdk/clusterenv"
	"github.com/clusterenv/sdk/launch"
	"github.com/clusterenv/sdk/nccltune"
)

func main() {
	ranks := flag.Int("n", 1, "ranks to start on this node")
	restarts := flag.Int("restarts", 0, "how often to start a failed job again")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, flag.Args(), *ranks, *restarts)
	stop()
	if exit, ok := errors.AsType[*launch.ExitError](err); ok {
		log.Print(err)
		os.Exit(exit.Status)
	} else if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, command []string, ranks, restarts int) error {
	info, err := clusterenv.DetectContext(ctx)
	if err != nil {
		return err
	}
	plan, err := nccltune.NewPlan(info)
	if err != nil {
		return err
	}
	for attempt := 0; ; attempt++ {
		// Each attempt is a job of its own, so that no two can mix.
		this := info
		this.JobID = fmt.Sprintf("%s/%d", info.JobID, attempt)
		err := launch.Run(ctx, this, launch.Job{
			Command:   command,
			Ranks:     ranks,
			Env:       append(plan.Environ(os.Environ()), fmt.Sprint("ATTEMPT=", attempt)),
			Stdout:    os.Stdout,
			Stderr:    os.Stderr,
			TagOutput: true,
		})
		// Every node gets the same ExitError, so all decide alike.
		if _, failed := errors.AsType[*launch.ExitError](err); !failed || attempt >= restarts {
			return err
		}
		log.Printf("%v; starting again", err)
	}
}
