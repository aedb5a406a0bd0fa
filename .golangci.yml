version: "2"
run:
  timeout: 15m
  build-tags: [browser, chart, compat, grpcnotrace, nodesdk, promtool, realcluster]
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - durationcheck
    - errorlint
    - gocritic
    - intrange
    - lll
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
    lll:
      line-length: 140
  exclusions:
    generated: strict
    presets: [std-error-handling]
    rules:
      # A marker must be one line.
      - linters: [lll]
        source: "// \\+kubebuilder:"
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/billet-project/billet]
