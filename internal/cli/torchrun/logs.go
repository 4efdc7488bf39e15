package torchrun

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// streamNames are in the order of their bits in --redirects and --tee.
var streamNames = [2]string{"stdout", "stderr"}

// A selection is the value of --redirects or --tee: a set of streams for all workers, or for each.
type selection struct {
	all    int
	byRank map[int]int
}

func (s selection) has(localRank, stream int) bool { return (s.all|s.byRank[localRank])>>stream&1 != 0 }

var selectionForm = regexp.MustCompile(`^([0-3]|\d+:[0-3](,\d+:[0-3])*)$`)

func readSelection(v *values, name string) (s selection) {
	if !selectionForm.MatchString(v.text(name)) {
		v.reject(name, "want 0 (none), 1 (stdout), 2 (stderr) or 3 (both), or those by local rank, as in 0:1,1:2")
		return s
	}
	s.all, _ = strconv.Atoi(v.text(name))
	s.byRank = map[int]int{}
	for pair := range strings.SplitSeq(v.text(name), ",") {
		if rank, streams, ok := strings.Cut(pair, ":"); ok {
			localRank, _ := strconv.Atoi(rank)
			s.byRank[localRank], _ = strconv.Atoi(streams)
		}
	}
	return s
}

type logConfig struct {
	dir            string
	redirects, tee selection
	shown          []int       // local ranks, or nil for all
	filters        [2][]string // by stream
}

func readLogConfig(v *values) logConfig {
	c := logConfig{dir: v.text("log-dir"), redirects: readSelection(v, "redirects"), tee: readSelection(v, "tee")}
	if list := v.text("local-ranks-filter"); list != "" {
		for item := range strings.SplitSeq(list, ",") {
			rank, err := strconv.Atoi(strings.TrimSpace(item))
			if c.shown = append(c.shown, rank); err != nil {
				v.reject("local-ranks-filter", "want local ranks with commas between, as in 0,1,2")
				break
			}
		}
	}
	for stream, name := range streamNames {
		if list := v.text("duplicate-" + name + "-filters"); list != "" {
			for item := range strings.SplitSeq(strings.ReplaceAll(list, ",,", "\x00"), ",") { // two commas stand for one
				c.filters[stream] = append(c.filters[stream], strings.ReplaceAll(item, "\x00", ","))
			}
		}
	}
	return c
}

// logs is one agent's log directory.
type logs struct {
	logConfig
	root      string   // empty if there are no logs
	temporary []string // directories to remove if they stay empty, parents first
	files     map[string]*os.File
}

func (c logConfig) open(runID string) (l *logs, err error) {
	l = &logs{logConfig: c, files: map[string]*os.File{}}
	switch c.dir {
	case os.DevNull:
		return l, nil
	case "":
		c.dir, err = os.MkdirTemp("", "torchelastic_")
	default:
		if c.dir, err = filepath.Abs(c.dir); err == nil {
			err = os.MkdirAll(c.dir, 0o777)
		}
	}
	if err == nil {
		l.root, err = os.MkdirTemp(c.dir, strings.NewReplacer("/", "_", "*", "_").Replace(runID)+"_")
	}
	l.temporary = []string{c.dir, l.root}
	return l, err
}

// connect leads a worker's streams to their files and prefixes, and returns its error file.
func (l *logs) connect(cmd *exec.Cmd, attempt, localRank int, prefix string) (errorFile string, err error) {
	if l.root == "" {
		return "", nil
	}
	attemptDir := filepath.Join(l.root, fmt.Sprint("attempt_", attempt))
	dir := filepath.Join(attemptDir, strconv.Itoa(localRank))
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return "", err
	}
	l.temporary = append(l.temporary, attemptDir, dir)
	shown := l.shown == nil || slices.Contains(l.shown, localRank)
	for stream, w := range []*io.Writer{&cmd.Stdout, &cmd.Stderr} {
		var log, filtered *os.File
		teed := l.tee.has(localRank, stream)
		if teed || l.redirects.has(localRank, stream) {
			log, err = l.create(filepath.Join(dir, streamNames[stream]+".log"))
		}
		if err == nil && l.filters[stream] != nil {
			filtered, err = l.create(filepath.Join(attemptDir, "filtered_"+streamNames[stream]+".log"))
		}
		switch {
		case err != nil:
			return "", err
		case teed && shown:
			*w = io.MultiWriter(log, &prefixer{console: *w, prefix: prefix, filters: l.filters[stream], filtered: filtered})
		case log != nil:
			*w = log
		case !shown:
			*w = nil
		}
	}
	return filepath.Join(dir, "error.json"), nil
}

func (l *logs) create(name string) (f *os.File, err error) {
	if f = l.files[name]; f == nil {
		if f, err = os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o666); err == nil {
			l.files[name] = f
		}
	}
	return f, err
}

func (l *logs) close() error {
	var errs []error
	for _, f := range l.files {
		errs = append(errs, f.Close())
	}
	if l.dir == "" {
		for _, dir := range slices.Backward(l.temporary) {
			_ = os.Remove(dir)
		}
	}
	return errors.Join(errs...)
}

// maxFilteredLine bounds the part of a line that filters see and copy.
const maxFilteredLine = 16 << 10

// A prefixer puts a prefix before each line, and copies those that contain any filter to a file.
type prefixer struct {
	console  io.Writer
	prefix   string
	filters  []string
	filtered *os.File

	line, out []byte
}

func (p *prefixer) Write(text []byte) (int, error) {
	var err error
	p.out = p.out[:0]
	for piece := range bytes.Lines(text) {
		if len(p.line) == 0 {
			p.out = append(p.out, p.prefix...)
		}
		p.out = append(p.out, piece...)
		p.line = append(p.line, piece[:min(len(piece), maxFilteredLine-len(p.line))]...)
		if piece[len(piece)-1] != '\n' {
			break
		}
		if slices.ContainsFunc(p.filters, func(filter string) bool { return bytes.Contains(p.line, []byte(filter)) }) {
			_, err = fmt.Fprintf(p.filtered, "%s%s\n", p.prefix, bytes.TrimSuffix(p.line, []byte("\n")))
		}
		p.line = p.line[:0]
	}
	_, consoleErr := p.console.Write(p.out)
	return len(text), cmp.Or(err, consoleErr)
}
