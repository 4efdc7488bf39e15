package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/clusterenv/sdk/clusterenv"
	"github.com/clusterenv/sdk/detectors"
)

func newDetectCommand() *cobra.Command {
	var asJSON, offline bool
	cmd := &cobra.Command{
		Use:   "detect",
		Short: "Show this process's place in its job, and where each value came from",
		Long: `detect prints this process's rank, node and coordinator, the source of each value,
and the launchers that it saw but passed over.

Where the variables cannot tell the layout, as under mpirun on several hosts, the
ranks exchange it, so run the command on every rank or use --offline.`,
		Example: `  srun clusterenv detect
  mpirun -n 8 clusterenv detect --json
  clusterenv detect --offline    # from one rank's shell`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			log, err := newLogger(cmd)
			opts := []clusterenv.Option{clusterenv.WithLogger(log)}
			if err != nil {
				opts = nil // Detect reports the bad setting, with any others
			}
			if offline {
				opts = append(opts, clusterenv.WithOffline())
			}
			info, err := clusterenv.DetectContext(cmd.Context(), opts...)
			if err != nil {
				return err
			}
			// Either form is one write, since many ranks may share the output.
			if asJSON {
				return json.NewEncoder(cmd.OutOrStdout()).Encode(detectionOf(info))
			}
			_, err = io.WriteString(cmd.OutOrStdout(), explainDetection(info))
			return err
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON object, with null for what is unknown")
	cmd.Flags().BoolVar(&offline, "offline", false, "talk to nobody, and leave unknown what only other ranks can tell")
	return cmd
}

// detection is the output of detect --json.
type detection struct {
	Launcher        string            `json:"launcher"`
	JobID           *string           `json:"job_id"`
	Rank            int               `json:"rank"`
	WorldSize       int               `json:"world_size"`
	LocalRank       *int              `json:"local_rank"`
	LocalSize       *int              `json:"local_size"`
	NodeRank        *int              `json:"node_rank"`
	NumNodes        *int              `json:"num_nodes"`
	CoordinatorAddr *string           `json:"coordinator_addr"`
	Port            *int              `json:"port"`
	NodeAddrs       [][]string        `json:"node_addrs,omitempty"`
	Notes           []clusterenv.Note `json:"notes"`
}

func detectionOf(info clusterenv.ClusterInfo) detection {
	const unknown = clusterenv.Unknown
	return detection{
		Launcher: info.Launcher, JobID: nilIf(info.JobID, ""),
		Rank: info.Rank, WorldSize: info.WorldSize,
		LocalRank: nilIf(info.LocalRank, unknown), LocalSize: nilIf(info.LocalSize, unknown),
		NodeRank: nilIf(info.NodeRank, unknown), NumNodes: nilIf(info.NumNodes, unknown),
		CoordinatorAddr: nilIf(info.CoordinatorAddr, ""), Port: nilIf(info.Port, 0),
		NodeAddrs: info.NodeAddrs, Notes: info.Notes,
	}
}

func nilIf[T comparable](value, absent T) *T {
	if value == absent {
		return nil
	}
	return &value
}

func orUnknown[T any](value *T) any {
	if value == nil {
		return "unknown"
	}
	return *value
}

// explainDetection leaves out the warnings, which are logged.
func explainDetection(info clusterenv.ClusterInfo) string {
	var passedOver strings.Builder
	sources := map[string]string{}
	for _, note := range info.Notes {
		switch note.Kind {
		case detectors.NoteSource:
			sources[note.Subject] = note.Text
		case detectors.NotePassedOver:
			fmt.Fprintf(&passedOver, "passed over %s: %s\n", note.Subject, note.Text)
		}
	}
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	row := func(field string, value any) {
		fmt.Fprintf(table, "%s\t%v\t%s\n", field, value, cmp.Or(sources[field], "-"))
	}
	d := detectionOf(info)
	fmt.Fprintln(table, "FIELD\tVALUE\tSOURCE")
	row("launcher", d.Launcher)
	row("job_id", orUnknown(d.JobID))
	row("rank", d.Rank)
	row("world_size", d.WorldSize)
	row("local_rank", orUnknown(d.LocalRank))
	row("local_size", orUnknown(d.LocalSize))
	row("node_rank", orUnknown(d.NodeRank))
	row("num_nodes", orUnknown(d.NumNodes))
	row("coordinator_addr", orUnknown(d.CoordinatorAddr))
	row("port", orUnknown(d.Port))
	table.Flush()
	return text.String() + passedOver.String()
}
