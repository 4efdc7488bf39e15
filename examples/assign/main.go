// Assign is a launcher that places the ranks itself, as Ray or an operator does.
// It plans NCCL's settings for the hosts' machine type, and starts each rank by ssh.
//
//	go run ./examples/assign -hosts gpu1,gpu2 -slots 8 -provider oci -machine BM.GPU.H100.8 python train.py
package main

import (
	"context"
	"crypto/rand"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/clusterenv/sdk/clusterenv"
	"github.com/clusterenv/sdk/nccltune"
)

func main() {
	names := flag.String("hosts", "", "the hosts, with commas between them")
	slots := flag.Int("slots", 1, "the ranks on each host")
	provider := flag.String("provider", "oci", "the hosts' cloud")
	machine := flag.String("machine", "BM.GPU.H100.8", "the hosts' machine type")
	ssh := flag.String("ssh", "ssh", "the program that reaches a host")
	if flag.Parse(); flag.NArg() == 0 {
		log.Fatal("no command to start")
	}

	var hosts []clusterenv.Host
	for name := range strings.SplitSeq(*names, ",") {
		hosts = append(hosts, clusterenv.Host{Addr: name, Slots: *slots})
	}
	ranks, err := clusterenv.Assign("assign-"+rand.Text(), hosts)
	if err != nil {
		log.Fatal(err)
	}
	plan, err := nccltune.NewPlan(ranks[0], nccltune.WithMachine(*provider, *machine))
	if err != nil {
		log.Fatal(err)
	}
	// With a key of the job's own, the hosts need share no home directory.
	base := plan.Environ([]string{"CLUSTERENV_SECRET=" + rand.Text()})

	group, ctx := errgroup.WithContext(context.Background())
	for _, info := range ranks {
		cmd := exec.CommandContext(ctx, *ssh, info.NodeAddrs[info.NodeRank][0], "sh")
		// The script goes by the standard input, since other users can read a command line.
		cmd.Stdin = strings.NewReader("export" + quote(clusterenv.Environ(info, base)) + "\nexec" + quote(flag.Args()) + "\n")
		cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
		group.Go(func() error {
			if err := cmd.Run(); err != nil {
				return fmt.Errorf("rank %d: %w", info.Rank, err)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		log.Fatal(err)
	}
}

// quote returns the words as a shell reads them back, each after a space.
func quote(words []string) string {
	var text strings.Builder
	for _, word := range words {
		text.WriteString(" '" + strings.ReplaceAll(word, "'", `'\''`) + "'")
	}
	return text.String()
}
