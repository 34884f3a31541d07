package httpapi

import (
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"cubby/internal/proto/rest"
	"cubby/internal/service/project"
	"cubby/internal/service/template"
	"cubby/internal/util/apierr"
	"cubby/internal/util/jsonbody"
)

const (
	uploadPurpose project.Purpose = "template-upload"
	// uploadLinkTTL is how long an upload may take to begin.
	uploadLinkTTL = time.Hour
)

// uploadGrant is the text that an upload's token signs.
func uploadGrant(project, hash, expires string) string { return project + "/" + hash + "/" + expires }

// offerUpload responds with a signed URL, since the SDKs send no key with an upload.
func (s *Services) offerUpload(c *call) error {
	hash := c.PathValue("hash")
	present, err := s.Templates.HasUpload(c.Context(), c.project(), c.templateID(), hash)
	if err != nil {
		return err
	}
	expires := strconv.FormatInt(time.Now().Add(uploadLinkTTL).Unix(), 10)
	grant := uploadGrant(c.project(), hash, expires)
	link := url.URL{
		Scheme: c.scheme(), Host: c.Host, Path: "/api/template-uploads/" + c.project() + "/" + hash,
		RawQuery: url.Values{
			"expires": {expires}, "token": {strings.TrimPrefix(s.Tokens.For(uploadPurpose, grant), grant)},
		}.Encode(),
	}
	return c.reply(http.StatusCreated, rest.UploadLink{Present: present, URL: link.String()})
}

func (s *Services) receiveUpload(c *call) error {
	owner, hash, query := c.PathValue("project"), c.PathValue("hash"), c.URL.Query()
	grant := uploadGrant(owner, hash, query.Get("expires"))
	expires, _ := strconv.ParseInt(query.Get("expires"), 10, 64)
	switch {
	case !s.Tokens.Opens(uploadPurpose, grant, grant+query.Get("token")):
		return apierr.New(apierr.Unauthenticated, "this is not an upload link that the server gave out")
	case time.Now().Unix() > expires:
		return apierr.New(apierr.Unauthenticated, "the upload link has expired; ask for another")
	case c.ContentLength > template.MaxUploadBytes:
		return template.ErrUploadTooLarge
	}
	if err := s.Cluster.ProjectLeader(c.Context(), owner); err != nil {
		return err
	}
	body := deadlineReader{http.MaxBytesReader(c.w, c.Body, template.MaxUploadBytes), c.w, jsonbody.Timeout}
	if err := s.Templates.Upload(c.Context(), owner, hash, body); err != nil {
		return err
	}
	return c.done(body.clearDeadline())
}
