version: "2"
run:
  timeout: 15m
  build-tags: [browser, chart, compat, grpcnotrace, nodesdk, promtool, realcluster]
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - gocritic
    - intrange
    - misspell
    - nolintlint
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
    misspell:
      ignore-rules: [cancelled]
    depguard:
      # The arrows in docs/architecture.md. The longest matching prefix decides.
      rules:
        api:
          list-mode: lax
          files: ["${base-path}/api/**", "!$test"]
          allow:
            - github.com/billet-project/billet/api
          deny:
            - pkg: github.com/billet-project/billet
              desc: api/ may not import this; see docs/architecture.md
        policy:
          list-mode: lax
          files: ["${base-path}/policy/**", "!$test"]
          allow:
            - github.com/billet-project/billet/api
            - github.com/billet-project/billet/policy
          deny:
            - pkg: github.com/billet-project/billet
              desc: policy/ may not import this; see docs/architecture.md
        cluster:
          list-mode: lax
          files: ["${base-path}/cluster/**", "!$test"]
          allow:
            - github.com/billet-project/billet/api
            - github.com/billet-project/billet/cluster
            - github.com/billet-project/billet/internal/certs
            - github.com/billet-project/billet/internal/liveness
            - github.com/billet-project/billet/internal/telemetry
            - github.com/billet-project/billet/internal/version
          deny:
            - pkg: github.com/billet-project/billet
              desc: cluster/ may not import this; see docs/architecture.md
        federation:
          list-mode: lax
          files: ["${base-path}/federation/**", "!$test"]
          allow:
            - github.com/billet-project/billet/api
            - github.com/billet-project/billet/cluster
            - github.com/billet-project/billet/federation
            - github.com/billet-project/billet/internal/access
            - github.com/billet-project/billet/internal/keys
            - github.com/billet-project/billet/policy
            - github.com/billet-project/billet/internal/certs
            - github.com/billet-project/billet/internal/network
            - github.com/billet-project/billet/internal/telemetry
            - github.com/billet-project/billet/internal/version
          deny:
            - pkg: github.com/billet-project/billet
              desc: federation/ may not import this; see docs/architecture.md
        gateway:
          list-mode: lax
          files: ["${base-path}/gateway/**", "!$test"]
          allow:
            - github.com/billet-project/billet/api
            - github.com/billet-project/billet/gateway
            - github.com/billet-project/billet/internal/access
            - github.com/billet-project/billet/internal/keys
            - github.com/billet-project/billet/internal/certs
            - github.com/billet-project/billet/internal/telemetry
            - github.com/billet-project/billet/internal/version
            - github.com/billet-project/billet/internal/textfile
            - github.com/billet-project/billet/internal/spelling
          deny:
            - pkg: github.com/billet-project/billet
              desc: gateway/ may not import this; see docs/architecture.md
        controller:
          list-mode: lax
          files: ["${base-path}/controller/**", "!$test"]
          allow:
            - github.com/billet-project/billet/api
            - github.com/billet-project/billet/controller
            - github.com/billet-project/billet/internal/certs
            - github.com/billet-project/billet/internal/liveness
            - github.com/billet-project/billet/internal/telemetry
            - github.com/billet-project/billet/internal/version
          deny:
            - pkg: github.com/billet-project/billet
              desc: controller/ may not import this; see docs/architecture.md
        sidecar:
          list-mode: lax
          files: ["${base-path}/sidecar/**", "!$test"]
          allow:
            - github.com/billet-project/billet/api
            - github.com/billet-project/billet/sidecar
            - github.com/billet-project/billet/internal/certs
            - github.com/billet-project/billet/internal/telemetry
            - github.com/billet-project/billet/internal/version
            - github.com/billet-project/billet/internal/textfile
          deny:
            - pkg: github.com/billet-project/billet
              desc: sidecar/ may not import this; see docs/architecture.md
        client:
          list-mode: lax
          files: ["${base-path}/client/**", "!$test"]
          allow:
            - github.com/billet-project/billet/api
            - github.com/billet-project/billet/client
            - github.com/billet-project/billet/internal/certs
            - github.com/billet-project/billet/internal/telemetry
            - github.com/billet-project/billet/internal/version
          deny:
            - pkg: github.com/billet-project/billet
              desc: client/ may not import this; see docs/architecture.md
  exclusions:
    generated: strict
    presets: [std-error-handling]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/billet-project/billet]
