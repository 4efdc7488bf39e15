package bench

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// An Op is an operation that can be measured.
type Op string

// The operations. Reductions are sums.
const (
	AllReduce     Op = "allreduce"
	AllGather     Op = "allgather"
	ReduceScatter Op = "reducescatter"
	Broadcast     Op = "broadcast"
	AllToAll      Op = "alltoall"
	Barrier       Op = "barrier"

	// AllToAllV has uneven parts: see partLength.
	AllToAllV Op = "alltoallv"
	// PingPong is the round trip of a message between each even rank and the next.
	PingPong Op = "pingpong"

	// Copy is no collective: each rank copies src to dst. See Config.Floor.
	Copy Op = "copy"
)

// OpNames returns the names that ParseOp knows.
func OpNames() []string {
	return []string{
		string(AllReduce), string(AllGather), string(ReduceScatter), string(Broadcast), string(AllToAll), string(Barrier),
		string(AllToAllV), string(PingPong),
	}
}

// ParseOp reads an operation's name in any letter case, also as all_reduce or all-reduce.
func ParseOp(text string) (Op, error) {
	name := strings.NewReplacer("_", "", "-", "").Replace(strings.ToLower(text))
	if !slices.Contains(OpNames(), name) {
		return "", fmt.Errorf("unknown operation %q: want one of %s", text, strings.Join(OpNames(), ", "))
	}
	return Op(name), nil
}

// hostOnly reports whether only Host can measure op.
func (op Op) hostOnly() bool { return op == AllToAllV || op == PingPong }

func (op Op) worksInPlace() bool { return op != Copy && op != Barrier && !op.hostOnly() }

// DefaultSizes returns the sizes to measure when the user names none.
func (op Op) DefaultSizes() []int {
	if op == Barrier {
		return []int{0}
	}
	return []int{8, 1 << 10, 64 << 10, 1 << 20, 16 << 20, 64 << 20}
}

const maxBytes = 1 << 40

var sizePattern = regexp.MustCompile(`^(\d+(?:\.\d+)?) ?(?:([KMGT])I?)?B?$`)

// ParseSize reads a number of bytes such as 4096, 64K, 1.5M or 1GiB. As in
// nccl-tests, every unit is a power of 1024.
func ParseSize(text string) (int, error) {
	match := sizePattern.FindStringSubmatch(strings.ToUpper(strings.TrimSpace(text)))
	if match == nil {
		return 0, fmt.Errorf("size %q: want a number of bytes, such as 4096, 64K, 16M or 1G", text)
	}
	bytes, err := strconv.ParseFloat(match[1], 64)
	if unit := match[2]; unit != "" {
		bytes = math.Ldexp(bytes, 10*(1+strings.Index("KMGT", unit)))
	}
	switch {
	case err != nil || bytes > maxBytes:
		return 0, fmt.Errorf("size %q: want at most 1T", text)
	case bytes != math.Trunc(bytes):
		return 0, fmt.Errorf("size %q: want a whole number of bytes", text)
	}
	return int(bytes), nil
}
