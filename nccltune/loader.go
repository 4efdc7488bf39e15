package nccltune

import (
	"debug/elf"
	"path"
	"regexp"
	"slices"
	"strings"
)

// systemLibraryDirs are searched by the loader even if it has no cache.
var systemLibraryDirs = []string{
	"/usr/lib/x86_64-linux-gnu", "/usr/lib/aarch64-linux-gnu", "/lib/x86_64-linux-gnu", "/lib/aarch64-linux-gnu",
	"/usr/lib64", "/lib64", "/usr/lib", "/lib",
}

// findLibrary returns the file that the dynamic loader opens for name, given the
// value of LD_LIBRARY_PATH, or "".
func (m *machine) findLibrary(name, searchPath string) string {
	if strings.Contains(name, "/") {
		if root, file := m.userFile(name); root.Exists(file) {
			return name
		}
		return ""
	}
	return m.First(slices.Concat(inDirs(splitPath(searchPath), name), m.cached(name), inDirs(systemLibraryDirs, name))...)
}

// cached returns the files called name in the loader's cache.
func (m *machine) cached(name string) []string {
	var files []string
	for entry := range strings.SplitSeq(m.loaderCache(), "\x00") {
		if path.IsAbs(entry) && path.Base(entry) == name {
			files = append(files, entry)
		}
	}
	return files
}

// loads reports whether the loader finds file by its base name with no help
// from the plan.
func (m *machine) loads(file string) bool {
	name := path.Base(file)
	found := m.findLibrary(name, m.env[libraryPath])
	// Which of several in its cache the loader takes cannot be told.
	unsure := len(m.cached(name)) > 1 && !hasDir(splitPath(m.env[libraryPath]), path.Dir(found))
	return !unsure && m.sameLibrary(found, file)
}

// sameLibrary reports whether a and b are one file, or copies of one.
func (m *machine) sameLibrary(a, b string) bool {
	if a == "" || b == "" {
		return false
	}
	if m.Path(a) == m.Path(b) {
		return true
	}
	content := m.Read(a)
	return content != "" && content == m.Read(b)
}

// A library is what a shared object asks of the loader.
type library struct {
	soname  string
	needed  []string
	runPath string
}

// readLibrary returns the zero library for a file that it cannot read.
func (m *machine) readLibrary(name string) library {
	root, file := m.userFile(name)
	f := root.Open(file)
	if f == nil {
		return library{}
	}
	defer f.Close()
	object, err := elf.NewFile(f)
	if err != nil {
		return library{}
	}
	values := func(tag elf.DynTag) []string {
		list, _ := object.DynString(tag)
		return list
	}
	runPath := strings.Join(append(values(elf.DT_RPATH), values(elf.DT_RUNPATH)...), ":")
	return library{
		soname:  strings.Join(values(elf.DT_SONAME), ""),
		needed:  values(elf.DT_NEEDED),
		runPath: strings.NewReplacer("$ORIGIN", path.Dir(name), "${ORIGIN}", path.Dir(name)).Replace(root.Strip(runPath)),
	}
}

// loadedWithNCCL matches the libraries that a program has by the time that NCCL
// opens a plugin, often from a place of its own.
var loadedWithNCCL = regexp.MustCompile(`^(ld-linux|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|cuda|cudart|nccl)\.so)`)

// A loading says what it takes to open some libraries in a running process,
// whose loader has only the library path that the process started with.
type loading struct {
	m    *machine
	seen map[string]bool

	preload []string // to open by full path first, each after those that it needs
	missing []string // what is needed and found nowhere
}

func (m *machine) newLoading() *loading { return &loading{m: m, seen: map[string]bool{}} }

// open accounts for a library that is asked for by name, from one with runPath.
func (l *loading) open(name, runPath string) {
	if l.seen[name] || loadedWithNCCL.MatchString(name) {
		return
	}
	l.seen[name] = true
	file := l.m.findLibrary(name, l.m.value(libraryPath)+":"+runPath)
	if file == "" {
		l.missing = append(l.missing, name)
		return
	}
	lib := l.m.readLibrary(file)
	for _, needed := range lib.needed {
		l.open(needed, lib.runPath+":"+runPath)
	}
	if !l.m.sameLibrary(file, l.m.findLibrary(name, l.m.env[libraryPath]+":"+runPath)) {
		l.preload = append(l.preload, file)
	}
}
