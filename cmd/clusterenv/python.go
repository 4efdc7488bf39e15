package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/clusterenv/sdk/clusterenv"
	"github.com/clusterenv/sdk/internal/launcher/process"
	"github.com/clusterenv/sdk/internal/sys/soname"
	"github.com/clusterenv/sdk/nccltune"
)

// A pythonRequest comes from the Python package, which is always of the same build.
type pythonRequest struct {
	Previous *pythonAnswer `json:"previous"` // of an earlier call in this rank
	Setup    bool          `json:"setup"`
	Tune     bool          `json:"tune"`
}

type pythonReply struct {
	Answer    pythonAnswer      `json:"answer"`
	Variables map[string]string `json:"variables,omitempty"`
	Preload   []pythonLibrary   `json:"preload,omitempty"`
	Error     string            `json:"error,omitempty"`
}

// A pythonLibrary is to be opened by its full path, and then through its alias if the loader does not know it by name.
type pythonLibrary struct {
	File  string `json:"file"`
	Alias []byte `json:"alias"`
}

// A pythonAnswer stands in for what Detect remembers within a process, since a
// second exchange would need all ranks again.
type pythonAnswer struct {
	Detection detection              `json:"detection"`
	Info      clusterenv.ClusterInfo `json:"info"`
	Offline   string                 `json:"offline"` // the summary of what the variables alone said
}

func newPythonCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "python",
		Short:  "Answer one request of the Python package",
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var request pythonRequest
			if err := json.NewDecoder(cmd.InOrStdin()).Decode(&request); err != nil {
				return fmt.Errorf("reading the request: %w", err)
			}
			reply, err := answerPython(cmd, request)
			if err != nil {
				reply = pythonReply{Error: err.Error()}
			}
			return json.NewEncoder(cmd.OutOrStdout()).Encode(reply)
		},
	}
}

func answerPython(cmd *cobra.Command, request pythonRequest) (reply pythonReply, err error) {
	// After setup, the variables give the whole of the previous answer.
	offline, previous := detectOffline(cmd.Context()), request.Previous
	if previous != nil && (offline == previous.Offline || offline == summarize(previous.Info)) {
		reply.Answer = *previous
	} else {
		info, err := detectJob(cmd)
		if err != nil {
			return reply, err
		}
		reply.Answer = pythonAnswer{Detection: detectionOf(info), Info: info, Offline: offline}
	}
	if !request.Setup {
		return reply, nil
	}
	info, base := reply.Answer.Info, os.Environ()
	env := base
	if request.Tune {
		plan, err := loggedPlan(cmd, info)
		if err != nil {
			return reply, err
		}
		if plan.NeedsNewProcess {
			return reply, fmt.Errorf("%w: start this program with `clusterenv exec --`, or pass tune=False", nccltune.ErrNeedsNewProcess)
		}
		env = plan.Environ(base)
		for _, file := range plan.Preload {
			reply.Preload = append(reply.Preload, pythonLibrary{file, soname.Alias(file)})
		}
	}
	reply.Variables = process.Parse(addedVariables(info, base, env))
	return reply, nil
}

func detectOffline(ctx context.Context) string {
	opts := []clusterenv.Option{clusterenv.WithOffline(), clusterenv.WithLogger(slog.New(slog.DiscardHandler))}
	info, err := clusterenv.DetectContext(ctx, opts...)
	// With no launcher a job is named after the process, and each request has a new one.
	if err == nil && info.Launcher == "local" && strings.HasSuffix(info.JobID, fmt.Sprint("-", os.Getpid())) {
		info, err = clusterenv.DetectContext(ctx, append(opts, clusterenv.WithJobID("local"))...)
	}
	if err != nil {
		return err.Error()
	}
	return summarize(info)
}

func summarize(info clusterenv.ClusterInfo) string {
	info.NodeAddrs, info.Notes = nil, nil
	return fmt.Sprintf("%+v", info)
}
