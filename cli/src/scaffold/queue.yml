  plan:
    name: submit
    runs-on: ubuntu-24.04
    permissions:
      contents: read
      id-token: write
    outputs:
      order: ${{ steps.submit.outputs.order }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
          lfs: true
          # The tags say which commit is a release.
          fetch-depth: 0
          filter: blob:none
      - id: submit
        uses: << action >>
        with:
          command: submit
          directory: << directory >>
          store: ${{ vars.JLKILN_STORE }}
          staging: ${{ vars.JLKILN_STAGING }}
          aws-role: ${{ vars.JLKILN_BUILD_ROLE }}
          registries: ${{ vars.JLKILN_REGISTRIES }}
          server: ${{ vars.JLKILN_NATS_SERVER }}
          credentials: ${{ secrets.JLKILN_NATS_CREDENTIALS }}

