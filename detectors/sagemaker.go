package detectors

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
)

const (
	// SageMaker sets this one. The others come from its training toolkit, which an image may lack.
	sageMakerJobVar = "TRAINING_JOB_NAME"

	sageMakerHostVar     = "SM_CURRENT_HOST"
	sageMakerHostsVar    = "SM_HOSTS"
	sageMakerTrainingVar = "SM_TRAINING_ENV"
)

// sageMakerLauncher reads what SageMaker gives each instance of a training job.
func sageMakerLauncher() launcher {
	return launcher{name: "sagemaker", signature: []string{sageMakerHostVar, sageMakerHostsVar, sageMakerJobVar}, detect: detectSageMaker}
}

func detectSageMaker(_ context.Context, d *detection) error {
	d.joinJobID(sageMakerJobVar)
	if d.env.firstSet(sageMakerHostVar, sageMakerHostsVar) == "" {
		return readSageMakerFile(d)
	}
	own, from := d.text(sageMakerHostVar), sageMakerHostsVar
	var hosts []string
	d.decodeJSON(sageMakerHostsVar, &hosts, `["algo-1","algo-2"]`)

	// In a heterogeneous cluster only some instance groups train, and algo-1 need not be in one.
	var training struct {
		Hosts []string `json:"distribution_hosts"`
	}
	if d.env.has(sageMakerTrainingVar) {
		// Not decodeJSON, whose message would show the job's hyperparameters.
		if err := json.Unmarshal([]byte(d.env.Get(sageMakerTrainingVar)), &training); err != nil {
			d.failf("%s is not the JSON that the toolkit sets; check how it was quoted, or unset it: %w", sageMakerTrainingVar, err)
		}
	}
	if len(training.Hosts) > 0 {
		hosts, from = training.Hosts, "distribution_hosts in "+sageMakerTrainingVar
	}
	if len(d.errs) > 0 {
		return nil
	}
	return placeSageMakerHost(d, own, hosts, from)
}

func readSageMakerFile(d *detection) error {
	path := filepath.Join(cmp.Or(d.env.Get("SAGEMAKER_BASE_DIR"), "/opt/ml"), "input", "config", "resourceconfig.json")
	data, err := readSmallFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return ErrNotPresent
	}
	var config struct {
		Own   string   `json:"current_host"`
		Hosts []string `json:"hosts"`
	}
	if err == nil {
		err = json.Unmarshal(bytes.TrimPrefix(data, []byte(byteOrderMark)), &config)
	}
	if err != nil {
		return fmt.Errorf("reading %s: %w; set %s and %s in its place", path, err, sageMakerHostVar, sageMakerHostsVar)
	}
	return placeSageMakerHost(d, strings.TrimSpace(config.Own), config.Hosts, path)
}

// placeSageMakerHost keeps the list's order, as the toolkit does, though it has algo-10 before algo-2.
func placeSageMakerHost(d *detection, own string, list []string, from string) error {
	hosts, err := bareHosts(list)
	switch {
	case err != nil:
		return fmt.Errorf("%s: %w", from, err)
	case len(distinctHosts(hosts)) != len(hosts):
		return fmt.Errorf("%s lists a host twice; pass it on as SageMaker set it", from)
	case !slices.Contains(hosts, own):
		return fmt.Errorf("%s does not list this host, %q; detect only on the instances that train", from, own)
	}
	d.Rank = slices.Index(hosts, own)
	d.source("the place of "+own+" in "+from, fieldRank)
	d.layOutByHost(hosts, from)
	return nil
}
