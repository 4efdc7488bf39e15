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
	"os/exec"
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

	err := run(context.Background(), flag.Args(), *ranks, *restarts)
	if cause, ok := errors.AsType[*launch.ExitError](err); ok {
		log.Printf("%v\n%s", cause, cause.Detail)
		os.Exit(cause.Status)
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
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM, syscall.SIGUSR1)
	defer signal.Stop(signals)

	return launch.Run(ctx, info, launch.Job{
		Command:     command,
		Ranks:       ranks,
		Env:         plan.Environ(os.Environ()),
		Stdout:      os.Stdout,
		Stderr:      os.Stderr,
		TagOutput:   true,
		Signals:     signals,
		MaxRestarts: restarts,
		Prepare: func(rank clusterenv.ClusterInfo, cmd *exec.Cmd) error {
			cmd.Env = append(cmd.Env, fmt.Sprintf("DATA_SHARD=%d-of-%d", rank.Rank, rank.WorldSize))
			return nil
		},
		Observe: func(e launch.Event) {
			if e.Type == launch.AttemptEnded && e.Restart {
				log.Printf("%v; starting again", e.Cause)
			}
		},
		Check: func(context.Context) error {
			_, err := os.ReadDir(".") // is the shared file system there?
			return err
		},
	})
}
