package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// maxExpanded bounds a document once its aliases are replaced. Each value counts
// its text and nodeSize.
const (
	maxExpanded = 16 << 20
	nodeSize    = 8
)

// parseYAML stops at the library's syntax tree. A full decoding would change the
// values, and compares each key of a table with every other.
func parseYAML(text []byte) (*node, error) {
	var root *node
	c := yamlConverter{anchors: map[*yaml.Node]*anchor{}}
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var doc yaml.Node
		if err := decoder.Decode(&doc); errors.Is(err, io.EOF) {
			return root, nil
		} else if err != nil {
			return nil, err
		}
		switch n := c.convert(doc.Content[0]); {
		case c.err != nil:
			return nil, c.err
		case n.kind == null:
		case root != nil:
			return nil, fmt.Errorf("line %d: a second document; put all profiles in one list", n.line)
		default:
			root = n
		}
	}
}

// A yamlConverter converts nothing more after an error.
type yamlConverter struct {
	anchors map[*yaml.Node]*anchor // those that are complete
	size    int
	err     error
}

type anchor struct {
	node node
	size int
}

func (c *yamlConverter) convert(y *yaml.Node) *node {
	n, before := &node{kind: scalar, line: y.Line, text: y.Value}, c.size
	c.size += nodeSize + len(y.Value)
	switch {
	case c.err != nil:
	case y.Kind == yaml.AliasNode:
		c.expand(n, y)
	case y.Kind == yaml.SequenceNode:
		n.kind = list
		for _, item := range y.Content {
			n.items = append(n.items, c.convert(item))
		}
	case y.Kind == yaml.MappingNode:
		n.kind, n.items = table, c.table(y)
	case y.Tag == "!!null":
		n.kind = null
	case strings.HasPrefix(y.Tag, "!") && !strings.HasPrefix(y.Tag, "!!"):
		n.kind = tagged
	}
	if y.Anchor != "" {
		c.anchors[y] = &anchor{*n, c.size - before}
	}
	return n
}

// expand makes n what alias stands for. The two share their items.
func (c *yamlConverter) expand(n *node, alias *yaml.Node) {
	a := c.anchors[alias.Alias]
	if a == nil {
		c.err = fmt.Errorf("line %d: the anchor %s contains itself", alias.Line, alias.Value)
		return
	}
	*n = a.node
	if c.size += a.size; c.size > maxExpanded {
		c.err = fmt.Errorf("line %d: the aliases stand for over %d MiB; use fewer", alias.Line, maxExpanded>>20)
	}
}

// table returns the items of a mapping. Those merged by "<<" yield to its own.
func (c *yamlConverter) table(y *yaml.Node) []*node {
	var items, merged []*node
	has := map[string]bool{}
	for pair := range slices.Chunk(y.Content, 2) {
		switch key, item := c.convert(pair[0]), c.convert(pair[1]); {
		case pair[0].Tag != "!!merge":
			item.key, item.line = key.text, pair[0].Line
			items, has[item.key] = append(items, item), true
		case item.kind == list:
			merged = append(merged, item.items...)
		default:
			merged = append(merged, item)
		}
	}
	for _, other := range merged {
		if other.kind != table && c.err == nil {
			c.err = fmt.Errorf("line %d: << takes %s, not %s", other.line, table, other.kind)
		}
		for _, item := range other.items {
			if !has[item.key] {
				items, has[item.key] = append(items, item), true
			}
		}
	}
	return items
}
