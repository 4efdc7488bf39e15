package doctor

import (
	"fmt"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
)

// WritePrometheus replaces file, in one step, with the results in the format of
// node_exporter's textfile collector.
func (r *Report) WritePrometheus(file string) error {
	registry := prometheus.NewRegistry()
	gauge := func(name, help string, labels ...string) func(values ...string) prometheus.Gauge {
		vec := prometheus.NewGaugeVec(prometheus.GaugeOpts{Namespace: "clusterenv", Subsystem: "doctor", Name: name, Help: help}, labels)
		registry.MustRegister(vec)
		return func(values ...string) prometheus.Gauge {
			for i := range values {
				values[i] = strings.ToValidUTF8(values[i], "?")
			}
			return vec.WithLabelValues(values...)
		}
	}
	var (
		ok           = gauge("ok", "1 if the last run passed, and 0 if not.")
		timestamp    = gauge("last_run_timestamp_seconds", "When the last run ended.")
		findings     = gauge("findings", "The number of findings.", "severity")
		bad          = gauge("host_bad", "1 if the host should be excluded, and 0 if not.", "host")
		hostFindings = gauge("host_findings", "The number of findings that concern a host.", "host", "section", "severity")
		checked      = gauge("node_checked", "1 if a part of a host could be read, and 0 if not.", "host", "part")
		speed        = gauge("link_bytes_per_second", "The best speed that was measured from one host to another.", "from", "to")
	)
	truth := map[bool]float64{true: 1}
	ok().Set(truth[r.OK])
	timestamp().SetToCurrentTime()
	for _, severity := range []Severity{Note, Warning, Error} {
		findings(string(severity)).Set(0)
	}
	for _, f := range r.Findings {
		findings(string(f.Severity)).Inc()
		for _, host := range f.Hosts {
			hostFindings(host, f.Section, string(f.Severity)).Inc()
		}
	}
	for _, h := range r.Hosts {
		bad(h.Name).Set(0)
		for _, part := range h.Node {
			checked(h.Name, part.Name).Set(truth[part.Checked])
		}
	}
	for _, host := range r.BadHosts {
		bad(host).Set(1)
	}
	for _, l := range r.Links {
		if l.Kind == Network {
			speed(r.names[l.From], r.names[l.To]).Set(l.BytesPerSecond)
		}
	}
	if err := prometheus.WriteToTextfile(file, registry); err != nil {
		return fmt.Errorf("--prometheus %s: %w", file, err)
	}
	return nil
}
