- id: suitelens
  name: suitelens check
  description: Find pytest tests that are redundant, never run or cannot fail.
  entry: suitelens check --force-exclude
  language: python
  files: \.py$|^(\.?pytest\.(ini|toml)|pyproject\.toml|setup\.cfg|tox\.ini)$
  require_serial: true
