  plan:
    runs-on: ubuntu-24.04
    permissions:
      contents: read
      id-token: write
    outputs:
      order: ${{ steps.stage.outputs.order }}
      builds: ${{ steps.stage.outputs.builds }}
      checks: ${{ steps.stage.outputs.checks }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - id: stage
        uses: %ACTION%
        with:
          command: stage
          directory: %DIRECTORY%
          store: ${{ vars.JLKILN_STORE }}
          staging: ${{ vars.JLKILN_STAGING }}
          aws-role: ${{ vars.JLKILN_BUILD_ROLE }}

  build:
    name: build ${{ matrix.job.name }}
    needs: plan
    if: needs.plan.outputs.builds != '[]'
    strategy:
      fail-fast: false
      matrix:
        job: ${{ fromJSON(needs.plan.outputs.builds) }}
    runs-on: ${{ matrix.job.labels }}
    permissions:
      id-token: write
    steps:
      - uses: %ACTION%
        with:
          command: job
          order: ${{ needs.plan.outputs.order }}
          tasks: ${{ matrix.job.tasks }}
          staging: ${{ vars.JLKILN_STAGING }}
          aws-role: ${{ vars.JLKILN_BUILD_ROLE }}

  check:
    name: check ${{ matrix.job.name }}
    needs: [plan, build]
    if: ${{ !cancelled() && needs.plan.result == 'success' && needs.plan.outputs.checks != '[]' }}
    strategy:
      fail-fast: false
      matrix:
        job: ${{ fromJSON(needs.plan.outputs.checks) }}
    runs-on: ${{ matrix.job.labels }}
    permissions:
      id-token: write
    steps:
      - uses: %ACTION%
        with:
          command: job
          order: ${{ needs.plan.outputs.order }}
          tasks: ${{ matrix.job.tasks }}
          staging: ${{ vars.JLKILN_STAGING }}
          aws-role: ${{ vars.JLKILN_BUILD_ROLE }}

