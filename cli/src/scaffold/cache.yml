<% macro cached_paths() %>
          path: |
            ${{ env.JLKILN_HOME }}/toolchains
            ${{ env.JLKILN_HOME }}/cache-v1
<%- endmacro %>
<% macro restore_cache(name) %>
      # A self-hosted runner keeps its caches by itself.
      - if: runner.environment != 'self-hosted'
        shell: bash
        run: echo "JLKILN_HOME=${JLKILN_HOME:-$RUNNER_TOOL_CACHE/jlkiln}" >> "$GITHUB_ENV"
      - id: cache
        if: runner.environment != 'self-hosted'
        uses: actions/cache/restore@v6
        with:
<< cached_paths() >>
          key: << name >>
          restore-keys: << name >>
<%- endmacro %>
<% macro save_cache(name, step) %>
      # The key changes only with what is cached. What a failed build has precompiled is saved too.
      - if: ${{ always() && steps.<< step >>.outputs.cache-key != '' && !endsWith(steps.cache.outputs.cache-matched-key, steps.<< step >>.outputs.cache-key) }}
        uses: actions/cache/save@v6
        with:
<< cached_paths() >>
          key: << name >>${{ steps.<< step >>.outputs.cache-key }}
<%- endmacro %>
