package workdir

import (
	"context"
	"errors"
	"fmt"
	"path"
	"strings"

	"cubby/internal/proto/processpb"
	"cubby/internal/proto/rest"
	"cubby/internal/util/agentstream"
)

// listMatches prints the files that each argument names, each followed by NUL,
// and one more NUL after each argument. A folder stands for all that is in it.
// With no IFS, an unquoted variable is a glob and nothing else.
const listMatches = `shopt -s globstar nullglob; IFS=
for pattern; do
	if [[ -d $pattern ]]; then shopt -s dotglob; found=("$pattern"/**); shopt -u dotglob
	elif [[ -e $pattern ]]; then found=("$pattern")
	else found=($pattern); fi
	for file in "${found[@]}"; do if [[ -f $file ]]; then printf '%s\0' "$file"; fi; done
	printf '\0'
done`

// NoMatch is the omission reason for a pattern that matched no file, with no error.
const NoMatch = "no file matches"

const maxListingBytes = MaxFiles * maxPathBytes

// Find returns the clean path of each file that the paths, folders and globs match, without duplicates. missed holds
// the patterns that matched no file, or that have matches which are not returned.
func (d Dir) Find(ctx context.Context, patterns []string) (names []string, missed []rest.ExecuteOmission) {
	if len(patterns) == 0 {
		return nil, nil
	}
	listing, err := d.list(ctx, patterns)
	cutShort := "the list of files is too long, or was cut short"
	if err != nil {
		cutShort = "cannot list the files: " + err.Error()
	}
	return readListing(listing, patterns, cutShort)
}

func (d Dir) list(ctx context.Context, patterns []string) (string, error) {
	args := append([]string{"-c", listMatches, "bash"}, patterns...)
	config := &processpb.ProcessConfig{Cmd: "/bin/bash", Args: args, Cwd: &d.Path}
	var listing listingBuffer
	_, err := agentstream.Run(ctx, d.Agent.Processes, config, "", agentstream.Output{Stdout: &listing})
	if errors.Is(err, errListingFull) || errors.Is(err, agentstream.ErrNoEnd) {
		err = nil // readListing reports the patterns that an incomplete listing lacks.
	}
	return listing.String(), err
}

var errListingFull = errors.New("the listing is full")

// listingBuffer stops the read once it holds maxListingBytes.
type listingBuffer struct{ strings.Builder }

func (b *listingBuffer) Write(data []byte) (int, error) {
	b.Builder.Write(data)
	if b.Len() >= maxListingBytes {
		return len(data), errListingFull
	}
	return len(data), nil
}

func readListing(listing string, patterns []string, cutShort string) (names []string, missed []rest.ExecuteOmission) {
	seen := map[string]bool{}
	for _, pattern := range patterns {
		var matches []string
		name, after, whole := strings.Cut(listing, "\x00")
		for ; whole && name != ""; name, after, whole = strings.Cut(after, "\x00") {
			matches = append(matches, path.Clean(name))
		}
		listing = after
		var reason string
		for _, match := range matches {
			switch {
			case seen[match]:
			case CheckPath(match) != nil:
				reason = "it matches a file whose name cannot be returned"
			case len(names) == MaxFiles:
				reason = fmt.Sprintf("it matches files beyond the limit of %d; make an archive", MaxFiles)
			default:
				names, seen[match] = append(names, match), true
			}
		}
		if reason == "" && !whole {
			reason = cutShort
		} else if len(matches) == 0 {
			reason = NoMatch
		}
		if reason != "" {
			missed = append(missed, rest.ExecuteOmission{Path: pattern, Reason: reason})
		}
	}
	return names, missed
}
