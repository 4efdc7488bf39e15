package config

import (
	"bytes"
	"fmt"
	"regexp"
)

// A node is a value in any of the formats, with its text as it was typed.
type node struct {
	kind  kind
	line  int
	key   string  // within a table
	text  string  // of a scalar
	items []*node // of a list or a table, in the file's order
}

type kind string

const (
	null   kind = "nothing"
	scalar kind = "a single value"
	tagged kind = "a YAML tag (put text that begins with ! in quotes)"
	list   kind = "a list"
	table  kind = "keys with values"
)

func lineAt(text []byte, offset int) int { return (&lineCounter{text: text}).lineAt(offset) }

// A lineCounter gives the lines of offsets that do not go back, in linear time.
type lineCounter struct {
	text           []byte
	offset, passed int
}

func (c *lineCounter) lineAt(offset int) int {
	if offset > c.offset {
		c.passed += bytes.Count(c.text[c.offset:offset], []byte("\n"))
		c.offset = offset
	}
	return 1 + c.passed
}

// strays are what pasting brings into a file, and parsers do not name.
var strays = []struct {
	pattern *regexp.Regexp
	remedy  string
}{
	{regexp.MustCompile("(?m)^```"), "a Markdown fence; remove it"},
	{regexp.MustCompile(`\x{a0}`), "a no-break space; type a plain one"},
	{regexp.MustCompile(`\r[^\n]`), "a carriage return with no line feed; save the file with LF or CRLF"},
	{regexp.MustCompile(`(?m)^ *\t+[\w-]+ *[: ][^=]`), "a tab for indentation; YAML wants spaces"},
}

// explain adds the likely cause to a syntax error.
func explain(err error, text []byte) error {
	for _, stray := range strays {
		if at := stray.pattern.FindIndex(text); at != nil {
			return fmt.Errorf("%w; line %d has %s", err, lineAt(text, at[0]), stray.remedy)
		}
	}
	return err
}
