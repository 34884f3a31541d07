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

// widenRange gives the range that a request asked for, if any. In place of several, it asks for the whole.
func widenRange(r *http.Request, margin int64) (asked *byteRange) {
	for _, name := range rangeHeaders {
		text := strings.Join(r.Header.Values(name), ",")
		if r.Method != http.MethodGet || !strings.HasPrefix(strings.ToLower(text), "bytes") {
			continue
		}
		match := oneRange.FindStringSubmatch(text)
		if r.Header.Del(name); match == nil {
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

// narrowRange cuts a masked answer down to what was asked for.
func narrowRange(answer *http.Response, asked *byteRange, margin int64) error {
	given := strings.ToLower(answer.Header.Get("Content-Range"))
	// Some APIs page through items in this way, which cuts none of them.
	if answer.StatusCode != http.StatusPartialContent || given != "" && !strings.HasPrefix(given, "bytes") {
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
	masked := answer.Body
	switch {
	case first >= size:
		answer.StatusCode, answer.ContentLength = http.StatusRequestedRangeNotSatisfiable, 0
		answer.Header.Set("Content-Range", "bytes */"+match[3])
	case from > max(0, first-margin) || last < first:
		return unsearchable("it is another range than was asked for")
	default:
		answer.ContentLength = last - first + 1
		answer.Header.Set("Content-Range", fmt.Sprintf("bytes %d-%d/%s", first, last, match[3]))
	}
	answer.Header.Set("Content-Length", strconv.FormatInt(answer.ContentLength, 10))
	answer.Header.Del("Content-MD5")
	answer.Header.Del("Content-Digest")
	answer.Body = readCloser{io.MultiReader(skip{masked, first - from}, io.LimitReader(masked, answer.ContentLength), skip{masked, to - last}), masked}
	return nil
}

// skip reads as empty, and drops that many bytes of its source. At the end of a body that keeps the connection for the next request.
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
