package reduce

import (
	"encoding/binary"
	"math"
	"math/big"
	"math/rand/v2"
	"sort"
)

// The reference shares no code with the package. It does integers in math/big,
// and floats in float64, which rounds correctly to float32 in a second step
// because it has more than twice the digits.

func element(t Type, b []byte, i int) uint64 {
	var word [8]byte
	copy(word[:], b[i*t.Size():][:t.Size()])
	return binary.LittleEndian.Uint64(word[:])
}

func setElement(t Type, b []byte, i int, bits uint64) {
	copy(b[i*t.Size():][:t.Size()], binary.LittleEndian.AppendUint64(nil, bits))
}

func isFloat(t Type) bool { return fractionBits(t) > 0 }

func fractionBits(t Type) int {
	return [numTypes]int{Float16: 10, BFloat16: 7, Float32: 23, Float64: 52}[t]
}

// halfMagnitudes holds the value of each positive 16-bit float up to infinity,
// for which it has the next power of two, as rounding treats it.
var halfMagnitudes = [numTypes][]float64{Float16: magnitudes(5, 10), BFloat16: magnitudes(8, 7)}

func magnitudes(exponentBits, fractionBits int) []float64 {
	bias := 1<<(exponentBits-1) - 1
	all := make([]float64, (1<<exponentBits-1)<<fractionBits+1)
	for bits := range all {
		exponent, digits := bits>>fractionBits, bits%(1<<fractionBits)
		if exponent > 0 {
			digits += 1 << fractionBits
		}
		all[bits] = math.Ldexp(float64(digits), max(exponent, 1)-bias-fractionBits)
	}
	return all
}

func floatValue(t Type, bits uint64) float64 {
	switch t {
	case Float64:
		return math.Float64frombits(bits)
	case Float32:
		return float64(math.Float32frombits(uint32(bits)))
	}
	table, abs, sign := halfMagnitudes[t], int(bits&0x7fff), 1-2*int(bits>>15)
	switch {
	case abs >= len(table):
		return math.NaN()
	case abs == len(table)-1:
		return math.Inf(sign)
	}
	return math.Copysign(table[abs], float64(sign))
}

func floatBits(t Type, v float64) uint64 {
	switch {
	case t == Float64:
		return math.Float64bits(v)
	case t == Float32:
		return uint64(math.Float32bits(float32(v)))
	case math.IsNaN(v):
		return 0x7fff
	}
	table, abs := halfMagnitudes[t], math.Abs(v)
	i := min(sort.SearchFloat64s(table, abs), len(table)-1)
	if i > 0 {
		if middle := (table[i-1] + table[i]) / 2; abs < middle || abs == middle && i%2 == 1 {
			i--
		}
	}
	return uint64(i) | math.Float64bits(v)>>63<<15
}

func referenceFloat(t Type, op Op, inputs []uint64, divisor int) uint64 {
	round := func(v float64) float64 { return float64(float32(v)) }
	if t == Float64 {
		round = func(v float64) float64 { return v }
	}
	acc := floatValue(t, inputs[0])
	for _, bits := range inputs[1:] {
		switch v := floatValue(t, bits); {
		case math.IsNaN(v) || math.IsNaN(acc):
			acc = math.NaN()
		case op == Sum:
			acc = round(acc + v)
		case op == Prod:
			acc = round(acc * v)
		case op == Min:
			acc = math.Min(acc, v)
		default:
			acc = math.Max(acc, v)
		}
	}
	if divisor == 1 || !math.IsNaN(acc-acc) {
		return floatBits(t, round(acc/round(float64(divisor))))
	}
	scale := 0
	if t == Float64 {
		scale = 64
	}
	acc = math.Copysign(0, -1)
	for _, bits := range inputs {
		acc += math.Ldexp(floatValue(t, bits), -scale)
	}
	mean := math.Ldexp(acc/float64(divisor), scale)
	if math.IsInf(mean, 0) && !math.IsInf(acc, 0) {
		mean = math.Copysign(math.MaxFloat64, mean)
	}
	return floatBits(t, round(mean))
}

func referenceInteger(t Type, op Op, inputs []uint64, divisor int) uint64 {
	width := 8 * t.Size()
	modulus := new(big.Int).Lsh(big.NewInt(1), uint(width))
	wrap := func(v *big.Int) *big.Int {
		if v.Mod(v, modulus); (t == Int8 || t == Int16 || t == Int32 || t == Int64) && v.BitLen() == width {
			v.Sub(v, modulus)
		}
		return v
	}
	acc := wrap(new(big.Int).SetUint64(inputs[0]))
	for _, bits := range inputs[1:] {
		switch v := wrap(new(big.Int).SetUint64(bits)); {
		case divisor != 1:
			acc.Add(acc, v)
		case op == Sum:
			wrap(acc.Add(acc, v))
		case op == And:
			acc.And(acc, v)
		case op == Or:
			acc.Or(acc, v)
		case op == Xor:
			acc.Xor(acc, v)
		case op == Prod:
			wrap(acc.Mul(acc, v))
		case op == Min && v.Cmp(acc) < 0, op == Max && v.Cmp(acc) > 0:
			acc = v
		}
	}
	return acc.Quo(acc, big.NewInt(int64(divisor))).Mod(acc, modulus).Uint64()
}

func reference(t Type, op Op, srcs [][]byte, divisor int) []byte {
	reduce := referenceInteger
	if isFloat(t) {
		reduce = referenceFloat
	}
	dst, inputs := make([]byte, len(srcs[0])), make([]uint64, len(srcs))
	for i := range len(dst) / t.Size() {
		for s, src := range srcs {
			inputs[s] = element(t, src, i)
		}
		setElement(t, dst, i, reduce(t, op, inputs, divisor))
	}
	return dst
}

// edgeValues returns the values of t at which kernels go wrong.
func edgeValues(t Type) []uint64 {
	sign := uint64(1) << (8*t.Size() - 1)
	if !isFloat(t) {
		half := uint64(1) << (4 * t.Size())
		return []uint64{0, 1, 2, 3, 7, half - 1, half, half + 1, sign - 1, sign, sign + 1, 2*sign - 2, 2*sign - 1}
	}
	unit := uint64(1) << fractionBits(t) // of the exponent
	inf, one := sign-unit, sign/2-unit
	halfPlace := floatBits(t, math.Ldexp(1, -fractionBits(t)-1)) // makes a tie when added to one
	all := []uint64{
		0, 1, 3, unit - 1, unit, // zero, subnormals, the least normal
		halfPlace, halfPlace + 1, one - unit, one - 1, one, one + 1, one + unit/2, one + unit,
		inf - unit, inf - 1, inf, // about to overflow
		inf + 1, inf + unit/2, sign - 1, // NaNs: signalling, quiet, every bit set
	}
	for _, bits := range all {
		all = append(all, bits|sign)
	}
	return all
}

// randomElements mixes edge values, arbitrary bits, and ordinary values, which
// are the majority so that a result of many inputs is not always a NaN or zero.
func randomElements(rng *rand.Rand, t Type, n, sources int) []byte {
	b, edges := make([]byte, n*t.Size()), edgeValues(t)
	for i := range n {
		bits := rng.Uint64()
		switch kind := rng.IntN(2 + 2*sources); {
		case kind == 0:
			bits = edges[rng.IntN(len(edges))]
		case kind == 1:
		case isFloat(t):
			bits = floatBits(t, 2*rng.NormFloat64())
		default:
			bits |= 1
		}
		setElement(t, b, i, bits)
	}
	return b
}
