version: "2"

run:
  timeout: 40m
  build-tags: [cluster, kubernetes, long, microvm, privileged, soak]

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - durationcheck
    - errorlint
    - fatcontext
    - gocheckcompilerdirectives
    - lll
    - makezero
    - nilnesserr
    - nolintlint
    - nosprintfhostport
    - rowserrcheck
    - unconvert
    - wastedassign
  settings:
    errorlint:
      errorf: false # %v is how an error is deliberately left unwrapped
    lll:
      line-length: 130
      tab-width: 4
    nolintlint:
      require-explanation: true
      require-specific: true
    staticcheck:
      # Errors here are sentences meant for users (ST1005), and QF checks are matters of taste.
      checks: [all, -ST1000, -ST1003, -ST1005, -ST1016, -ST1020, -ST1021, -ST1022, -QF*]
  exclusions:
    generated: strict
    presets:
      - std-error-handling # Close, Flush, Fprint, os.Remove
    rules:
      - path: _test\.go
        linters: [bodyclose]
      # A struct tag cannot be wrapped, and these hold the descriptions of MCP's tools.
      - source: 'jsonschema:"'
        linters: [lll]

formatters:
  enable:
    - gofmt

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
