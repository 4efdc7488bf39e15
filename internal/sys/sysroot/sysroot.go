// Package sysroot reads a machine's files, which may lie under a directory.
// To its callers a file that cannot be read is a file that is not there.
package sysroot

import (
	"cmp"
	"io"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"syscall"
)

const (
	maxLinks    = 40 // as Linux has it
	maxFileSize = 8 << 20
)

// A Root is the absolute path of the directory that stands for "/". Its methods
// take paths as the machine sees them.
type Root string

// Empty is a Root with no files.
const Empty Root = os.DevNull

// Path returns where the file called name really is. Symbolic links are
// followed as the machine would follow them, so that none leads out of r.
func (r Root) Path(name string) string { return r.resolve(name, func(string) {}) }

// resolve is Path. It calls visit with each file and link on the way.
func (r Root) resolve(name string, visit func(string)) string {
	resolved, rest := "/", strings.Split(name, "/")
	for links := 0; len(rest) > 0; {
		next := path.Join(resolved, rest[0])
		rest = rest[1:]
		visit(next)
		target, err := os.Readlink(path.Join(string(r), next))
		if err != nil || links == maxLinks {
			resolved = next
			continue
		}
		links++
		if path.IsAbs(target) {
			resolved = "/"
		}
		rest = append(strings.Split(r.Strip(target), "/"), rest...)
	}
	return path.Join(string(r), resolved)
}

// openable returns a path at which the kernel finds name.
func (r Root) openable(name string) string {
	if r == "/" {
		return path.Join("/", name)
	}
	return r.Path(name)
}

// Strip rewrites the paths in text that begin with r as the machine sees them.
func (r Root) Strip(text string) string {
	if r == "/" {
		return text
	}
	return strings.ReplaceAll(text, string(r)+"/", "/")
}

// Exists reports whether name is there; a link that leads nowhere is not.
func (r Root) Exists(name string) bool {
	_, err := os.Stat(r.openable(name))
	return err == nil
}

// First returns the first of names that exists, or "".
func (r Root) First(names ...string) string {
	for _, name := range names {
		if name != "" && r.Exists(name) {
			return name
		}
	}
	return ""
}

// Open opens a regular file, or returns nil. It never waits on a pipe.
func (r Root) Open(name string) *os.File {
	f, err := os.OpenFile(r.openable(name), os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil
	}
	if stat, err := f.Stat(); err != nil || !stat.Mode().IsRegular() {
		f.Close()
		return nil
	}
	return f
}

// Read returns the content of a regular file.
func (r Root) Read(name string) string {
	f := r.Open(name)
	if f == nil {
		return ""
	}
	defer f.Close()
	data, _ := io.ReadAll(io.LimitReader(f, maxFileSize))
	return string(data)
}

// Value returns the content of a file with no space around it.
func (r Root) Value(name string) string { return strings.TrimSpace(r.Read(name)) }

// List returns the sorted names in a directory.
func (r Root) List(dir string) []string {
	f, err := os.OpenFile(r.openable(dir), os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return nil
	}
	defer f.Close()
	names, _ := f.Readdirnames(0)
	slices.Sort(names)
	return names
}

// DMI returns one of the firmware's strings, such as "product_name".
func (r Root) DMI(field string) string {
	return cmp.Or(r.Value("/sys/class/dmi/id/"+field), r.Value("/sys/devices/virtual/dmi/id/"+field))
}

// Cloud returns the cloud that the firmware names: "aws", "gcp", "azure", "oci"
// or "".
func (r Root) Cloud() string {
	switch tag := r.DMI("chassis_asset_tag"); {
	case tag == "7783-7084-3265-9085-8269-3286-77":
		return "azure"
	case tag == "OracleCloud.com":
		return "oci"
	case r.DMI("product_name") == "Google Compute Engine", r.DMI("sys_vendor") == "Google":
		return "gcp"
	case r.DMI("sys_vendor") == "Amazon EC2",
		instanceID.MatchString(r.DMI("board_asset_tag")),
		strings.HasPrefix(strings.ToLower(r.Value("/sys/hypervisor/uuid")), "ec2"):
		return "aws"
	}
	return ""
}

var instanceID = regexp.MustCompile(`^i-[0-9a-f]{8,}$`)
