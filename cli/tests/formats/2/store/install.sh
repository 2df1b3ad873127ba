#!/bin/sh
# Installs jlkiln for this user, unless this release or a later one is there. get.ps1 is the same for Windows.
#
#   JLKILN_BIN       the folder to put it in. Default: ~/.local/bin
#   JLKILN_VERSION   another release
#   JLKILN_RELEASES  a mirror of the releases
#   JLKILN_SHA256    the checksums, of which the download must have one. Default: those that are published beside it
set -eu

fail() {
    echo "error: $1" >&2
    exit 1
}

download() {
    if command -v curl >/dev/null; then
        curl --fail --silent --show-error --location --retry 3 --output "$work/$1" "$release/$1"
    else
        wget --quiet --output-document "$work/$1" "$release/$1"
    fi || fail "$1 cannot be downloaded from $release."
}

# Nothing runs until the last line, so a script that was cut short does nothing.
main() {
    version=${JLKILN_VERSION:-0.2.0}
    release=${JLKILN_RELEASES:-https://github.com/jlkiln/jlkiln/releases/download}/v$version
    folder=${JLKILN_BIN:-$HOME/.local/bin}
    [ "$(uname -s)" = Linux ] || fail "jlkiln runs on Linux and Windows."
    present=$("$folder/jlkiln" --version 2>/dev/null) || present=
    printf '%s\n' "jlkiln $version" "$present" | sort --check=quiet --version-sort && return

    name=jlkiln-$version-$(uname -m)-unknown-linux-gnu
    mkdir -p "$folder"
    work=$(mktemp -d "$folder/.jlkiln-XXXXXX")
    trap 'rm -rf "$work"' EXIT
    download "$name.tar.gz"
    expected=${JLKILN_SHA256:-}
    if [ -z "$expected" ]; then
        download "$name.sha256"
        expected=$(grep -F "$name.tar.gz" "$work/$name.sha256") || expected=
    fi
    actual=$(sha256sum <"$work/$name.tar.gz")
    echo "$expected" | grep -qi "${actual%% *}" || fail "$name.tar.gz does not have the expected checksum, so it was not run."
    tar -xzf "$work/$name.tar.gz" -C "$work" "$name/jlkiln"
    mv -f "$work/$name/jlkiln" "$folder/jlkiln"
    echo "Installed jlkiln $version in $folder." >&2
    case ":$PATH:" in
        *":$folder:"*) ;;
        *) echo "To use it by name, run: export PATH=\"$folder:\$PATH\"" >&2 ;;
    esac
}

main
