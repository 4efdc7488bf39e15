package config

import (
	"errors"
	"fmt"

	"github.com/pelletier/go-toml/v2/unstable"
)

// parseTOML stops at the library's syntax tree. A full decoding would change the
// values, and searches all earlier keys for each new one.
func parseTOML(text []byte) (*node, error) {
	p := tomlParser{lines: lineCounter{text: text}, keys: map[tomlKey]*node{}, defined: map[*node]bool{}}
	p.Reset(text)
	root := &node{kind: table, line: 1}
	for current := root; p.err == nil && p.NextExpression(); {
		switch e := p.Expression(); e.Kind {
		case unstable.KeyValue:
			p.set(p.define(p.descend(current, e)), e.Value())
		case unstable.Table:
			current = p.define(p.descend(root, e))
		case unstable.ArrayTable:
			array := p.descend(root, e)
			if array.kind != list {
				p.define(array)
			}
			current = &node{kind: table, line: p.line}
			array.kind, array.items = list, append(array.items, current)
		}
	}
	if syntax, ok := errors.AsType[*unstable.ParserError](p.Error()); ok {
		line := p.Shape(p.Range(syntax.Highlight)).Start.Line
		return nil, fmt.Errorf("line %d: %w (put a value in quotes unless it is a plain number)", line, syntax)
	}
	return root, errors.Join(p.Error(), p.err)
}

type tomlParser struct {
	unstable.Parser
	lines   lineCounter
	line    int // of the last key
	keys    map[tomlKey]*node
	defined map[*node]bool // by a value, or by a header of its own
	err     error
}

type tomlKey struct {
	table *node
	name  string
}

func (p *tomlParser) refuseRepeated(n *node) {
	if p.err == nil {
		p.err = fmt.Errorf("line %d: %s is given twice; keep one", p.line, n.key)
	}
}

func (p *tomlParser) define(n *node) *node {
	if p.defined[n] {
		p.refuseRepeated(n)
	}
	p.defined[n] = true
	return n
}

// descend returns the node under n that the dotted key of e names, and makes
// what is missing. The way through an array of tables is by its last.
func (p *tomlParser) descend(n *node, e *unstable.Node) *node {
	for parts := e.Key(); parts.Next(); {
		p.line = p.lines.lineAt(int(parts.Node().Raw.Offset))
		if n.kind == list && len(n.items) > 0 {
			n = n.items[len(n.items)-1]
		}
		if n.kind != table {
			p.refuseRepeated(n)
		}
		key := tomlKey{n, string(parts.Node().Data)}
		if p.keys[key] == nil {
			p.keys[key] = &node{kind: table, key: key.name, line: p.line}
			n.items = append(n.items, p.keys[key])
		}
		n = p.keys[key]
	}
	return n
}

func (p *tomlParser) set(n *node, value *unstable.Node) {
	if len(n.items) > 0 {
		p.refuseRepeated(n)
	}
	switch value.Kind {
	case unstable.Array:
		n.kind = list
		for items := value.Children(); items.Next(); {
			item := &node{kind: table, line: n.line}
			p.set(item, items.Node())
			n.items = append(n.items, item)
		}
	case unstable.InlineTable:
		for items := value.Children(); items.Next(); {
			p.set(p.define(p.descend(n, items.Node())), items.Node().Value())
		}
	default:
		n.kind, n.text = scalar, string(value.Data)
	}
}
