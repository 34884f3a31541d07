package policy

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// These functions read YAML node by node, so that every error has a line number.

// field reads the value of one setting.
type field func(*yaml.Node) error

type fields map[string]field

const maxListEntries = 1000

func errorAt(at *yaml.Node, format string, args ...any) error {
	return fmt.Errorf("line %d: %w", at.Line, fmt.Errorf(format, args...))
}

var separators = strings.NewReplacer("-", "", "_", "")

// fold makes pool-size, pool_size and poolSize alike.
func fold(word string) string { return strings.ToLower(separators.Replace(word)) }

func resolve(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

// eachPair visits a mapping, which may be empty, and refuses two keys with the same normal form.
func eachPair(node *yaml.Node, normal func(string) string, visit func(name string, key, value *yaml.Node) error) error {
	if node.Kind != yaml.MappingNode && node.Tag != "!!null" {
		return errorAt(node, "expected settings, as name: value")
	}
	seen := map[string]int{}
	for pair := range slices.Chunk(node.Content, 2) {
		key, name := pair[0], normal(pair[0].Value)
		if key.Kind != yaml.ScalarNode || key.Tag == "!!merge" {
			return errorAt(key, "expected a plain name; << and aliases cannot stand for one")
		}
		if seen[name] != 0 {
			return errorAt(key, "%.100s is already set on line %d", key.Value, seen[name])
		}
		seen[name] = key.Line
		if err := visit(name, key, resolve(pair[1])); err != nil {
			return err
		}
	}
	return nil
}

func readFields(node *yaml.Node, known fields) error {
	return eachPair(node, fold, func(folded string, key, value *yaml.Node) error {
		for name, read := range known {
			if fold(name) != folded {
				continue
			}
			if value.Tag == "!!null" {
				return errorAt(key, "%s has no value", name)
			}
			return read(value)
		}
		return errorAt(key, "there is no setting %.100q here; there are %s",
			key.Value, strings.Join(slices.Sorted(maps.Keys(known)), ", "))
	})
}

func withText(node *yaml.Node, take func(string) error) error {
	text := strings.TrimSpace(node.Value)
	if node.Kind != yaml.ScalarNode || node.Tag == "!!null" || text == "" {
		return errorAt(node, "expected one value")
	}
	if err := take(text); err != nil {
		return errorAt(node, "%w", err)
	}
	return nil
}

func scalar[T any](into *T, parse func(string) (T, error)) field {
	return func(node *yaml.Node) error {
		return withText(node, func(text string) (err error) {
			*into, err = parse(text)
			return err
		})
	}
}

// list takes a single value as a list of one.
func list[List ~[]string](into *List, parse func(string) (string, error)) field {
	return func(node *yaml.Node) error {
		items := []*yaml.Node{node}
		if node.Kind == yaml.SequenceNode {
			items = node.Content
		}
		if len(items) > maxListEntries {
			return errorAt(node, "a list may have %d entries at most", maxListEntries)
		}
		*into = make(List, len(items))
		for i, item := range items {
			if err := scalar(&(*into)[i], parse)(resolve(item)); err != nil {
				return err
			}
		}
		return nil
	}
}
