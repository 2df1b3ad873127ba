name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-24.04
    # The tests make namespaces of their own, and install Debian's packages.
    container:
      image: rust:1.95-bookworm
      options: --privileged
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - run: rustup component add clippy rustfmt
      - run: .ci/run

  windows:
    runs-on: windows-2022
    timeout-minutes: 90
    env:
      RUSTUP_TOOLCHAIN: "1.95"
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install 1.95 --profile minimal
      - run: cargo test --locked -p jlkiln-supervise -p jlkiln-matrix -p jlkiln-triage
      - uses: ./
        with:
          command: install
          version: source
      - name: Build, check, fetch and start each example
        shell: bash
        run: |
          jlkiln run examples/hello --store store --require-all
          jlkiln exec hello --store store -- Windows
          jlkiln run examples/sysimage --store store --require-all
