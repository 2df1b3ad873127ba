  # Only this job has the key, and it runs none of the project's code. Failed cells are published too.
  publish:
    needs: [<< needs >>]
    if: ${{ !cancelled() && needs.plan.outputs.order != '' }}
    runs-on: ubuntu-24.04
    environment: jlkiln-publish
    permissions:
      checks: write
<% if is_github %>
      contents: write
      pages: write
<% endif %>
<% if not is_github %>
      contents: read
<% endif %>
      id-token: write
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
<% if is_github %>
      - if: vars.JLKILN_STAGING == ''
        uses: actions/download-artifact@v8
        with:
          pattern: jlkiln-*
          merge-multiple: true
          path: ${{ runner.temp }}/staging
<% endif %>
      - uses: << action >>
        with:
          command: publish
          directory: << directory >>
          order: ${{ needs.plan.outputs.order }}
          store: << store >>
          staging: << staging >>
          aws-role: ${{ vars.JLKILN_PUBLISH_ROLE }}
          signing-key: ${{ secrets.JLKILN_SIGNING_KEY }}
