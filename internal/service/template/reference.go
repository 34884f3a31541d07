package template

import (
	"cmp"
	"slices"
	"strings"

	"cubby/internal/util/apierr"
)

// DefaultTag is the tag of a reference that names none.
const DefaultTag = "default"

const (
	longestName = 128
	// maxTags bounds the tags of one request.
	maxTags = 100

	nameLetters = "abcdefghijklmnopqrstuvwxyz0123456789_-"
	tagLetters  = nameLetters + "."
)

// reference is "[project/]name[:tag]", where the name may be an id.
type reference struct{ name, tag string }

func isMadeOf(text, letters string) bool {
	return text != "" && len(text) <= longestName && strings.Trim(text, letters) == ""
}

func parseReference(project, text string) (reference, error) {
	name, tag, tagged := strings.Cut(strings.ToLower(text), ":")
	name = strings.TrimPrefix(name, project+"/")
	if name == "e2bdev/"+Base {
		name = Base
	}
	if !isMadeOf(name, nameLetters) || tagged && !isMadeOf(tag, tagLetters) {
		return reference{}, apierr.New(apierr.Invalid,
			"%.200q cannot name a template here: use name or name:tag, of up to %d letters, digits, - and _ each",
			text, longestName)
	}
	return reference{name, tag}, nil
}

// parseOwnedReference also returns the project that text starts with, or else the given one.
func parseOwnedReference(project, text string) (owner string, ref reference, err error) {
	owner, _, named := strings.Cut(strings.ToLower(text), "/")
	if !named {
		owner = project
	}
	ref, err = parseReference(owner, text)
	return owner, ref, err
}

func (r reference) tagOrDefault() string { return cmp.Or(r.tag, DefaultTag) }

// parseTags returns the tags in lower case, sorted and without duplicates.
func parseTags(texts []string) ([]string, error) {
	if len(texts) == 0 || len(texts) > maxTags {
		return nil, apierr.New(apierr.Invalid, "give from 1 to %d tags", maxTags)
	}
	tags := make([]string, len(texts))
	for i, text := range texts {
		tags[i] = strings.ToLower(text)
		if !isMadeOf(tags[i], tagLetters) {
			return nil, apierr.New(apierr.Invalid, "%.200q cannot be a tag: use up to %d letters, digits and - _ .",
				text, longestName)
		}
	}
	slices.Sort(tags)
	return slices.Compact(tags), nil
}

// NotFound is the error for a missing template or snapshot, and for a snapshot that the caller may not see.
func NotFound(text string) error {
	return apierr.New(apierr.NotFound,
		"template or snapshot %.200q was not found; `cubby template list` and `cubby snapshot list` show those that exist", text)
}
