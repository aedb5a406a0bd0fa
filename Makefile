# Static binaries run in any image, and one set of flags keeps one build cache.
export CGO_ENABLED := 0
TOOLS := $(CURDIR)/.tools/bin
export PATH := $(PATH):$(TOOLS)

.PHONY: build
build:
	go build -o bin/ ./cmd/...

.PHONY: test
test:
	go test ./...

.PHONY: generate
generate:
	controller-gen object paths=./api/...
	controller-gen crd:generateEmbeddedObjectMeta=true paths="./api/...;./internal/crdgen/pod" output:stdout | go run ./internal/crdgen api/crds/crds.yaml
	buf generate api/proto --template api/proto/buf.gen.yaml
	buf generate --template api/openapi/buf.gen.yaml
