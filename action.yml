name: jlkiln
description: Builds Julia sysimages and apps, checks them on each system and GPU driver, and publishes signed downloads
branding:
  icon: package
  color: purple

inputs:
  command:
    description: >-
      `run` does everything on this runner. `stage`, `job` and `publish` spread it over runners, and `submit` and
      `publish` over agents. `fetch` installs a published image. `install` only puts jlkiln on the PATH.
    default: run
  directory:
    description: The Julia project
    default: .
  store:
    description: Where images are published, such as github://owner/repository or s3://bucket/prefix. For `fetch`, the address of its site
  staging:
    description: A private store through which sources, images and results travel between machines
  order:
    description: For `job` and `publish`, the output of `stage` or `submit`
  tasks:
    description: For `job`, the `tasks` of an entry in `builds` or `checks`
  results:
    description: For `job`, a folder that gets a copy of its results, to carry to the next job
  name:
    description: For `fetch`, the artifact, or NAME@VERSION, or NAME@DIGEST
  julia:
    description: For `fetch`, the Julia that the image must be for
  cuda:
    description: For `fetch`, the toolkit that the image must be for
  registries:
    description: The git addresses of further package registries, with spaces or lines between them. They are added to the user's Julia depot
  prepare-cache:
    description: For `stage` and `job` on a machine that is then thrown away, shrink jlkiln's caches, and set the output `cache-key`
    default: "false"
  signing-key:
    description: For `run` and `publish`, the text of the private key
  key:
    description: For `stage` and `submit`, the file of the store's public key. Default, jlkiln.pub in the project. For `fetch`, such a file or its fingerprint
  aws-role:
    description: "An AWS role to assume through OIDC, again whenever it expires. The job needs `id-token: write`"
  server:
    description: For `submit`, the NATS server
  credentials:
    description: For `submit`, the text of the NATS credentials
  ca:
    description: For `submit`, the file of the authority that signed the server's certificate
  patience:
    description: The seconds to wait for a store that goes away. For `submit`, also those that a job waits while no agent could take it
  locked:
    description: Fail if jlkiln.lock is missing or out of date
    default: "false"
  force:
    description: Build again, even if nothing changed
    default: "false"
  recheck:
    description: Check again, even where the same bytes have passed
    default: "false"
  require-all:
    description: Fail if any cell stays untested
    default: "false"
  token:
    description: "For the check run, which needs `checks: write`. To publish to GitHub, it needs `contents: write` and `pages: write`"
    default: ${{ github.token }}
  version:
    description: The release of jlkiln, or `source` to build the Action's own source with cargo. Default, the Action's own release
  sha256:
    description: The checksums, of which the release's archive must have one. Default, those that are published beside it
  binary:
    description: The path of a jlkiln to use instead

outputs:
  order:
    description: From `stage` and `submit`, the id of the order
    value: ${{ steps.linux.outputs.order || steps.windows.outputs.order }}
  builds:
    description: From `stage`, a JSON list of jobs, each with `name`, `labels`, `tasks`, `id`, `builds` and `cache`
    value: ${{ steps.linux.outputs.builds || steps.windows.outputs.builds }}
  checks:
    description: The same for the checks
    value: ${{ steps.linux.outputs.checks || steps.windows.outputs.checks }}
  cache-key:
    description: With `prepare-cache`, a digest of what the caches hold. It is empty if they should not be saved
    value: ${{ steps.linux.outputs.cache-key || steps.windows.outputs.cache-key }}
  conclusion:
    description: From `run` and `publish`, `success`, `failure`, or `neutral` if a cell stayed untested
    value: ${{ steps.linux.outputs.conclusion || steps.windows.outputs.conclusion }}
  path:
    description: From `fetch`, the folder of the install
    value: ${{ steps.linux.outputs.path || steps.windows.outputs.path }}
  digest:
    description: From `fetch`, the SHA-256 digest of its archive
    value: ${{ steps.linux.outputs.digest || steps.windows.outputs.digest }}
  sysimage:
    description: From `fetch`, the file to pass to `julia --sysimage`
    value: ${{ steps.linux.outputs.sysimage || steps.windows.outputs.sysimage }}
  julia:
    description: From `fetch`, the Julia that goes with that sysimage
    value: ${{ steps.linux.outputs.julia || steps.windows.outputs.julia }}

