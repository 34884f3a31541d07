//go:build kubernetes

package kubernetes

import (
	"encoding/base64"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"cubby/e2e/harness"
)

// nowhere keeps a release from starting any pod.
const nowhere = "nodeSelector.pool=none"

func TestLint(t *testing.T) {
	succeed(t, exec.Command("helm", append([]string{"lint", "--strict"}, chart(t)...)...))
}

func TestBadValues(t *testing.T) {
	r := newRelease(t, "bad-values")
	for value, cause := range harness.InOrder(map[string]string{
		"blobURL=":                        "set blobURL",
		"blobURL=https://bucket":          "/blobURL",
		"domain=*.cubby.test":             "/domain",
		"existingSecret=mine":             "either existingSecret or secrets",
		"image.repository=":               "set image.repository",
		"ingress.enabled=true":            "needs a domain",
		"ingress.tls=true":                "'tls' not allowed",
		"maxUnavailable=0":                "/maxUnavailable",
		"replicas=3":                      "'replicas' not allowed",
		"secrets.awsAccessKeyID=":         "or neither",
		"secrets.databaseURL=mysql://db":  "set secrets.databaseURL",
		"secrets.serverKey=short":         "32 characters",
		"settings.data-dir=/data":         "set hostPath",
		"terminationGracePeriodSeconds=5": "no time is left to drain",
	}) {
		wantRefusal(t, r.apply(t, nowhere, value), cause)
	}
}

func TestGeneratedKeysLast(t *testing.T) {
	r := newRelease(t, "keys")
	keys := func() []string {
		return r.get(t, "secret/cubby-keys", "{.data.CUBBY_API_KEY} {.data.CUBBY_SERVER_KEY}")
	}
	generation := func() []string { return r.get(t, "daemonset/cubby", "{.metadata.generation}") }

	succeed(t, r.apply(t, nowhere))
	first := keys()
	for i, form := range []string{`^e2b_[0-9a-f]{40}$`, `^\w{32,}$`} {
		if key, err := base64.StdEncoding.DecodeString(first[i]); err != nil || !regexp.MustCompile(form).Match(key) {
			t.Errorf("the generated key %q is not like %s: %v", key, form, err)
		}
	}

	succeed(t, r.apply(t, nowhere))
	wantWords(t, "the DaemonSet's generation after an upgrade that changes nothing", generation(), "1")
	succeed(t, r.apply(t, nowhere, "secrets.awsSecretAccessKey=rotated"))
	wantWords(t, "its generation after a secret changes", generation(), "2")
	wantWords(t, "the keys after upgrades", keys(), first...)

	wantRefusal(t, r.apply(t, nowhere, "secrets.serverKey="+strings.Repeat("k", 32)), "cannot change")

	succeed(t, r.command("helm", "uninstall", "cubby"))
	succeed(t, r.apply(t, nowhere))
	wantWords(t, "the keys after an uninstall and an install", keys(), first...)
}

func TestExistingSecret(t *testing.T) {
	r := newRelease(t, "existing-secret")
	succeed(t, r.apply(t, nowhere, "existingSecret=mine",
		"secrets.databaseURL=,secrets.awsAccessKeyID=,secrets.awsSecretAccessKey="))
	wantWords(t, "the chart's own Secrets", r.get(t, "secrets", `{.items[?(@.type=="Opaque")].metadata.name}`))
	wantWords(t, "the Secrets that pods read", r.get(t, "daemonset/cubby", "{.spec..secretKeyRef.name}"), "mine",
		"mine", "mine", "mine", "mine")
}

func TestIngress(t *testing.T) {
	r := newRelease(t, "ingress")
	succeed(t, r.apply(t, nowhere, "domain=cubby.test:8443",
		"ingress.enabled=true,ingress.className=edge,ingress.tlsSecret=wildcard"))
	wantWords(t, "its class and TLS",
		r.get(t, "ingress/cubby", "{.spec.ingressClassName} {.spec.tls[*].hosts[*]} {.spec.tls[*].secretName}"),
		"edge", "*.cubby.test", "wildcard")
	wantWords(t, "its route", r.get(t, "ingress/cubby", "{.spec.rules[*].host} {.spec..service.name} {.spec..service.port.name}"),
		"*.cubby.test", "cubby", "http")
}

func TestPodOptions(t *testing.T) {
	r := newRelease(t, "pod-options")
	succeed(t, r.apply(t, nowhere, "maxUnavailable=25%", "tolerations[0].key=sandboxes,tolerations[0].operator=Exists",
		"resources.limits.memory=8Gi", "imagePullSecrets[0].name=pull", "podAnnotations.team=agents",
		"extraEnv[0].name=NO_PROXY,extraEnv[0].value=internal",
		"extraVolumes[0].name=ca,extraVolumes[0].configMap.name=private-ca",
		"extraVolumeMounts[0].name=ca,extraVolumeMounts[0].mountPath=/ca"))
	for path, want := range harness.InOrder(map[string]string{
		"maxUnavailable":           "25%",
		"tolerations[*].key":       "sandboxes",
		"limits.memory":            "8Gi",
		"imagePullSecrets[*].name": "pull",
		"annotations.team":         "agents",
		"env[-1].value":            "internal",
		"volumes[-1].name":         "ca",
		"volumeMounts[-1].name":    "ca",
	}) {
		wantWords(t, path, r.get(t, "daemonset/cubby", "{.spec.."+path+"}"), want)
	}
}
