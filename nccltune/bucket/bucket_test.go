package bucket_test

import (
	"fmt"
	"log"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/clusterenv/sdk/internal/testenv/lab"
	"github.com/clusterenv/sdk/nccltune/bucket"
)

func ExampleCommand() {
	args, err := bucket.Command("gs://corpus/v2", "/data", bucket.Options{ReadOnly: true})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(args)
	// Output: [gcsfuse --implicit-dirs --only-dir=v2 -o ro corpus /data]
}

func TestCommand(t *testing.T) {
	const (
		arn     = "arn:aws:s3:eu-north-1:111122223333:accesspoint/readers"
		outpost = "arn:aws:s3-outposts:us-west-2:111122223333:outpost/op-01ac/accesspoint/readers"
	)
	t.Chdir("/")
	for _, c := range []struct {
		url, dir string
		opts     bucket.Options
		want     string
	}{
		{"gs://b/", "/d", bucket.Options{AllowOther: true}, "gcsfuse --implicit-dirs -o ro -o allow_other b /d"},
		{"gs://b", "/d", bucket.Options{ReadWrite: true}, "gcsfuse --implicit-dirs b /d"},
		{"gs://b", "/d", bucket.Options{AllowOther: true, Args: []string{"--implicit-dirs=false", "-o", "rw,allow_other"}},
			"gcsfuse --implicit-dirs=false -o rw,allow_other b /d"},
		{"s3://b", "-d", bucket.Options{}, "mount-s3 b /-d"},
		{"s3://b", "/d", bucket.Options{Args: []string{"--allow-delete"}}, "mount-s3 --allow-delete b /d"},
		{"s3://b", "/d", bucket.Options{ReadWrite: true, Args: []string{"--allow-delete"}}, "mount-s3 --allow-overwrite --allow-delete b /d"},
		{"s3://b", "/d", bucket.Options{ReadOnly: true, Args: []string{"--allow-delete"}}, "both read-only and writable"},
		{"s3://b/x", "/d", bucket.Options{Args: []string{"--prefix", "y/"}}, "give a prefix"},
		{arn, "/d", bucket.Options{}, "mount-s3 " + arn + " /d"},
		{"s3://" + arn + "/v2/", "/d", bucket.Options{}, "mount-s3 --prefix=v2/ " + arn + " /d"},
		{outpost, "/d", bucket.Options{}, "mount-s3 " + outpost + " /d"},
		{"arn:aws:s3:::b", "/d", bucket.Options{}, "not an access point's ARN"},
		{"S3://b.c/-x/y/", "/d", bucket.Options{ReadOnly: true, AllowOther: true, Args: []string{"--region=r"}},
			"mount-s3 --prefix=-x/y/ --read-only --allow-other --region=r b.c /d"},
		{"b", "/d", bucket.Options{}, "want gs://BUCKET"},
		{"az://b", "/d", bucket.Options{}, "want gs://BUCKET"},
		{"gs://", "/d", bucket.Options{}, "cannot name a bucket"},
		{"s3://--help", "/d", bucket.Options{}, "cannot name a bucket"},
		{"s3://a;b", "/d", bucket.Options{}, "cannot name a bucket"},
		{"s3://b", "", bucket.Options{}, "no directory"},
	} {
		args, err := bucket.Command(c.url, c.dir, c.opts)
		if got := strings.Join(args, " "); got != c.want && (err == nil || !strings.Contains(err.Error(), c.want)) {
			t.Errorf("%s at %q: got %q, %v; want %q", c.url, c.dir, got, err, c.want)
		}
	}
}

// The real programs would call their clouds, so scripts stand in for them.
func TestMount(t *testing.T) {
	bin := t.TempDir()
	t.Setenv("PATH", bin)
	dir := filepath.Join(t.TempDir(), "new", "a b; $(c)")

	err := bucket.Mount(t.Context(), "gs://b", dir, bucket.Options{})
	if _, made := os.Stat(dir); err == nil || !strings.Contains(err.Error(), "install gcsfuse") || made == nil {
		t.Errorf("with no program: %v; made the directory: %v", err, made == nil)
	}

	lab.WriteScript(t, bin+"/gcsfuse", "#!/bin/sh\nprintf '%s\\n' \"$@\" >\"$4/args\"\n")
	if err := bucket.Mount(t.Context(), "gs://b/`x` *", dir, bucket.Options{ReadWrite: true}); err != nil {
		t.Fatal(err)
	}
	got, _ := os.ReadFile(dir + "/args")
	if want := "--implicit-dirs\n--only-dir=`x` *\nb\n" + dir + "\n"; string(got) != want {
		t.Errorf("the program got %q, want %q", got, want)
	}

	if runtime.GOOS == "linux" {
		t.Setenv("TMPDIR", "/no/such/directory")
	}
	lab.WriteScript(t, bin+"/mount-s3", "#!/bin/sh\necho no credentials >&2; exit 1\n")
	if err := bucket.Mount(t.Context(), "s3://b", dir, bucket.Options{}); err == nil || !strings.HasSuffix(err.Error(), "no credentials") {
		t.Errorf("got %v, want the program's message", err)
	}
}
