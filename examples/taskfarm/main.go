// Taskfarm finds the primes below a million. Rank 0 gives a range to whichever
// worker is free, and the worker answers with as many primes as it found.
//
//	go build ./examples/taskfarm
//	clusterenv run -n 4 -- ./taskfarm
package main

import (
	"context"
	"fmt"
	"log"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/clusterenv/sdk/clusterenv"
	"github.com/clusterenv/sdk/collective"
)

const (
	taskTag   = iota // to a worker: one task, or none to make it stop
	resultTag        // to rank 0: the primes of a task
)

type task struct{ From, To int }

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	info, err := clusterenv.Detect()
	if err != nil {
		return err
	}
	comm, err := collective.Join(ctx, info)
	if err != nil {
		return err
	}
	defer comm.Close()

	const limit, step = 1_000_000, 10_000
	var tasks []task
	for from := 0; from < limit; from += step {
		tasks = append(tasks, task{from, from + step})
	}

	// Rank 0 works too. Any goroutine may send and receive messages.
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return work(ctx, comm) })
	if comm.Rank() == 0 {
		group.Go(func() error {
			primes, err := distribute(ctx, comm, tasks)
			if err == nil {
				fmt.Printf("%d ranks found %d primes, the last %d\n", comm.Size(), len(primes), slices.Max(primes))
			}
			return err
		})
	}
	return group.Wait()
}

// distribute keeps every worker busy until the tasks are done, and returns their results.
func distribute(ctx context.Context, comm *collective.Comm, tasks []task) (primes []int, err error) {
	busy := 0
	assign := func(worker int) error {
		next := tasks[:min(len(tasks), 1)]
		tasks, busy = tasks[len(next):], busy+len(next)
		return collective.SendMessage(ctx, comm, next, worker, taskTag)
	}
	for worker := range comm.Size() {
		if err := assign(worker); err != nil {
			return nil, err
		}
	}
	for ; busy > 0; busy-- {
		result, err := collective.RecvMessage[int](ctx, comm, collective.AnyRank, resultTag)
		if err != nil {
			return nil, err
		}
		primes = append(primes, result.Data...)
		if err := assign(result.From); err != nil {
			return nil, err
		}
	}
	return primes, nil
}

func work(ctx context.Context, comm *collective.Comm) error {
	for {
		next, err := collective.RecvMessage[task](ctx, comm, 0, taskTag)
		if err != nil || len(next.Data) == 0 {
			return err
		}
		if err := collective.SendMessage(ctx, comm, next.Data[0].primes(), 0, resultTag); err != nil {
			return err
		}
	}
}

func (t task) primes() (primes []int) {
	for n := max(t.From, 2); n < t.To; n++ {
		divisor := 2
		for divisor*divisor <= n && n%divisor != 0 {
			divisor++
		}
		if divisor*divisor > n {
			primes = append(primes, n)
		}
	}
	return primes
}
