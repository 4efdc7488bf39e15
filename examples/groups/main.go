// Groups trains a linear model on a grid of ranks, and outlives the loss of one.
// Six ranks form 2 x 3: each row of three shares the model's weights, and the two
// rows share the samples. The five that are left form 1 x 5, and reach the same model.
//
//	clusterenv run -n 6 --keep-going -- ./groups -crash 4
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"os"

	"github.com/clusterenv/sdk/clusterenv"
	"github.com/clusterenv/sdk/collective"
)

const (
	steps, samples, features = 40, 120, 30
	learningRate             = 0.3
)

func main() {
	crash := flag.Int("crash", -1, "the `rank` that crashes half way")
	flag.Parse()
	if err := run(context.Background(), *crash); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, crash int) error {
	info, err := clusterenv.Detect()
	if err != nil {
		return err
	}
	world, err := collective.Join(ctx, info)
	if err != nil {
		return err
	}
	defer func() { world.Close() }()

	t := newTrainer(info.Rank == crash)
	for {
		if err := t.train(ctx, world); !errors.Is(err, collective.ErrLost) {
			return err
		}
		log.Print(world.Err())
		survivors, err := world.Shrink(ctx)
		if err != nil {
			return err
		}
		world.Close()
		world = survivors
	}
}

type trainer struct {
	inputs      [samples][features]float64
	targets     [samples]float64
	checkpoints [][features]float64 // the weights before each step
	crashes     bool
}

// newTrainer makes up the same samples on every rank.
func newTrainer(crashes bool) *trainer {
	t := &trainer{checkpoints: make([][features]float64, 1), crashes: crashes}
	random := rand.New(rand.NewPCG(1, 2))
	for i := range samples {
		for j := range features {
			t.inputs[i][j] = random.NormFloat64()
			t.targets[i] += float64(j%3) * t.inputs[i][j]
		}
	}
	return t
}

// train lays the world out as a grid, and runs the steps that are left.
func (t *trainer) train(ctx context.Context, world *collective.Comm) error {
	// A step can succeed on one rank and fail on another, so go back to what all have done.
	done := []int64{int64(len(t.checkpoints))}
	if err := collective.AllReduce(ctx, world, done, done, collective.Min); err != nil {
		return err
	}
	t.checkpoints = t.checkpoints[:done[0]]

	width := world.Size()
	if width%2 == 0 {
		width /= 2
	}
	row, err := world.Split(ctx, world.Rank()/width, 0)
	if err != nil {
		return err
	}
	defer row.Close()
	column, err := world.Split(ctx, world.Rank()%width, 0)
	if err != nil {
		return err
	}
	defer column.Close()

	for len(t.checkpoints) <= steps {
		if err := t.step(ctx, row, column); err != nil {
			// A group may hear of a loss before the world does. This gives every rank and group the same cause.
			world.Abort(err)
			return err
		}
	}
	if err := world.Barrier(ctx); err != nil { // nobody leaves while another may still need to shrink
		return err
	}
	fmt.Printf("rank %d of %d x %d: weights %.4f\n", world.Rank(), column.Size(), row.Size(), t.checkpoints[steps][:3])
	return nil
}

// step works on this rank's share of the features, by its place in the row, and of the samples, by its place in the column.
func (t *trainer) step(ctx context.Context, row, column *collective.Comm) error {
	weights := t.checkpoints[len(t.checkpoints)-1]
	var predictions [samples]float64
	for i := column.Rank(); i < samples; i += column.Size() {
		for j := row.Rank(); j < features; j += row.Size() {
			predictions[i] += weights[j] * t.inputs[i][j]
		}
	}
	if err := collective.AllReduce(ctx, row, predictions[:], predictions[:], collective.Sum); err != nil {
		return err
	}
	if t.crashes && len(t.checkpoints) > steps/2 {
		os.Exit(1)
	}

	var gradient [features]float64
	for i := column.Rank(); i < samples; i += column.Size() {
		for j := row.Rank(); j < features; j += row.Size() {
			gradient[j] += (predictions[i] - t.targets[i]) * t.inputs[i][j] / samples
		}
	}
	// The column adds up the samples. The row then shares its features, so that every rank has a whole checkpoint.
	for _, group := range []*collective.Comm{column, row} {
		if err := collective.AllReduce(ctx, group, gradient[:], gradient[:], collective.Sum); err != nil {
			return err
		}
	}
	for j := range weights {
		weights[j] -= learningRate * gradient[j]
	}
	t.checkpoints = append(t.checkpoints, weights)
	return nil
}
