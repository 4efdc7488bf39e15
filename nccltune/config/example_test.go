package config_test

import (
	"log"

	"github.com/clusterenv/sdk/clusterenv"
	"github.com/clusterenv/sdk/nccltune"
	"github.com/clusterenv/sdk/nccltune/config"
)

func ExampleLoad() {
	info, err := clusterenv.Detect()
	if err != nil {
		log.Fatal(err)
	}
	opts, err := config.Load("") // the file that CLUSTERENV_CONFIG names, if any
	if err != nil {
		log.Fatal(err)
	}
	plan, err := nccltune.NewPlan(info, opts...)
	if err != nil {
		log.Fatal(err)
	}
	if err := plan.Apply(); err != nil {
		log.Fatal(err)
	}
}
