package main

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/clusterenv/sdk/launch"
)

// A report is the job's outcome, as --report writes it.
type report struct {
	Status   int       `json:"status"`
	Error    string    `json:"error,omitempty"` // of the launcher itself
	Attempts []attempt `json:"attempts"`

	file    string
	current attempt
	err     error // in writing it
}

type attempt struct {
	Cause    *cause    `json:"cause"`
	Replaced []*cause  `json:"replaced,omitempty"`
	Ended    time.Time `json:"ended"`
}

type cause struct {
	Kind    launch.Kind `json:"kind"`
	Rank    *int        `json:"rank"`
	Host    *string     `json:"host"`
	Status  int         `json:"status"`
	Message string      `json:"message"`
	Detail  string      `json:"detail"`
	Stacks  string      `json:"stacks,omitempty"`
}

func causeOf(e *launch.ExitError) *cause {
	if e == nil {
		return nil
	}
	c := &cause{Kind: e.Kind, Status: e.Status, Message: e.Error(), Detail: e.Detail, Stacks: e.Stacks}
	if e.Rank >= 0 {
		c.Rank = &e.Rank
	}
	if e.Host != "" {
		c.Host = &e.Host
	}
	return c
}

// newReport returns a report that goes to file, or nowhere if that is empty.
func newReport(file string) *report { return &report{file: file, Attempts: []attempt{}} }

// prepare finds out before the job, and not after it, that the file cannot be written.
func (r *report) prepare() error {
	if r.file == "" {
		return nil
	}
	info, err := os.Stat(r.file)
	switch {
	case err == nil && info.IsDir():
		err = fmt.Errorf("%s is a directory", r.file)
	case r.isReplaced():
		if err = os.MkdirAll(filepath.Dir(r.file), 0o777); err == nil {
			temp := r.temporary()
			err = os.WriteFile(temp, nil, 0o666)
			_ = os.Remove(temp)
		}
	default:
		err = nil
	}
	if err != nil {
		r.file = ""
		return fmt.Errorf("--report: %w", err)
	}
	return nil
}

// isReplaced reports whether the file is written by renaming another, so that nodes
// can share it. That would destroy a link, a pipe or a device.
func (r *report) isReplaced() bool {
	info, err := os.Lstat(r.file)
	return err != nil || info.Mode().IsRegular()
}

func (r *report) temporary() string { return r.file + "." + rand.Text()[:8] }

func (r *report) observe(e launch.Event) {
	switch e.Type {
	case launch.NodeReplaced:
		r.current.Replaced = append(r.current.Replaced, causeOf(e.Cause))
	case launch.AttemptEnded:
		r.current.Cause, r.current.Ended = causeOf(e.Cause), time.Now().UTC()
		r.Attempts, r.current = append(r.Attempts, r.current), attempt{}
		if !e.Restart { // now, since a stalled reader of the output may hold up the rest
			if e.Cause != nil {
				r.Status = e.Cause.Status
			}
			r.write()
		}
	}
}

// finish takes the command's result, and returns it with any failure to write the report.
func (r *report) finish(ctx context.Context, result error) error {
	if own, ok := errors.AsType[*statusError](result); result != nil && (!ok || own.err != nil) {
		r.Status, r.Error = exitStatus(ctx, result), result.Error()
		r.write()
	}
	if r.err == nil {
		return result
	}
	return &statusError{max(r.Status, statusFailure), errors.Join(result, fmt.Errorf("--report: %w", r.err))}
}

func (r *report) write() {
	if r.file == "" {
		return
	}
	text, _ := json.MarshalIndent(r, "", "  ") // it holds nothing that can fail
	text = append(text, '\n')
	if !r.isReplaced() {
		r.err = writeInPlace(r.file, text)
		return
	}
	temp := r.temporary()
	if r.err = os.WriteFile(temp, text, 0o666); r.err == nil {
		r.err = os.Rename(temp, r.file)
	}
	_ = os.Remove(temp)
}

// writeInPlace appends if the file is this process's output, as /dev/stdout is.
func writeInPlace(file string, text []byte) error {
	info, _ := os.Stat(file)
	for _, stream := range []*os.File{os.Stdout, os.Stderr} {
		if own, err := stream.Stat(); err == nil && info != nil && os.SameFile(info, own) {
			_, err = stream.Write(text)
			return err
		}
	}
	return os.WriteFile(file, text, 0o666)
}
