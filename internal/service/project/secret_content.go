package project

import (
	"slices"
	"strings"
	"unicode"

	"cubby/internal/util/apierr"
	"cubby/internal/util/hostname"
)

// HostsKey is the metadata key that stands for a secret's hosts, since the SDKs send no such field.
const HostsKey = "cubby.hosts"

const (
	maxValueBytes         = 16 << 10
	maxHosts              = 32
	maxMetadataEntries    = 32
	maxMetadataKeyBytes   = 128
	maxMetadataValueBytes = 1024
	maxMetadataBytes      = 8192
)

// SecretContent is what a caller gives a secret. An update keeps the parts that are nil.
type SecretContent struct {
	Value    string
	Hosts    []string
	Metadata map[string]string
}

// normalized checks the content, and moves a binding from Metadata to Hosts.
func (c SecretContent) normalized() (SecretContent, error) {
	if err := checkValue(c.Value); err != nil {
		return c, err
	}
	hosts, err := parseHosts(c.Hosts)
	if err != nil || c.Metadata == nil {
		return SecretContent{Value: c.Value, Hosts: hosts}, err
	}
	metadata := map[string]string{}
	for key, value := range c.Metadata {
		folded := strings.ToLower(strings.TrimSpace(key))
		switch {
		case folded == HostsKey:
			listed, err := parseHosts(append([]string{}, strings.FieldsFunc(value, separatesHosts)...))
			if err != nil {
				return c, err
			}
			if hosts != nil && !slices.Equal(hosts, listed) {
				return c, apierr.New(apierr.Invalid, "hosts and the metadata's %s disagree: give one of them", HostsKey)
			}
			hosts = listed
		case strings.HasPrefix(folded, "cubby."):
			// A typo here would leave the secret unbound.
			return c, apierr.New(apierr.Invalid,
				"the metadata key %.128q is not known: of those that start with cubby. there is only %s", key, HostsKey)
		default:
			metadata[key] = value
		}
	}
	return SecretContent{Value: c.Value, Hosts: hosts, Metadata: metadata}, checkMetadata(metadata)
}

func separatesHosts(r rune) bool { return r == ',' || unicode.IsSpace(r) }

func checkValue(value string) error {
	switch {
	case strings.TrimSpace(value) == "":
		return apierr.New(apierr.Invalid, "the secret's value is empty")
	case len(value) > maxValueBytes:
		return apierr.New(apierr.TooLarge, "the secret's value is over the limit of %d bytes", maxValueBytes)
	case strings.ContainsFunc(value, unicode.IsControl):
		return apierr.New(apierr.Invalid, "the secret's value has a line break or another control character, "+
			"which a header cannot carry; if it was read from a file, strip its end")
	}
	return nil
}

// parseHosts returns sorted patterns, and keeps nil apart from empty.
func parseHosts(texts []string) ([]string, error) {
	if len(texts) > maxHosts {
		return nil, apierr.New(apierr.Invalid, "a secret may be bound to %d hosts at most", maxHosts)
	}
	hosts := slices.Clone(texts)
	for i, text := range texts {
		pattern, err := hostname.Parse(text)
		if err != nil {
			return nil, apierr.New(apierr.Invalid, "the secret's hosts: %w", err)
		}
		hosts[i] = string(pattern)
	}
	slices.Sort(hosts)
	return slices.Compact(hosts), nil
}

func checkMetadata(metadata map[string]string) error {
	total := 0
	for key, value := range metadata {
		if key == "" || len(key) > maxMetadataKeyBytes || len(value) > maxMetadataValueBytes {
			return apierr.New(apierr.Invalid, "metadata %.50q: a key has 1 to %d bytes, and a value %d at most",
				key, maxMetadataKeyBytes, maxMetadataValueBytes)
		}
		total += len(key) + len(value)
	}
	if len(metadata) > maxMetadataEntries || total > maxMetadataBytes {
		return apierr.New(apierr.Invalid, "a secret's metadata may have %d entries and %d bytes at most",
			maxMetadataEntries, maxMetadataBytes)
	}
	return nil
}
