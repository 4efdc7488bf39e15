package config

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
)

func parseJSON(text []byte) (*node, error) {
	if len(bytes.TrimSpace(text)) == 0 {
		return nil, nil
	}
	if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(text, new(json.RawMessage))); ok {
		return nil, fmt.Errorf("line %d: %w (JSON allows no comment and no trailing comma)", lineAt(text, int(syntax.Offset)), syntax)
	}
	p := jsonParser{Decoder: json.NewDecoder(bytes.NewReader(text)), lines: lineCounter{text: text}}
	p.UseNumber()
	return p.value(), nil
}

// A jsonParser reads text that is known to be valid.
type jsonParser struct {
	*json.Decoder
	lines lineCounter
}

func (p *jsonParser) value() *node {
	token, _ := p.Token()
	n := &node{line: p.lines.lineAt(int(p.InputOffset()))}
	switch token {
	case nil:
		n.kind = null
	case json.Delim('['):
		for n.kind = list; p.More(); {
			n.items = append(n.items, p.value())
		}
		_, _ = p.Token()
	case json.Delim('{'):
		for n.kind = table; p.More(); {
			key, item := p.value(), p.value()
			item.key, item.line = key.text, key.line
			n.items = append(n.items, item)
		}
		_, _ = p.Token()
	default:
		n.kind, n.text = scalar, fmt.Sprint(token)
	}
	return n
}
