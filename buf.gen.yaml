version: v2
plugins:
  - local: protoc-gen-go
    out: .
    opt: module=cubby
  - local: protoc-gen-connect-go
    out: .
    opt:
      - module=cubby
      - simple
