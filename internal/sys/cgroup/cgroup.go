// Package cgroup finds the control groups of this process, under both versions
// of the interface and wherever they are mounted.
package cgroup

import (
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"
)

// usualMount is where every distribution and container runtime puts the groups.
const usualMount = "/sys/fs/cgroup"

// A mount shows the group root, and those below it, at point.
type mount struct{ root, point string }

// Dirs returns the directories that may hold a controller's files for this
// process: its own group and then each ancestor. They are paths in root, which
// is the root of the file system. Not all of them exist.
func Dirs(root fs.FS, controller string) []string {
	var dirs []string
	for _, version := range []int{1, 2} {
		group := groupOf(root, controller, version)
		for _, m := range mountsOf(root, controller, version) {
			// A container may see only its own group, under the host's name for it.
			below, ok := strings.CutPrefix(group+"/", strings.TrimSuffix(m.root, "/")+"/")
			if !ok {
				below = ""
			}
			for name := path.Join("/", below); ; name = path.Dir(name) {
				if dir := path.Join(m.point, name)[1:]; !slices.Contains(dirs, dir) {
					dirs = append(dirs, dir)
				}
				if name == "/" {
					break
				}
			}
		}
	}
	return dirs
}

// groupOf returns this process's group, or the root group where there is no /proc.
func groupOf(root fs.FS, controller string, version int) string {
	text, _ := fs.ReadFile(root, "proc/self/cgroup")
	for line := range strings.Lines(string(text)) {
		fields := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3)
		if len(fields) == 3 && (version == 2 && fields[1] == "" || version == 1 && lists(fields[1], controller)) {
			return path.Join("/", fields[2])
		}
	}
	return "/"
}

// mountsOf returns the mounts that the kernel lists, and then the usual ones.
func mountsOf(root fs.FS, controller string, version int) []mount {
	var mounts []mount
	text, _ := fs.ReadFile(root, "proc/self/mountinfo")
	for line := range strings.Lines(string(text)) {
		before, after, _ := strings.Cut(line, " - ")
		place, kind := strings.Fields(before), strings.Fields(after)
		if len(place) >= 5 && len(kind) >= 3 &&
			(version == 2 && kind[0] == "cgroup2" || version == 1 && kind[0] == "cgroup" && lists(kind[2], controller)) {
			mounts = append(mounts, mount{unescape(place[3]), unescape(place[4])})
		}
	}
	if version == 2 {
		return append(mounts, mount{"/", usualMount})
	}
	entries, _ := fs.ReadDir(root, usualMount[1:])
	for _, entry := range entries {
		if lists(entry.Name(), controller) {
			mounts = append(mounts, mount{"/", path.Join(usualMount, entry.Name())})
		}
	}
	return mounts
}

func lists(list, name string) bool { return slices.Contains(strings.Split(list, ","), name) }

// unescape undoes mountinfo's octal escapes, such as \040 for a space.
func unescape(field string) string {
	if text, err := strconv.Unquote(`"` + field + `"`); err == nil {
		return text
	}
	return field
}
