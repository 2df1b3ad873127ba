<% if is_github %>
  # Sources, images and results go from job to job as artifacts, so that only `publish` need write to the repository.
<% endif %>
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
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
          lfs: true
          # The tags say which commit is a release.
          fetch-depth: 0
          filter: blob:none
<< restore_cache("jlkiln-plan-") >>
      - id: stage
        uses: << action >>
        with:
          command: stage
          directory: << directory >>
          store: << store >>
          staging: << staging >>
          aws-role: ${{ vars.JLKILN_BUILD_ROLE }}
          registries: ${{ vars.JLKILN_REGISTRIES }}
          prepare-cache: ${{ runner.environment != 'self-hosted' }}
<< save_cache("jlkiln-plan-", "stage") >>
<% if is_github %>
      - if: vars.JLKILN_STAGING == ''
        uses: actions/upload-artifact@v7
        with:
          name: jlkiln-order
          path: ${{ runner.temp }}/staging
          compression-level: 0
          retention-days: 7
          overwrite: true
<% endif %>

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
<% if is_github %>
      - if: vars.JLKILN_STAGING == ''
        uses: actions/download-artifact@v8
        with:
          pattern: jlkiln-order
          merge-multiple: true
          path: ${{ runner.temp }}/staging
<% endif %>
<< restore_cache("${{ matrix.job.cache }}") >>
      - id: job
        uses: << action >>
        with:
          command: job
          order: ${{ needs.plan.outputs.order }}
          tasks: ${{ matrix.job.tasks }}
          staging: << staging >>
          aws-role: ${{ vars.JLKILN_BUILD_ROLE }}
<% if is_github %>
          results: ${{ runner.temp }}/results
<% endif %>
          registries: ${{ vars.JLKILN_REGISTRIES }}
          prepare-cache: ${{ runner.environment != 'self-hosted' }}
<< save_cache("${{ matrix.job.cache }}", "job") >>
<% if is_github %>
      - if: ${{ !cancelled() && vars.JLKILN_STAGING == '' }}
        uses: actions/upload-artifact@v7
        with:
          name: jlkiln-${{ matrix.job.id }}
          path: ${{ runner.temp }}/results
          compression-level: 0
          retention-days: 7
          overwrite: true
<% endif %>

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
<% if is_github %>
      - if: vars.JLKILN_STAGING == ''
        uses: actions/download-artifact@v8
        with:
          pattern: jlkiln-{${{ matrix.job.builds }},order}
          merge-multiple: true
          path: ${{ runner.temp }}/staging
<% endif %>
<< restore_cache("${{ matrix.job.cache }}") >>
      - uses: << action >>
        with:
          command: job
          order: ${{ needs.plan.outputs.order }}
          tasks: ${{ matrix.job.tasks }}
          staging: << staging >>
          aws-role: ${{ vars.JLKILN_BUILD_ROLE }}
<% if is_github %>
          results: ${{ runner.temp }}/results
<% endif %>
<% if is_github %>
      - if: ${{ !cancelled() && vars.JLKILN_STAGING == '' }}
        uses: actions/upload-artifact@v7
        with:
          name: jlkiln-${{ matrix.job.id }}
          path: ${{ runner.temp }}/results
          compression-level: 0
          retention-days: 7
          overwrite: true
<% endif %>

