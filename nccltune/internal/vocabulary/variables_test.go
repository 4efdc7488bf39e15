package vocabulary

import (
	"strconv"
	"strings"
	"testing"
)

func TestNamesSuggestThemselves(t *testing.T) {
	for _, name := range names() {
		if got, ok := Suggest(strings.ToLower(name)); !ValidName(name) || !strings.HasPrefix(name, "NCCL_") || !ok || got != name {
			t.Errorf("%q suggests %q, %v", name, got, ok)
		}
	}
}

func FuzzParseInt(f *testing.F) {
	for _, text := range []string{"8M", " -0x1fG", "09", "", "+", "0x", "9223372036854775808"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		n, ignored, ok := ParseInt(text)
		if !strings.HasSuffix(text, ignored) {
			t.Errorf("%q leaves %q", text, ignored)
		}
		if want, err := strconv.ParseInt(text, 10, 64); err == nil && strconv.FormatInt(want, 10) == text && (n != want || ignored != "" || !ok) {
			t.Errorf("%q gives %d, %q, %v", text, n, ignored, ok)
		}
	})
}
