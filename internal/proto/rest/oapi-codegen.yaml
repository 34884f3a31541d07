package: rest
generate:
  models: true
compatibility:
  always-prefix-enum-values: true
output-options:
  skip-prune: true
  prefer-skip-optional-pointer: true
  name-normalizer: ToCamelCaseWithInitialisms
import-mapping:
  common.yaml: "-"
  execute.yaml: "-"
  sandboxes.yaml: "-"
  network.yaml: "-"
  volumes.yaml: "-"
