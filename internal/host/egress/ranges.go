package egress

import (
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"
)

// A range could cut a credential into pieces that match nothing. So the host is
// asked for a margin on each side, which is cut off once it has been searched.

// openEnd is beyond any offset that the patterns take.
const openEnd = 1e18

var (
	// Azure's clients use the second.
	rangeHeaders = []string{"Range", "X-Ms-Range"}
	oneRange     = regexp.MustCompile(`^bytes=(?:(\d{1,18})-(\d{0,18})|-(\d{1,18}))$`)
	contentRange = regexp.MustCompile(`^bytes (\d{1,18})-(\d{1,18})/(\d{1,18}|\*)$`)
)

// byteRange is from first to last, or else the suffix's count of bytes at the end.
type byteRange struct {
	first, last, suffix int64
	isSuffix            bool
}

func offsetOr(digits string, otherwise int64) int64 {
	if offset, err := strconv.ParseInt(digits, 10, 64); err == nil {
		return offset
	}
	return otherwise
}

// widenRange adds the margin to a request's range, and returns the original
// range, if any. A request for several ranges becomes one for the whole body.
func widenRange(r *http.Request, margin int64) (asked *byteRange) {
	for _, name := range rangeHeaders {
		text := strings.Join(r.Header.Values(name), ",")
		if r.Method != http.MethodGet || !strings.HasPrefix(strings.ToLower(text), "bytes") {
			continue
		}
		match := oneRange.FindStringSubmatch(text)
		r.Header.Del(name)
		if match == nil {
			continue
		}
		found := byteRange{offsetOr(match[1], 0), offsetOr(match[2], openEnd), offsetOr(match[3], 0), match[3] != ""}
		switch from := max(0, found.first-margin); {
		case found.last < found.first:
			continue
		case found.isSuffix:
			r.Header.Set(name, fmt.Sprintf("bytes=-%d", found.suffix+margin))
		case found.last == openEnd:
			r.Header.Set(name, fmt.Sprintf("bytes=%d-", from))
		default:
			r.Header.Set(name, fmt.Sprintf("bytes=%d-%d", from, found.last+margin))
		}
		asked = &found
	}
	return asked
}

// narrowRange cuts a masked response down to the range that was requested.
func narrowRange(response *http.Response, asked *byteRange, margin int64) error {
	given := strings.ToLower(response.Header.Get("Content-Range"))
	// Some APIs page through items in this way, which cuts none of them.
	if response.StatusCode != http.StatusPartialContent || given != "" && !strings.HasPrefix(given, "bytes") {
		return nil
	}
	match := contentRange.FindStringSubmatch(given)
	if match == nil {
		return unsearchable("it is not one range of bytes")
	}
	from, to, size := offsetOr(match[1], 0), offsetOr(match[2], 0), offsetOr(match[3], openEnd)
	first, last := int64(0), size-1
	if asked != nil && asked.isSuffix {
		first = max(0, size-asked.suffix)
	} else if asked != nil {
		first, last = asked.first, min(asked.last, last)
	}
	if to < size-1 {
		last = min(last, to-margin)
	}
	masked := response.Body
	switch {
	case first >= size:
		response.StatusCode, response.ContentLength = http.StatusRequestedRangeNotSatisfiable, 0
		response.Header.Set("Content-Range", "bytes */"+match[3])
	case from > max(0, first-margin) || last < first:
		return unsearchable("it is another range than was asked for")
	default:
		response.ContentLength = last - first + 1
		response.Header.Set("Content-Range", fmt.Sprintf("bytes %d-%d/%s", first, last, match[3]))
	}
	response.Header.Set("Content-Length", strconv.FormatInt(response.ContentLength, 10))
	response.Header.Del("Content-MD5")
	response.Header.Del("Content-Digest")
	body := io.MultiReader(skip{masked, first - from}, io.LimitReader(masked, response.ContentLength), skip{masked, to - last})
	response.Body = readCloser{body, masked}
	return nil
}

// skip reads as empty, and discards count bytes of its source. Draining
// a body keeps the connection open for the next request.
type skip struct {
	source io.Reader
	count  int64
}

func (s skip) Read([]byte) (int, error) {
	if _, err := io.CopyN(io.Discard, s.source, s.count); err != nil {
		return 0, err
	}
	return 0, io.EOF
}
