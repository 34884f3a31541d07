package ingress

import (
	"net/http"
	"net/http/httputil"
	"slices"
	"strconv"
	"strings"

	"cubby/internal/model"
)

// presentToApp makes a request look as a server behind a reverse proxy expects.
func presentToApp(request *httputil.ProxyRequest, port int, network model.Network) {
	in, out := request.In, request.Out
	// ReverseProxy drops what it cannot parse, but the query is the app's business alone.
	out.URL.RawQuery = in.URL.RawQuery
	request.SetXForwarded()
	if in.Header.Get("X-Forwarded-Proto") == "https" {
		// A proxy in front has terminated TLS. A client that lies here misleads only its own request.
		out.Header.Set("X-Forwarded-Proto", "https")
	}
	if network.MaskRequestHost != "" {
		out.Host = strings.ReplaceAll(network.MaskRequestHost, "${PORT}", strconv.Itoa(port))
	}
	if slices.Contains(network.HTTPSPorts, port) {
		out.URL.Scheme = "https"
	}
}

// confine keeps a response on a sandbox's own host name from affecting the sibling host names.
func confine(header http.Header) {
	for i, cookie := range header["Set-Cookie"] {
		header["Set-Cookie"][i] = withoutDomain(cookie)
	}
	// Browsers clear cookies for the whole registered domain.
	header.Del("Clear-Site-Data")
	header.Del("Alt-Svc")
}

// withoutDomain makes a cookie host-only. It splits as browsers do (RFC 6265, 5.2), and leaves the rest as it is.
func withoutDomain(cookie string) string {
	parts := strings.Split(cookie, ";")
	attributes := slices.DeleteFunc(parts[1:], func(attribute string) bool {
		name, _, _ := strings.Cut(attribute, "=")
		return strings.EqualFold(strings.TrimSpace(name), "domain")
	})
	return strings.Join(parts[:1+len(attributes)], ";")
}
