// Package mpiprogram recognises a command that calls MPI_Init. Without an MPI
// launcher, each copy of it would run as a world of one and say nothing.
package mpiprogram

import (
	"debug/elf"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/clusterenv/sdk/internal/launcher/process"
)

var (
	initializers = []string{"MPI_Init", "MPI_Init_thread", "mpi_init_", "mpi_init_thread_", "mpi_init_f08_", "mpi_init_thread_f08_"}
	// wrappers run one of their arguments.
	wrappers = []string{"env", "exec", "nice", "nohup", "time", "timeout", "stdbuf", "taskset", "numactl", "setsid",
		"nsys", "ncu", "perf", "gdb", "valgrind", "strace"}
	launchers = []string{"mpirun", "mpiexec", "srun", "orterun", "prterun", "jsrun", "flux"}
)

// Find returns the program in a command line that calls MPI_Init, or "". It looks
// through wrappers and short shell scripts, unless they name an MPI launcher.
// Dir is the command's directory, and path its PATH.
func Find(command []string, dir, path string) string {
	return search{dir, path}.command(command, 3)
}

type search struct{ dir, path string }

func (s search) command(words []string, depth int) string {
	for len(words) > 0 && strings.Contains(words[0], "=") { // a shell's assignments
		words = words[1:]
	}
	if len(words) == 0 || depth == 0 {
		return ""
	}
	switch name := words[0]; {
	case process.IsShell(name):
		i := slices.IndexFunc(words[1:], func(word string) bool { return !strings.HasPrefix(word, "-") }) + 1
		if i > 1 && strings.HasSuffix(words[i-1], "c") {
			return s.script(words[i], depth)
		} else if i > 0 {
			return s.script(head(s.inDir(words[i])), depth)
		}
	case slices.Contains(wrappers, filepath.Base(name)):
		for i := 1; i < len(words); i++ {
			if s.locate(words[i]) != "" {
				return s.command(words[i:], depth)
			}
		}
	case callsInit(s.locate(name)):
		return name
	default:
		text := head(s.locate(name))
		if first, _, _ := strings.Cut(text, "\n"); strings.HasPrefix(first, "#!") && slices.ContainsFunc(strings.Fields(first), process.IsShell) {
			return s.script(text, depth)
		}
	}
	return ""
}

func (s search) script(text string, depth int) string {
	if slices.ContainsFunc(launchers, func(name string) bool { return strings.Contains(text, name) }) {
		return ""
	}
	for _, line := range strings.FieldsFunc(text, func(r rune) bool { return strings.ContainsRune("\n;&|", r) }) {
		if found := s.command(strings.Fields(strings.NewReplacer(`"`, "", "'", "").Replace(line)), depth-1); found != "" {
			return found
		}
	}
	return ""
}

func (s search) inDir(name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(s.dir, name)
}

// locate returns the executable file of a name, or "".
func (s search) locate(name string) string {
	files := []string{s.inDir(name)}
	if !strings.Contains(name, "/") {
		files = nil
		for _, dir := range filepath.SplitList(s.path) {
			files = append(files, s.inDir(filepath.Join(dir, name)))
		}
	}
	for _, file := range files {
		if info, err := os.Stat(file); err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0 {
			return file
		}
	}
	return ""
}

// head returns the start of a regular file.
func head(file string) string {
	if info, err := os.Stat(file); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	f, err := os.Open(file)
	if err != nil {
		return ""
	}
	defer f.Close()
	text, _ := io.ReadAll(io.LimitReader(f, 16<<10))
	return string(text)
}

func callsInit(file string) bool {
	f, err := elf.Open(file)
	if err != nil {
		return false
	}
	defer f.Close()
	libraries, _ := f.ImportedLibraries()
	if !slices.ContainsFunc(libraries, func(name string) bool { return strings.HasPrefix(name, "libmpi") }) {
		return false
	}
	symbols, _ := f.ImportedSymbols()
	return slices.ContainsFunc(symbols, func(s elf.ImportedSymbol) bool { return slices.Contains(initializers, s.Name) })
}
