// Package bucket mounts a cloud storage bucket as a directory, through the
// vendor's own program: gcsfuse for gs:// and mount-s3 for s3://. No argument
// passes through a shell.
package bucket

import (
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// Options governs a mount. Later releases may add fields.
//
// By default no object can be deleted or overwritten. An S3 mount can then add
// new objects. A gs:// mount is read-only, since gcsfuse has no such mode.
type Options struct {
	// ReadOnly forbids all writing.
	ReadOnly bool
	// ReadWrite lets files be made, replaced and deleted.
	ReadWrite bool
	// AllowOther lets other users in. For anyone but root it takes
	// user_allow_other in /etc/fuse.conf.
	AllowOther bool
	// Args are further options for the vendor's program. An option that is
	// among them is not given a second time.
	Args []string
}

var (
	// bucketName allows what either cloud does, and nothing that reads as an option.
	bucketName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]*$`)
	// accessPoint matches the ARN of an access point, and the prefix after it.
	accessPoint = regexp.MustCompile(
		`^(arn:aws[a-z-]*:s3[a-z-]*:[a-z0-9-]*:[0-9]{12}:(?:outpost[/:][a-z0-9-]+[/:])?accesspoint[/:][A-Za-z0-9._-]+)(?:/(.*))?$`)
)

// A location is a bucket or an access point, or a prefix of one.
type location struct{ scheme, name, prefix string }

func parseURL(url string) (location, error) {
	scheme, rest, _ := strings.Cut(url, "://")
	if strings.HasPrefix(url, "arn:") {
		scheme, rest = "s3", url
	}
	l := location{scheme: strings.ToLower(scheme)}
	l.name, l.prefix, _ = strings.Cut(rest, "/")
	switch {
	case l.scheme != "gs" && l.scheme != "s3":
		return l, fmt.Errorf("%q: want gs://BUCKET[/PREFIX], s3://BUCKET[/PREFIX] or an access point's ARN", url)
	case l.scheme == "s3" && strings.HasPrefix(rest, "arn:"):
		match := accessPoint.FindStringSubmatch(rest)
		if match == nil {
			return l, fmt.Errorf("%q is not an access point's ARN: want arn:aws:s3:REGION:ACCOUNT:accesspoint/NAME, or s3://BUCKET", rest)
		}
		l.name, l.prefix = match[1], match[2]
	case !bucketName.MatchString(l.name):
		return l, fmt.Errorf("%q cannot name a bucket: want a letter or digit, then those, '.', '_' and '-'", l.name)
	}
	l.prefix = strings.TrimRight(l.prefix, "/")
	return l, nil
}

// Command returns the program and arguments that [Mount] would run to put url
// at dir. The url is gs://bucket, s3://bucket or the ARN of an S3 access point,
// with or without a /prefix.
func Command(url, dir string, opts Options) ([]string, error) {
	args, err := command(url, dir, opts)
	if err != nil {
		return nil, fmt.Errorf("bucket: %w", err)
	}
	return args, nil
}

func command(url, dir string, opts Options) ([]string, error) {
	l, err := parseURL(url)
	if err != nil {
		return nil, err
	}
	if dir == "" {
		return nil, errors.New("no directory to mount on; name one")
	}
	if dir, err = filepath.Abs(dir); err != nil {
		return nil, err
	}

	given := optionNames(opts.Args)
	readOnly := opts.ReadOnly || given["--read-only"] || given["-o ro"]
	writable := opts.ReadWrite || given["--allow-delete"] || given["--allow-overwrite"] || given["-o rw"]
	switch {
	case readOnly && writable:
		return nil, errors.New("the mount is asked to be both read-only and writable; choose one")
	case l.prefix != "" && (given["--prefix"] || given["--only-dir"]):
		return nil, fmt.Errorf("both %s and an option give a prefix; keep one", url)
	}

	var args []string
	add := func(wanted bool, option ...string) {
		if wanted && !given[strings.Join(option, " ")] {
			args = append(args, option...)
		}
	}
	if l.scheme == "gs" {
		args = []string{"gcsfuse"}
		add(true, "--implicit-dirs")
		add(l.prefix != "", "--only-dir="+l.prefix)
		add(!writable, "-o", "ro")
		add(opts.AllowOther, "-o", "allow_other")
	} else {
		args = []string{"mount-s3"}
		add(l.prefix != "", "--prefix="+l.prefix+"/")
		add(opts.ReadOnly, "--read-only")
		add(opts.ReadWrite, "--allow-delete")
		add(opts.ReadWrite, "--allow-overwrite")
		add(opts.AllowOther, "--allow-other")
	}
	return slices.Concat(args, opts.Args, []string{l.name, dir}), nil
}

// optionNames returns the options in args without their values. Each mount
// option of "-o a,b" counts as one, such as "-o a".
func optionNames(args []string) map[string]bool {
	names := map[string]bool{}
	for i, arg := range args {
		name, value, hasValue := strings.Cut(arg, "=")
		if name != "-o" && name != "--o" {
			names[name] = true
			continue
		}
		if !hasValue && i+1 < len(args) {
			value = args[i+1]
		}
		for option := range strings.SplitSeq(value, ",") {
			names["-o "+option] = true
		}
	}
	return names
}
