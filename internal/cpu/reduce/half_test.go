package reduce

import (
	"math"
	"slices"
	"testing"
)

func TestWidenEveryValue(t *testing.T) {
	src := make([]uint16, 3<<16)
	for i := range src {
		src[i] = uint16(i + i>>16)
	}
	for _, typ := range []Type{Float16, BFloat16} {
		for name, convert := range map[string]func(Type, []float32, []uint16){"Widen": Widen, "portable": widen} {
			dst := make([]float32, len(src))
			convert(typ, dst, src)
			for i, h := range src {
				got, want := float64(dst[i]), floatValue(typ, uint64(h))
				if math.Float64bits(got) != math.Float64bits(want) && (!math.IsNaN(got) || !math.IsNaN(want)) {
					t.Fatalf("%s of %v %#04x is %g, want %g", name, typ, h, got, want)
				}
			}
		}
	}
}

// Rounding is monotonic, so it is right everywhere if it is right at each
// value and each tie, and next to them.
func TestNarrowAtEveryBoundary(t *testing.T) {
	for _, typ := range []Type{Float16, BFloat16} {
		var src []float32
		table := halfMagnitudes[typ]
		for i, v := range table[1:] {
			for _, point := range []float64{v, (table[i] + v) / 2} {
				bits := math.Float32bits(float32(point))
				for _, near := range []uint32{bits - 1, bits, bits + 1} {
					src = append(src, math.Float32frombits(near), math.Float32frombits(near|1<<31))
				}
			}
		}
		for _, bits := range edgeValues(Float32) {
			src = slices.Insert(src, 0, math.Float32frombits(uint32(bits)))
		}
		fast, portable := make([]uint16, len(src)), make([]uint16, len(src))
		Narrow(typ, fast, src)
		narrow(typ, portable, src)
		for i, f := range src {
			want := uint16(floatBits(typ, float64(f)))
			if math.IsNaN(float64(f)) && math.IsNaN(floatValue(typ, uint64(portable[i]))) {
				want = portable[i]
			}
			if fast[i] != want || portable[i] != want {
				t.Fatalf("%#08x as %v: Narrow gives %#04x and portable %#04x, want %#04x",
					math.Float32bits(f), typ, fast[i], portable[i], want)
			}
		}
	}
}

func TestConversionsStayInBounds(t *testing.T) {
	for typ, one := range map[Type]uint16{Float16: 0x3c00, BFloat16: 0x3f80} {
		for start := range 17 {
			for end := start; end < 100; end++ {
				halves, wide := make([]uint16, 128), make([]float32, 128)
				Narrow(typ, halves[start:end], slices.Repeat([]float32{1}, 128)[start/2:])
				Widen(typ, wide[start:end], slices.Repeat([]uint16{one}, 128)[start/2:])
				for i := range halves {
					inside := start <= i && i < end
					if inside && (halves[i] != one || wide[i] != 1) || !inside && (halves[i] != 0 || wide[i] != 0) {
						t.Fatalf("%v [%d:%d]: element %d is %#x and %g", typ, start, end, i, halves[i], wide[i])
					}
				}
			}
		}
	}
}
