  # Only this job has the key, and it runs none of the project's code. Failed cells are published too.
  publish:
    needs: [%NEEDS%]
    if: ${{ !cancelled() && needs.plan.outputs.order != '' }}
    runs-on: ubuntu-24.04
    environment: jlkiln-publish
    permissions:
      checks: write
      contents: read
      id-token: write
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: %ACTION%
        with:
          command: publish
          directory: %DIRECTORY%
          order: ${{ needs.plan.outputs.order }}
          store: ${{ vars.JLKILN_STORE }}
          staging: ${{ vars.JLKILN_STAGING }}
          aws-role: ${{ vars.JLKILN_PUBLISH_ROLE }}
          signing-key: ${{ secrets.JLKILN_SIGNING_KEY }}
