// Command rank joins its job and receives a broadcast. With the argument
// "late", the last rank first writes what anyone can learn of it to the file
// public, and waits for the file loaded. With "stranger" it joins as that rank.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"slices"
	"time"

	"github.com/clusterenv/sdk/clusterenv"
	"github.com/clusterenv/sdk/collective"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	var info clusterenv.ClusterInfo
	if slices.Contains(os.Args, "stranger") {
		must(0, json.Unmarshal(must(os.ReadFile("public")), &info))
	} else {
		info = must(clusterenv.Detect())
	}
	if slices.Contains(os.Args, "late") && info.Rank == info.WorldSize-1 {
		must(0, os.WriteFile("public.new", must(json.Marshal(info)), 0o644))
		must(0, os.Rename("public.new", "public"))
		for _, err := os.Stat("loaded"); err != nil; _, err = os.Stat("loaded") {
			time.Sleep(20 * time.Millisecond)
		}
	}
	ctx := context.Background()
	comm := must(collective.Join(ctx, info))
	defer comm.Close()
	fmt.Printf("rank %d has the %s\n", info.Rank, must(collective.BroadcastValue(ctx, comm, "weights", 0)))
	must(0, comm.Barrier(ctx))
}
