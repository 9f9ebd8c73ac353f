name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-latest
    container: python:3.15-trixie  # .ci/run installs Debian packages that Ubuntu does not have, such as firefox-esr.
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v7
      - uses: mamba-org/setup-micromamba@v3
      - run: bash .ci/run
