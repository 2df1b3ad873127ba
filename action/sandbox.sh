#!/usr/bin/env bash
# Makes bubblewrap work on one of GitHub's own runners, which are thrown away after the job. A self-hosted
# machine is its owner's to change. This never fails the step: a check warns if it had the network.
set -uo pipefail

works() {
    bwrap --ro-bind / / --unshare-pid --unshare-net --proc /proc --dev /dev true 2>/dev/null
}

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo --non-interactive "$@"; fi
}

install() {
    as_root apt-get install --quiet --yes bubblewrap
}

if [ "${RUNNER_ENVIRONMENT:-}" = github-hosted ]; then
    command -v bwrap >/dev/null || install || { as_root apt-get update --quiet && install; }
    # From 24.04, Ubuntu keeps user namespaces from programs that have no AppArmor profile.
    works || as_root sysctl --write kernel.apparmor_restrict_unprivileged_userns=0
fi
works || echo "::warning::bubblewrap does not work on this runner, so jobs are less isolated, and a check may reach the network. Install it, and allow user namespaces."