# Inputs reach the scripts through `env` alone. Installing is a step of its own, so that it sees no secret.
runs:
  using: composite
  steps:
    - id: install-linux
      if: runner.os != 'Windows'
      shell: bash
      run: bash "$GITHUB_ACTION_PATH/action/install.sh"
      env:
        JLKILN_ACTION_BINARY: ${{ inputs.binary }}
        JLKILN_ACTION_VERSION: ${{ inputs.version }}
        JLKILN_ACTION_SHA256: ${{ inputs.sha256 }}
        JLKILN_ACTION_REPOSITORY: ${{ github.action_repository }}
    - id: install-windows
      if: runner.os == 'Windows'
      shell: cmd
      run: powershell -NoProfile -NonInteractive -ExecutionPolicy Bypass -File "%GITHUB_ACTION_PATH%\action\install.ps1"
      env:
        JLKILN_ACTION_BINARY: ${{ inputs.binary }}
        JLKILN_ACTION_VERSION: ${{ inputs.version }}
        JLKILN_ACTION_SHA256: ${{ inputs.sha256 }}
        JLKILN_ACTION_REPOSITORY: ${{ github.action_repository }}
    - id: sandbox
      if: runner.os != 'Windows' && (inputs.command == 'run' || inputs.command == 'job' || inputs.command == 'install')
      shell: bash
      run: bash "$GITHUB_ACTION_PATH/action/sandbox.sh"
    - id: linux
      if: runner.os != 'Windows' && inputs.command != 'install'
      shell: bash
      run: exec "$JLKILN_PROGRAM" action
      env:
        JLKILN_PROGRAM: ${{ steps.install-linux.outputs.program }}
        JLKILN_ACTION_COMMAND: ${{ inputs.command }}
        JLKILN_ACTION_DIRECTORY: ${{ inputs.directory }}
        JLKILN_ACTION_STORE: ${{ inputs.store }}
        JLKILN_ACTION_STAGING: ${{ inputs.staging }}
        JLKILN_ACTION_ORDER: ${{ inputs.order }}
        JLKILN_ACTION_TASKS: ${{ inputs.tasks }}
        JLKILN_ACTION_RESULTS: ${{ inputs.results }}
        JLKILN_ACTION_NAME: ${{ inputs.name }}
        JLKILN_ACTION_JULIA: ${{ inputs.julia }}
        JLKILN_ACTION_CUDA: ${{ inputs.cuda }}
        JLKILN_ACTION_REGISTRIES: ${{ inputs.registries }}
        JLKILN_ACTION_PREPARE_CACHE: ${{ inputs.prepare-cache }}
        JLKILN_ACTION_KEY: ${{ inputs.key }}
        JLKILN_ACTION_SERVER: ${{ inputs.server }}
        JLKILN_ACTION_CA: ${{ inputs.ca }}
        JLKILN_ACTION_PATIENCE: ${{ inputs.patience }}
        JLKILN_ACTION_LOCKED: ${{ inputs.locked }}
        JLKILN_ACTION_FORCE: ${{ inputs.force }}
        JLKILN_ACTION_RECHECK: ${{ inputs.recheck }}
        JLKILN_ACTION_REQUIRE_ALL: ${{ inputs.require-all }}
        JLKILN_SIGNING_KEY: ${{ inputs.signing-key }}
        JLKILN_NATS_CREDENTIALS: ${{ inputs.credentials }}
        JLKILN_AWS_ROLE: ${{ inputs.aws-role }}
        GITHUB_TOKEN: ${{ inputs.token }}
    - id: windows
      if: runner.os == 'Windows' && inputs.command != 'install'
      shell: cmd
      run: '"%JLKILN_PROGRAM%" action'
      env:
        JLKILN_PROGRAM: ${{ steps.install-windows.outputs.program }}
        JLKILN_ACTION_COMMAND: ${{ inputs.command }}
        JLKILN_ACTION_DIRECTORY: ${{ inputs.directory }}
        JLKILN_ACTION_STORE: ${{ inputs.store }}
        JLKILN_ACTION_STAGING: ${{ inputs.staging }}
        JLKILN_ACTION_ORDER: ${{ inputs.order }}
        JLKILN_ACTION_TASKS: ${{ inputs.tasks }}
        JLKILN_ACTION_RESULTS: ${{ inputs.results }}
        JLKILN_ACTION_NAME: ${{ inputs.name }}
        JLKILN_ACTION_JULIA: ${{ inputs.julia }}
        JLKILN_ACTION_CUDA: ${{ inputs.cuda }}
        JLKILN_ACTION_REGISTRIES: ${{ inputs.registries }}
        JLKILN_ACTION_PREPARE_CACHE: ${{ inputs.prepare-cache }}
        JLKILN_ACTION_KEY: ${{ inputs.key }}
        JLKILN_ACTION_SERVER: ${{ inputs.server }}
        JLKILN_ACTION_CA: ${{ inputs.ca }}
        JLKILN_ACTION_PATIENCE: ${{ inputs.patience }}
        JLKILN_ACTION_LOCKED: ${{ inputs.locked }}
        JLKILN_ACTION_FORCE: ${{ inputs.force }}
        JLKILN_ACTION_RECHECK: ${{ inputs.recheck }}
        JLKILN_ACTION_REQUIRE_ALL: ${{ inputs.require-all }}
        JLKILN_SIGNING_KEY: ${{ inputs.signing-key }}
        JLKILN_NATS_CREDENTIALS: ${{ inputs.credentials }}
        JLKILN_AWS_ROLE: ${{ inputs.aws-role }}
        GITHUB_TOKEN: ${{ inputs.token }}
