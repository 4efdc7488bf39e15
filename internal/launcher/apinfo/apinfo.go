// Package apinfo reads the file in which Cray PALS describes an application to
// its ranks. Where PALS speaks PMIx, no variable gives the application's size,
// and this file is the only source.
//
// The layout is that of the C structures which Slurm's cray_shasta plugin
// (version 1) and flux-coral2 (version 5) write, on 64-bit little-endian hosts.
// Versions add to the end of the header, which gives each table's record size.
package apinfo

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
)

// header is the start of pals_header_t.
type header struct {
	Version                          int32
	_                                int32
	TotalSize                        uint64
	Profiles, Commands, Ranks, Nodes table
}

type table struct {
	RecordSize, Offset uint64
	Count              int32
	_                  int32
}

const (
	rankSize, rankNode = 12, 8 // pals_pe_t: local index, command index, node index
	nodeSize, nodeName = 68, 4 // pals_node_t: id, then a name of 64 bytes
)

// Hosts returns the host of each rank.
func Hosts(file []byte) ([]string, error) {
	var h header
	if _, err := binary.Decode(file, binary.LittleEndian, &h); err != nil {
		return nil, errors.New("too short for an apinfo file")
	}
	if h.Version < 1 || !h.Ranks.fits(file, rankSize) || !h.Nodes.fits(file, nodeSize) {
		return nil, fmt.Errorf("not an apinfo file of a known layout (its version is %d)", h.Version)
	}
	names := make([]string, h.Nodes.Count)
	for node := range names {
		name, _, _ := bytes.Cut(h.Nodes.record(file, node)[nodeName:nodeSize], []byte{0})
		if len(name) == 0 {
			return nil, fmt.Errorf("node %d has no name", node)
		}
		names[node] = string(name)
	}
	hosts := make([]string, h.Ranks.Count)
	for rank := range hosts {
		node := binary.LittleEndian.Uint32(h.Ranks.record(file, rank)[rankNode:])
		if node >= uint32(len(names)) {
			return nil, fmt.Errorf("rank %d is on node %d of %d", rank, node, len(names))
		}
		hosts[rank] = names[node]
	}
	return hosts, nil
}

// fits reports whether file holds all of t's records, of which there is at least one.
func (t table) fits(file []byte, minRecordSize uint64) bool {
	size := uint64(len(file))
	return t.Count > 0 && t.RecordSize >= minRecordSize && t.Offset <= size && uint64(t.Count) <= (size-t.Offset)/t.RecordSize
}

func (t table) record(file []byte, i int) []byte {
	return file[t.Offset+uint64(i)*t.RecordSize:]
}
