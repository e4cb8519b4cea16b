name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  check:
    name: ${{ matrix.sessions }} on Python ${{ matrix.python }}
    runs-on: ubuntu-latest
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        include:
          - python: "3.10"
            sessions: tests sweeps floors
          - python: "3.x" # the newest release
            sessions: lint package docs tests
          - python: "3.11"
            sessions: tests types extras hosts llama coverage
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
          check-latest: true
      # The session `llama` installs llama.cpp from conda-forge with micromamba.
      - if: contains(matrix.sessions, 'llama')
        uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: .ci/run --sessions ${{ matrix.sessions }}
