# Both run in the user's own environment, since a table imports the user's own modules.
- id: gradsmith-check
  name: generated pack is up to date
  entry: python -m codegen --check
  args: [ops.yaml, --out, myops]
  language: system
  pass_filenames: false
  files: \.(ya?ml|py)$

- id: gradsmith-verify
  name: derivatives match finite differences
  entry: python -m codegen verify
  args: [ops.yaml]
  language: system
  pass_filenames: false
  files: \.(ya?ml|py)$
