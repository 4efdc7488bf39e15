// Package soname lets a running process open by name a library that is not on the path it started with.
//
// The dynamic loader knows an open library by its soname, and by every name under
// which another library has needed it. So a library that lacks the right soname
// gets the name from an empty one that needs it.
package soname

import (
	"debug/elf"
	"encoding/binary"
	"path"
	"runtime"
)

var machines = map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}

// An image is a shared object with no code, but for the strings that follow it.
type image struct {
	Header   elf.Header64
	Segments [3]elf.Prog64
	Dynamic  [8]elf.Dyn64
	Symbols  [1]elf.Sym64
	Hash     [4]uint32 // one bucket and one chain, both empty
}

// Alias returns a shared object that needs file by its base name. Once a process
// has opened it, dlopen of that name gives file.
func Alias(file string) []byte {
	const pageSize = 64 << 10 // the largest of either machine
	dir, name := path.Split(file)
	names := "\x00" + name + "\x00" + dir + "\x00"

	var m image
	size := func(part any) uint64 { return uint64(binary.Size(part)) }
	dynamicAt := size(m.Header) + size(m.Segments)
	symbolsAt := dynamicAt + size(m.Dynamic)
	total := size(m) + uint64(len(names))
	m.Header = elf.Header64{
		Ident: [elf.EI_NIDENT]byte{0x7f, 'E', 'L', 'F', byte(elf.ELFCLASS64), byte(elf.ELFDATA2LSB), byte(elf.EV_CURRENT)},
		Type:  uint16(elf.ET_DYN), Machine: uint16(machines[runtime.GOARCH]), Version: uint32(elf.EV_CURRENT),
		Ehsize: uint16(size(m.Header)), Phoff: size(m.Header), Phentsize: uint16(size(m.Segments[0])), Phnum: uint16(len(m.Segments)),
	}
	segment := func(kind elf.ProgType, at, length, align uint64) elf.Prog64 {
		return elf.Prog64{Type: uint32(kind), Flags: uint32(elf.PF_R | elf.PF_W), Off: at, Vaddr: at, Filesz: length, Memsz: length, Align: align}
	}
	m.Segments = [...]elf.Prog64{
		segment(elf.PT_LOAD, 0, total, pageSize),
		segment(elf.PT_DYNAMIC, dynamicAt, size(m.Dynamic), 8),
		segment(elf.PT_GNU_STACK, 0, 0, 0), // or the loader would make the stacks executable
	}
	entry := func(tag elf.DynTag, value uint64) elf.Dyn64 { return elf.Dyn64{Tag: int64(tag), Val: value} }
	m.Dynamic = [...]elf.Dyn64{
		entry(elf.DT_NEEDED, 1),
		entry(elf.DT_RPATH, uint64(len(name)+2)), // which, unlike DT_RUNPATH, comes before LD_LIBRARY_PATH
		entry(elf.DT_SYMTAB, symbolsAt),
		entry(elf.DT_SYMENT, size(m.Symbols)),
		entry(elf.DT_HASH, symbolsAt+size(m.Symbols)),
		entry(elf.DT_STRTAB, size(m)),
		entry(elf.DT_STRSZ, uint64(len(names))),
		entry(elf.DT_NULL, 0),
	}
	m.Hash = [...]uint32{1, 1, 0, 0}
	object, _ := binary.Append(nil, binary.LittleEndian, &m) // its size is fixed
	return append(object, names...)
}
