package sysroot

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
)

// CheckTrusted reports an error if anyone but root and this user can choose the
// code that is found at name: by writing to it, to a directory on the way to it
// through any link or, if it is a directory, to a library or program in it.
func (r Root) CheckTrusted(name string) error {
	// The loader also searches subdirectories, such as glibc-hwcaps/x86-64-v3.
	const subdirectories = 2
	return r.checkTree(name, subdirectories, false)
}

func (r Root) checkTree(name string, depth int, allowHarmlessGroup bool) error {
	if err := r.checkPath(name, allowHarmlessGroup); err != nil || depth < 0 {
		return err
	}
	for _, entry := range r.List(name) {
		file := path.Join(name, entry)
		stat, err := os.Stat(r.openable(file))
		if isData := err == nil && stat.Mode()&0o111 == 0 && !strings.Contains(entry, ".so"); isData {
			continue
		}
		if err := r.checkTree(file, depth-1, allowHarmlessGroup); err != nil {
			return err
		}
	}
	return nil
}

// CheckOwn is CheckTrusted for a part of the user's own environment, which conda or a
// umask of 002 leaves writable by its group. That is allowed where it lets in nobody else:
// the group is root's or the user's private one, or a directory above is closed to others.
//
// Such a directory may hold all of Python, so of its subdirectories only the loader's is read.
func (r Root) CheckOwn(name string) error {
	return cmp.Or(r.checkTree(name, 0, true), r.checkTree(name+"/glibc-hwcaps", 1, true))
}

func (r Root) checkPath(name string, allowHarmlessGroup bool) error {
	if !path.IsAbs(name) {
		return fmt.Errorf("%s depends on the working directory; give its full path", name)
	}
	var (
		first  error
		sticky string // the last directory reached, if anyone can add to it
		closed string // a directory reached that only its owner can enter, with a final slash
	)
	r.resolve(name, func(file string) {
		stat, err := os.Lstat(path.Join(string(r), file))
		if err != nil || file == "/" || first != nil {
			return
		}
		owner, group := stat.Sys().(*syscall.Stat_t).Uid, stat.Sys().(*syscall.Stat_t).Gid
		if !strings.HasPrefix(file+"/", closed) {
			closed = ""
		}
		others := fs.FileMode(0o022)
		if allowHarmlessGroup && stat.Mode()&0o020 != 0 && (closed != "" || group == 0 || isPrivateGroup(group)) {
			others = 0o002
		}
		if closed == "" && stat.IsDir() && stat.Mode()&0o011 == 0 {
			closed = file + "/"
		}
		writable := stat.Mode()&others != 0 && stat.Mode()&fs.ModeSymlink == 0
		switch sticky = ""; {
		case owner != 0 && int(owner) != os.Geteuid() && owner != hostRoot():
			first = fmt.Errorf("%s belongs to user %d; chown it to root", file, owner)
		case writable && stat.IsDir() && stat.Mode()&fs.ModeSticky != 0:
			sticky = file // nobody can replace another's file in it
		case writable:
			first = errWritable(file)
		}
	})
	if sticky != "" {
		return cmp.Or(first, errWritable(sticky))
	}
	return first
}

// isPrivateGroup reports whether a group is this user's own, by the convention that it has the user's name.
func isPrivateGroup(id uint32) bool {
	if int(id) != os.Getegid() {
		return false
	}
	me, err1 := user.Current()
	group, err2 := user.LookupGroupId(strconv.Itoa(int(id)))
	return err1 == nil && err2 == nil && group.Name == me.Username
}

func errWritable(name string) error {
	return fmt.Errorf("others can write to %s; chmod go-w it", name)
}

// hostRoot returns the owner that this process sees for the files of the host's
// root. In a rootless container that is the overflow user, like every user that
// the container's namespace does not map.
var hostRoot = sync.OnceValue(func() uint32 {
	const self Root = "/"
	ids := strings.Fields(self.Read("/proc/self/uid_map"))
	if len(ids) == 0 || slices.Equal(ids, []string{"0", "0", "4294967295"}) {
		return 0
	}
	overflow, _ := strconv.ParseUint(cmp.Or(self.Value("/proc/sys/kernel/overflowuid"), "65534"), 10, 32)
	return uint32(overflow)
})
