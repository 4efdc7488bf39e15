package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/clusterenv/sdk/nccltune/internal/vocabulary"
)

// formatVersion is the newest format. A file with no version is of format 1.
const formatVersion = 1

// maxMistakes bounds the error for a file that is not a profile file at all.
const maxMistakes = 50

// A checker holds a document against the format, and collects its mistakes.
type checker struct{ errs []error }

// A rule checks one node and returns its value for viper.
type rule func(*node) any

func check(root *node) (map[string]any, error) {
	if root == nil {
		return nil, nil
	}
	var c checker
	// The keys of a newer format would only add noise to this error.
	for _, n := range root.items {
		if strings.EqualFold(n.key, "version") {
			c.version(n)
		}
	}
	if c.errs != nil {
		return nil, errors.Join(c.errs...)
	}
	match := c.table(map[string]rule{
		"provider": c.criterion(vocabulary.CheckProvider),
		"machine":  c.criterion(nil),
		"gpu":      c.criterion(nil),
	})
	profile := c.table(map[string]rule{"name": c.text, "reason": c.text, "match": match, "settings": c.settings})
	values, _ := c.table(map[string]rule{
		"version":  c.text,
		"opt_in":   func(n *node) any { return c.words(n, vocabulary.CheckOptIn) },
		"settings": c.settings,
		"profiles": c.list(profile),
	})(root).(map[string]any)
	return values, errors.Join(c.errs...)
}

func (c *checker) fail(n *node, err error) {
	switch {
	case err == nil || c.full():
	case len(c.errs) == maxMistakes:
		c.errs = append(c.errs, fmt.Errorf("line %d: there are more mistakes from here on", n.line))
	default:
		c.errs = append(c.errs, fmt.Errorf("line %d: %w", n.line, err))
	}
}

func (c *checker) full() bool { return len(c.errs) > maxMistakes }

// is reports whether n is of the kind wanted. A key with nothing after it is as
// good as absent.
func (c *checker) is(n *node, want kind) bool {
	if n.kind != want && n.kind != null {
		c.fail(n, fmt.Errorf("%s has %s; want %s", cmp.Or(n.key, "this place"), n.kind, want))
	}
	return n.kind == want
}

func (c *checker) version(n *node) {
	if !c.is(n, scalar) {
		return
	}
	if v, err := strconv.ParseFloat(strings.TrimSpace(n.text), 64); err != nil || v != formatVersion {
		c.fail(n, fmt.Errorf("version is %q, but this release reads format %d; correct it, or upgrade clusterenv", n.text, formatVersion))
	}
}

func (c *checker) text(n *node) any {
	c.is(n, scalar)
	return n.text
}

func (c *checker) table(rules map[string]rule) rule {
	known := slices.Sorted(maps.Keys(rules))
	return func(n *node) any {
		values := map[string]any{}
		if !c.is(n, table) {
			return values
		}
		for _, item := range n.items {
			key := strings.ReplaceAll(strings.ToLower(strings.TrimSpace(item.key)), "-", "_")
			switch _, repeated := values[key]; {
			case c.full():
			case repeated:
				c.fail(item, fmt.Errorf("%s is given twice; keep one", item.key))
			case rules[key] != nil:
				values[key] = rules[key](item)
			case strings.HasPrefix(key, "nccl_"):
				c.fail(item, fmt.Errorf(`unknown key %q; it goes under "settings"`, item.key))
			case rules["match"] != nil && slices.Contains([]string{"provider", "machine", "gpu"}, key):
				c.fail(item, fmt.Errorf(`unknown key %q; it goes under "match"`, item.key))
			default:
				c.fail(item, vocabulary.Unknown("key", item.key, known...))
			}
		}
		return values
	}
}

func (c *checker) list(each rule) rule {
	return func(n *node) any {
		var values []any
		if c.is(n, list) {
			for _, item := range n.items {
				values = append(values, each(item))
			}
		}
		return values
	}
}

// criterion refuses an empty list, which could mean every machine or none.
func (c *checker) criterion(check func(string) error) rule {
	return func(n *node) any {
		words := c.words(n, check)
		if words == nil {
			c.fail(n, fmt.Errorf("%s is empty; remove it to match every machine", n.key))
		}
		return words
	}
}

// words takes one word or a list of them.
func (c *checker) words(n *node, check func(string) error) []string {
	items := n.items
	if n.kind != list {
		items = []*node{n}
	}
	var words []string
	for _, item := range items {
		if !c.is(item, scalar) {
			continue
		}
		for word := range strings.SplitSeq(item.text, ",") {
			if word = strings.TrimSpace(word); word == "" {
				continue
			} else if check != nil && !c.full() {
				c.fail(item, check(word))
			}
			words = append(words, word)
		}
	}
	return words
}

func (c *checker) settings(n *node) any {
	values := settings{}
	if !c.is(n, table) {
		return values
	}
	for _, item := range n.items {
		name := variableName(item.key)
		switch _, repeated := values[name]; {
		case repeated:
			c.fail(item, fmt.Errorf("%s is given twice; keep one", name))
		case item.kind != scalar:
			c.fail(item, fmt.Errorf(`%s has %s; want %s, such as "a,b" or ""`, name, item.kind, scalar))
		default:
			c.fail(item, vocabulary.CheckSetting(name, item.text))
		}
		values[name] = item.text
	}
	return values
}

// variableName puts in capitals a name that is read in no other case. Others,
// such as OMPI_MCA_btl and http_proxy, stay as they are.
func variableName(typed string) string {
	typed = strings.TrimSpace(typed)
	upper := strings.ToUpper(typed)
	if vocabulary.Known(upper) || strings.HasPrefix(upper, "FI_") || upper == "LD_LIBRARY_PATH" || upper == "PATH" {
		return upper
	}
	return typed
}
