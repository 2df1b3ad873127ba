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
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - run: rustup component add clippy rustfmt
      - run: .ci/run

  other-julias:
    strategy:
      fail-fast: false
      matrix:
        julia: ["1.11", "1.12", "1.13"]
        include:
          - { julia: "1.11", skip: --skip=trimmed --skip=reproducible }
    runs-on: ubuntu-24.04
    container:
      image: rust:1.95-bookworm
      options: --privileged
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - uses: julia-actions/setup-julia@v2
        with:
          version: ${{ matrix.julia }}
      - run: JLKILN_TEST_JULIA=$(command -v julia) cargo xtask test-images ${{ matrix.skip }}

  windows:
    runs-on: windows-2022
    timeout-minutes: 90
    env:
      RUSTUP_TOOLCHAIN: "1.95"
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - run: rustup toolchain install 1.95 --profile minimal
      - run: cargo test --locked -p jlkiln-supervise -p jlkiln-matrix -p jlkiln-triage

  images:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, windows-2022]
        julia: ["1.10", "1.11", "1.12", "1.13"]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 150
    env:
      RUSTUP_TOOLCHAIN: "1.95"
      JLKILN_JULIA_SOURCE: official
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - run: rustup toolchain install 1.95 --profile minimal
      - uses: ./
        with:
          command: install
          version: source
      - run: bash .ci/images "$SERIES"
        shell: bash
        env:
          SERIES: ${{ matrix.julia }}
