  # Only this job has the key, and it runs none of the project's code. Failed cells are published too.
  publish:
    needs: [%NEEDS%]
    if: ${{ !cancelled() && needs.plan.outputs.order != '' }}
    runs-on: ubuntu-24.04
    environment: jlkiln-publish
    permissions:
      checks: write
#if github
      contents: write
      pages: write
#end
#if s3
      contents: read
#end
      id-token: write
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
#if github
      - if: vars.JLKILN_STAGING == ''
        uses: actions/download-artifact@v4
        with:
          pattern: jlkiln-*
          merge-multiple: true
          path: ${{ runner.temp }}/staging
#end
      - uses: %ACTION%
        with:
          command: publish
          directory: %DIRECTORY%
          order: ${{ needs.plan.outputs.order }}
          store: %STORE%
          staging: %STAGING%
          aws-role: ${{ vars.JLKILN_PUBLISH_ROLE }}
          signing-key: ${{ secrets.JLKILN_SIGNING_KEY }}
