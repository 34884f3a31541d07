# Each target installs what it lacks: system packages with apt-get, the rest into .tools/.
SHELL := bash
export PATH := $(CURDIR)/.tools/bin:$(PATH)
export CGO_ENABLED := 0
# With one set of flags, tests, linters and packages share what Go has compiled.
export GOFLAGS += -trimpath

PREFIX := /usr/local
DIST := dist
PLATFORMS := linux/amd64 linux/arm64 darwin/amd64 darwin/arm64

# For example: make test PACKAGES=./e2e/resources TESTFLAGS='-v -run TestLimits'
PACKAGES := ./...
TESTFLAGS :=
RACE :=
AS_ROOT := -exec '"$(CURDIR)/scripts/as-root"' -count=1 -timeout=45m
UNDER_TEST := CUBBY_TEST_BINARY="$(CURDIR)/bin/cubby"
GO_TEST := $(UNDER_TEST) go test -p 1 $(AS_ROOT)
# $(call tagged,TAG) lists the packages that have tests under a build tag.
tagged = $(sort $(dir $(shell grep -rlE --include='*_test.go' '^//go:build (.* )?$(1)\b' ./e2e ./internal)))

.PHONY: build cubby install dist image run unit test test-race test-long test-cluster test-kubernetes test-microvm test-cgroup2
.PHONY: soak fuzz lint generate clean

# Write the static bin/cubby, and bin/cubby-bench for "cubby bench".
build: cubby
	go build -o bin/ ./cmd/cubby-bench

# Write bin/cubby alone, which is all that a server or a test needs.
cubby:
	@scripts/install go
	scripts/build bin/cubby

# Put cubby and cubby-bench in $(PREFIX)/bin, with what a server needs.
install: build
	@scripts/install host
	scripts/as-root install -D -t "$(DESTDIR)$(PREFIX)/bin" bin/cubby bin/cubby-bench

# Write archives, Debian packages and checksums to $(DIST).
dist:
	@scripts/install go
	scripts/dist "$(DIST)" $(PLATFORMS)

# Write an OCI image for this machine's architecture to $(DIST).
image:
	@scripts/install go host
	rm -rf .tools/image && scripts/dist .tools/image "linux/$$(go env GOARCH)" && mkdir -p "$(DIST)"
	scripts/as-root scripts/image .tools/image/*.deb "$(DIST)/cubby-image.tar"

# Start a server, run a first command, and print the lines to export.
run: cubby
	@scripts/install host
	@scripts/as-root scripts/run

# Run the tests that need no root, network or sandbox. With RACE=1, run them under the race detector.
unit:
	@scripts/install go $(if $(RACE),cc)
	$(if $(RACE),CGO_ENABLED=1) go test $(if $(RACE),-race) -exec '"$(CURDIR)/scripts/as-user"' -count=1 $(TESTFLAGS) \
		./internal/... ./cmd/...

# Run every test, with real sandboxes and real SDKs.
test: cubby
	@scripts/install host clients
	$(UNDER_TEST) scripts/test '$(PACKAGES)' $(AS_ROOT) -tags privileged $(TESTFLAGS)

# Run the end-to-end tests against servers that have the race detector. A race report fails its test.
test-race: PACKAGES := ./e2e/...
test-race: cubby
	@scripts/install host clients cc
	scripts/build-race bin/cubby .tools/e2e/cubby-race
	$(UNDER_TEST) CUBBY_TEST_SERVER="$(CURDIR)/.tools/e2e/cubby-race" \
		scripts/test '$(PACKAGES)' $(AS_ROOT) -timeout=90m $(TESTFLAGS)

# Run the tests that take too long for CI.
test-long: cubby
	@scripts/install host clients
	$(GO_TEST) -tags long -run '^TestLong' $(TESTFLAGS) $(call tagged,long)

# Run the tests of a cluster: three nodes in network namespaces, with PostgreSQL and SeaweedFS.
test-cluster: export PATH := $(CURDIR)/.tools/cluster/bin:$(PATH)
test-cluster: cubby
	@scripts/install host clients cluster
	$(GO_TEST) -tags cluster,privileged $(TESTFLAGS) $(call tagged,cluster)

# Install the Helm chart on three Kubernetes nodes, and upgrade it.
test-kubernetes: cubby image
	@scripts/install host cluster kubernetes
	go test -c -tags kubernetes -o .tools/e2e/kubernetes.test ./e2e/kubernetes
	@scripts/as-root scripts/test-kubernetes "$(DIST)/cubby-image.tar" $(TESTFLAGS)

# Run the contract and the SDKs' tests on microVMs, which are emulated where there is no KVM.
test-microvm: cubby
	@scripts/install host clients microvm
	$(GO_TEST) -tags microvm,privileged -run MicroVM -parallel 1 $(TESTFLAGS) $(call tagged,microvm)

# Run the tests of limits and of containers on cgroup v2, in a QEMU guest. A test of e2e/sandbox builds the base image.
# For example: make test-cgroup2 AREAS=./e2e/volume PATTERN=TestVolumes
AREAS := ./e2e/resources ./e2e/runtime
PATTERN :=
test-cgroup2: cubby
	@scripts/install host qemu
	rm -rf .tools/e2e/areas && go test -c -o .tools/e2e/areas/ ./e2e/sandbox $(AREAS)
	@scripts/as-root scripts/test-cgroup2 '$(PATTERN)'

# Put a server under load and faults, and check that it loses nothing. With RACE=1, it has the race detector.
SEED := 1
DURATION := 20m
CLIENTS := 50
SOAK_BINARY := .tools/e2e/cubby-soak
soak:
	@scripts/install go host $(if $(RACE),cc)
	scripts/build $(SOAK_BINARY) -tags soak
	$(if $(RACE),scripts/build-race $(SOAK_BINARY) $(SOAK_BINARY)-race -tags soak)
	CUBBY_TEST_BINARY="$(CURDIR)/$(SOAK_BINARY)" $(if $(RACE),CUBBY_TEST_SERVER="$(CURDIR)/$(SOAK_BINARY)-race") \
		go test $(AS_ROOT) -timeout=0 -v -tags soak ./e2e/soak -seed=$(SEED) -duration=$(DURATION) -clients=$(CLIENTS) $(TESTFLAGS)

# Run each fuzz target for a while. make test runs only their seeds.
FUZZTIME := 30s
fuzz:
	@scripts/install go
	@scripts/fuzz $(FUZZTIME)

lint:
	@scripts/install go clients linters
	@scripts/lint

# Rewrite the code that comes from api/, and the console's libraries.
generate:
	@scripts/install go generators
	node_modules/.bin/buf generate
	go generate ./internal/proto/... ./internal/client/console
	scripts/vendor-console

clean:
	rm -rf bin dist .tools node_modules
