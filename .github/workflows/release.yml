name: Release

on:
  push:
    tags: ["v*"]

permissions: {}

jobs:
  package:
    strategy:
      matrix:
        include:
          # Built on an old glibc, so that it starts on every supported Linux.
          - { runner: ubuntu-24.04, container: "rust:1.95-bullseye" }
          - { runner: ubuntu-24.04-arm, container: "rust:1.95-bullseye" }
          - { runner: windows-2022, container: "", rustflags: "-C target-feature=+crt-static" }
    runs-on: ${{ matrix.runner }}
    container: ${{ matrix.container }}
    permissions:
      contents: read
    env:
      RUSTUP_TOOLCHAIN: "1.95"
      RUSTFLAGS: ${{ matrix.rustflags }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install 1.95 --profile minimal
      - run: cargo xtask package
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: target/package/

  release:
    needs: package
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - name: Publish, if the tag names the version that was built
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          sha256sum --check "jlkiln-${GITHUB_REF_NAME#v}"-*.sha256
          gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --generate-notes jlkiln-*
