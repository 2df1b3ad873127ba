#!/usr/bin/env bash
# Gets jlkiln for action.yml, and names it in the output `program`. install.ps1 is the same for Windows.
set -euo pipefail

fail() {
    echo "error: $1" >&2
    exit 1
}

source_folder=$(cd "$(dirname "$0")/.." && pwd)
version=${JLKILN_ACTION_VERSION:-$(sed -n 's/^version = "\(.*\)"/\1/p' "$source_folder/Cargo.toml")}
version=${version#v}
releases=${JLKILN_RELEASES:-${JLKILN_ACTION_REPOSITORY:+https://github.com/$JLKILN_ACTION_REPOSITORY/releases/download}}
folder=$(mktemp -d "${RUNNER_TEMP:-/tmp}/jlkiln-XXXXXX")

if [ -n "${JLKILN_ACTION_BINARY:-}" ]; then
    program=$(command -v -- "$JLKILN_ACTION_BINARY") || fail "the input \`binary\` names no program."
    program=$(realpath -- "$program")
elif [ "$version" = source ] || [ -z "$releases" ]; then
    command -v cargo >/dev/null || fail "building jlkiln needs Rust. Install it, or set the input \`version\` or \`binary\`."
    cargo install --locked --path "$source_folder/cli" --root "$folder"
    program=$folder/bin/jlkiln
else
    [[ $version =~ ^[0-9][0-9A-Za-z.+-]*$ ]] || fail "the input \`version\` must be a release such as 0.1.0, or \`source\`."
    JLKILN_BIN=$folder JLKILN_VERSION=$version JLKILN_RELEASES=$releases JLKILN_SHA256=${JLKILN_ACTION_SHA256:-} \
        PATH=$PATH:$folder sh "$source_folder/action/get.sh" || fail "Check the input \`version\`, or set it to \`source\`."
    program=$folder/jlkiln
fi

echo "program=$program" >>"$GITHUB_OUTPUT"
dirname "$program" >>"$GITHUB_PATH"
