# Static binaries run in any image, and one set of flags keeps one build cache.
export CGO_ENABLED := 0
# gRPC's debug pages use templates, which keep the linker from dropping unused methods: nearly a third of billet.
TAGS := grpcnotrace
export GOFLAGS := $(shell go env GOFLAGS) -tags=$(TAGS)

# Most tests wait on other processes, so more of them can run at once than there are cores.
# They also build and start programs, which Go's test cache cannot see.
# `make lint` vets. Property tests repeat; to explore, try: make test RAPID_SEED=0 RAPID_CHECKS=10000
export RAPID_SEED ?= 1
GO_TEST := go test -vet=off -count=1 -parallel 8 -timeout 15m
# This burst takes all the CPU. Beside another package, a region can get none for a second, and then rightly counts as dead.
ALONE := TestABurstIsServedWhole
PRODUCT := ./api/... ./client/... ./cluster/... ./controller/... ./federation/... ./gateway/... ./policy/... ./sidecar/...

# Go takes the version from Git. A source archive has no history, so there it comes from the chart.
STAMP = $(if $(wildcard .git),,-buildvcs=false -ldflags '-X github.com/billet-project/billet/internal/version.release=$(VERSION)+source')

.PHONY: build
build:
	@echo "Building (the first time takes a few minutes)"
	go build $(STAMP) -o bin/ ./cmd/...

.PHONY: demo
demo: build
	bin/billet-sandbox --env-file bin/demo.env $(ARGS)

# Collecting garbage takes a quarter of the CPU time of the linker, the tests and their API servers. With little memory: make test GOGC=100
.PHONY: test
test: export GOGC ?= 300
test:
	$(GO_TEST) -skip $(ALONE) ./...
	$(GO_TEST) -run $(ALONE) ./test/routing

# Needs a C compiler. Packages take turns, since under the detector the larger ones each keep two cores busy.
.PHONY: test-race
test-race:
	CGO_ENABLED=1 go build -race $(PRODUCT)
	CGO_ENABLED=1 $(GO_TEST) -race -p 1 $(PRODUCT)

# `make test` runs only the seeds. For example: make fuzz FUZZTIME=5m ARGS="gateway internal/yamlfile"
FUZZTIME ?= 10s
.PHONY: fuzz
fuzz:
	hack/fuzz $(FUZZTIME) $(ARGS)

# The linter's cache holds absolute paths, so findings that another checkout cached would escape //nolint and the exclusions here.
.PHONY: lint
lint: export GOLANGCI_LINT_CACHE := $(CURDIR)/.tools/lint-cache
lint:
	go vet -tags $(TAGS),browser,chart,compat,nodesdk,promtool,realcluster ./...
	go -C tools vet ./...
	"$$(hack/tool golangci-lint)" run ./...
	cd tools && "$$(../hack/tool golangci-lint)" run ./...

.PHONY: generators
generators:
	GOBIN="$(CURDIR)/.tools" go -C tools install tool
	ln -sf "$$(hack/tool buf)" .tools/buf

.PHONY: generate
generate: export PATH := $(CURDIR)/.tools:$(PATH)
generate: SHELL := bash -o pipefail
generate: generators
	controller-gen object paths=./api/...
	controller-gen crd:generateEmbeddedObjectMeta=true paths="./api/...;./hack/crdgen/internal/pod" output:stdout | go run ./hack/crdgen api/crds/crds.yaml
	buf generate api/proto --template api/proto/buf.gen.yaml
	buf generate --template api/openapi/buf.gen.yaml
	go run ./cmd/billet crds >charts/billet/files/crds.yaml

.PHONY: test-node
test-node:
	cd test/nodesdk && npm ci --no-audit --no-fund
	$(GO_TEST) -tags $(TAGS),nodesdk ./test/nodesdk

# Against the release that hack/released names. Needs Git's history.
.PHONY: test-compat
test-compat:
	$(GO_TEST) -tags $(TAGS),compat ./test/compat $(ARGS)

# A longer fault run than the one in `make test`. For example: make test-faults ARGS="-seed 7 -faults 30 -allocations 0"
.PHONY: test-faults
test-faults:
	go test -vet=off -count=1 -timeout 60m -v -run TestPromises ./test/faults -faults 150 -allocations 4000 -callers 8 -end-time 5s $(ARGS)

# 1,000,000 allocations through faults, in memory. To look into one episode: make test-simulation ARGS="-seed 7 -episodes 1 -logs"
# Most callers are unkeyed, as those cost the least CPU.
SIMULATED_CALLERS ?= unkeyed=13,joining=2,keyed,confirming,releasing,exact,game-confirmed,acknowledging
.PHONY: test-simulation
test-simulation:
	go test -vet=off -count=1 -timeout 3h -v -run TestPromises ./test/simulation -episodes 100 -allocations 10000 -callers 160 \
		-kinds $(SIMULATED_CALLERS) $(ARGS)

# Packaging. See docs/install.md.
VERSION ?= $(shell sed -n 's/^appVersion: //p' charts/billet/Chart.yaml)
REGISTRY ?= localhost
ARCHES ?= $(shell go env GOARCH)
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64
PACKAGE = VERSION='$(VERSION)' REGISTRY='$(REGISTRY)' hack/package

.PHONY: images
images:
	PUSH='$(PUSH)' $(PACKAGE) images $(ARCHES)

.PHONY: dist
dist:
	$(PACKAGE) dist $(PLATFORMS)

.PHONY: test-chart
test-chart:
	go -C tools test -count=1 ./pack
	$(GO_TEST) -tags $(TAGS),chart ./test/chart

# Installs the last commit in each way that the manual offers. Needs Linux and Git.
.PHONY: test-install
test-install:
	test/install/run

# These two start real clusters, and so need Linux and root. Elsewhere they fail, or with MAY_SKIP=1 say that they skipped.
.PHONY: test-cluster
test-cluster:
	test/realcluster/run all $(ARGS)

.PHONY: test-cluster-core
test-cluster-core:
	test/realcluster/run core

# Both print Markdown, and need Linux. For example: make bench ARGS="-repeats 9 latency joins", make soak ARGS="-for 2m"
.PHONY: bench soak
bench soak: build
	go run ./test/$@ $(ARGS)

# Needs chromium on PATH. To redraw the manual's picture: make test-console ARGS="-portrait $PWD/docs/console.png"
.PHONY: test-console
test-console:
	$(GO_TEST) -tags $(TAGS),browser ./test/console $(ARGS)

.PHONY: test-alerts
test-alerts:
	$(GO_TEST) -tags $(TAGS),promtool -run TestPromtool ./test/observability
