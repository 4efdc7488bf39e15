package evidence

import (
	"strings"
	"testing"
	"testing/fstest"
	"time"
)

const frames = "Traceback (most recent call last):\n  File \"train.py\", line 9, in <module>\n    step()\n"

func TestFindings(t *testing.T) {
	const closed = "RuntimeError: [pair.cc:547] Connection closed by peer [10.0.0.2]:4021\n"
	const link = "\nDuring handling of the above exception, another exception occurred:\n\n"
	for _, tt := range []struct {
		name, output, summary string
		symptom               Symptom
	}{
		{"plain", "step 1\n" + frames + "ValueError: bad\n", "ValueError: bad", NoSymptom},
		{"PyTorch's prefix", "[rank12]: " + strings.ReplaceAll(frames, "\n", "\n[rank12]: ") + closed, closed[:len(closed)-1], PeerGone},
		{"after a progress bar", "\r 10%|#   |" + frames + "KeyError: 1", "KeyError: 1", NoSymptom},
		{"colors", frames + "\x1b[1;35mKeyError\x1b[0m: \x071\r\n", "KeyError: 1", NoSymptom},
		{"cleaning up meets a dead peer", frames + "ValueError: bad\n" + link + frames + closed, closed[:len(closed)-1], NoSymptom},
		{"a victim's handler fails", frames + closed + link + frames + "OSError: save\n", "OSError: save", PeerGone},
		{"noise at shutdown", frames + "ValueError: bad\nException ignored in: <function>\n" + frames + closed, "ValueError: bad", NoSymptom},
		{"a data loader", frames + "KeyError: Caught KeyError in DataLoader worker process 0.\nOriginal " + frames + "KeyError: 7\n", "KeyError: 7", NoSymptom},
		{"deep", frames + strings.Repeat("  File \"a.py\", line 1, in f\n", 5000) + "RecursionError: deep\n", "RecursionError: deep", NoSymptom},
		{"syntax", "  File \"a.py\", line 1\n    def\n       ^\nSyntaxError: invalid syntax\n", "SyntaxError: invalid syntax", NoSymptom},
		{"panic", "panic: boom\n\ngoroutine 1 [running]:\nmain.main()\n" + strings.Repeat("\tmore\n", 5000), "panic: boom", NoSymptom},
		{"a compiler is no Go program", "fatal error: cuda.h: No such file\n", "", NoSymptom},
		{"NCCL's watchdog", "what():  [Rank 1] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=2)\n" + strings.Repeat("frame #0\n", 20), "", TimedOut},
	} {
		for _, size := range []int{1, 7, 1 << 20} { // however the pipe cuts it
			var r Recorder
			now := time.Now()
			for text := tt.output; text != ""; text = text[min(size, len(text)):] {
				r.Record([]byte(text[:min(size, len(text))]), now)
			}
			got := r.Findings(now, time.Second)
			if got.Summary != tt.summary || got.Symptom != tt.symptom || !strings.Contains(got.Text, tt.summary) || len(got.Text) > 4096 {
				t.Errorf("%s, in pieces of %d: got %+v", tt.name, size, got)
			}
		}
	}
}

func TestAnOldTraceExplainsNothing(t *testing.T) {
	var r Recorder
	r.Record([]byte(frames+"ConnectionResetError: retrying\n"), time.Now())
	if got := r.Findings(time.Now().Add(time.Hour), time.Minute); !got.Raised.IsZero() || got.Symptom != NoSymptom {
		t.Errorf("got %+v", got)
	}
}

func TestASymptomAfterATrace(t *testing.T) {
	for _, tt := range []struct {
		after   time.Duration
		line    string
		symptom Symptom // if there is none, the trace must stand
	}{
		{40 * time.Second, "Connection closed by peer", PeerGone},
		{time.Second, "Connection closed by peer", NoSymptom},
		{40 * time.Second, "upload: ConnectionError, retrying", NoSymptom},
	} {
		var r Recorder
		began := time.Now()
		r.Record([]byte(frames+"ValueError: bad\n"), began)
		r.Record([]byte(tt.line+"\n"), began.Add(tt.after))
		if got := r.Findings(began.Add(tt.after), time.Minute); got.Symptom != tt.symptom || got.Raised.IsZero() != (tt.symptom != NoSymptom) {
			t.Errorf("%q after %v: got %+v", tt.line, tt.after, got)
		}
	}
}

func TestOOMWatch(t *testing.T) {
	for _, file := range []string{"sys/fs/cgroup/job/memory.events", "sys/fs/cgroup/memory/job/memory.oom_control", "proc/vmstat"} {
		root := fstest.MapFS{
			"proc/self/cgroup": {Data: []byte("4:memory:/job\n0::/job\n")},
			"proc/vmstat":      {Data: []byte("oom_kill 50\n")},
		}
		root[file] = &fstest.MapFile{Data: []byte("oom_kill_disable 0\noom_kill 2\n")}
		w := WatchOOM(root)
		if got := w.Recent(); got != "" {
			t.Errorf("%s: kills before the job count: %s", file, got)
		}
		root[file].Data = []byte("oom_kill 3\n")
		if got := w.Recent(); !strings.Contains(got, file) {
			t.Errorf("%s: got %q", file, got)
		}
	}
}
