// Train fits a logistic regression by data-parallel gradient descent. Each rank
// holds a share of the samples, and one allreduce a step sums the gradients, so
// the loss is the same on any number of ranks.
//
//	go build ./examples/train
//	./train
//	clusterenv run -n 4 -- ./train
//	srun ./train
package main

import (
	"context"
	"fmt"
	"log"
	"math"
	"math/rand/v2"
	"os"
	"os/signal"

	"github.com/clusterenv/sdk/clusterenv"
	"github.com/clusterenv/sdk/collective"
)

const (
	samples  = 4000
	features = 32
	steps    = 100
	rate     = 1.0
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := train(ctx)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func train(ctx context.Context) error {
	info, err := clusterenv.DetectContext(ctx)
	if err != nil {
		return err
	}
	comm, err := collective.Join(ctx, info)
	if err != nil {
		return err
	}
	defer comm.Close()

	var share []sample
	for i := comm.Rank(); i < samples; i += comm.Size() {
		share = append(share, newSample(i))
	}
	// Rank 0 stands for the one that would load a checkpoint.
	weights := make([]float64, features)
	if comm.Rank() == 0 {
		weights[0] = 1
	}
	if err := collective.Broadcast(ctx, comm, weights, 0); err != nil {
		return err
	}

	// The loss rides along with the gradient. Shares may differ in size, so
	// the sums are divided by the samples, not averaged over the ranks.
	sums := make([]float64, features+1)
	gradient, loss := sums[:features], &sums[features]
	for step := range steps + 1 {
		clear(sums)
		for _, s := range share {
			*loss += s.addGradient(gradient, weights)
		}
		if err := collective.AllReduce(ctx, comm, sums, sums, collective.Sum); err != nil {
			return err
		}
		if comm.Rank() == 0 && step%20 == 0 {
			fmt.Printf("ranks %d step %d loss %.12f\n", comm.Size(), step, *loss/samples)
		}
		for i, g := range gradient {
			weights[i] -= rate * g / samples
		}
	}
	return nil
}

type sample struct {
	x [features]float64
	y float64 // -1 or 1
}

// newSample returns the same i-th sample on whichever rank asks.
func newSample(i int) sample {
	random := rand.New(rand.NewPCG(uint64(i), 1))
	var s sample
	score := random.NormFloat64()
	for j := range s.x {
		s.x[j] = random.NormFloat64()
		score += s.x[j] * math.Cos(float64(j))
	}
	s.y = math.Copysign(1, score)
	return s
}

// addGradient adds the sample's gradient to gradient, and returns its loss.
func (s *sample) addGradient(gradient, weights []float64) float64 {
	var margin float64
	for j, x := range s.x {
		margin += s.y * x * weights[j]
	}
	slope := -s.y / (1 + math.Exp(margin))
	for j, x := range s.x {
		gradient[j] += slope * x
	}
	return math.Log1p(math.Exp(-margin))
}
