# Builds the portable wheels for each new release of DeepSpeed, and publishes them.
# docs/operate/automation.md lists its settings. PyPI trusts this file by its name.
name: Daily

on:
  schedule:
    - cron: "23 6 * * *"
  workflow_dispatch:
    inputs:
      yank:
        description: A revision of the portable wheel to yank, like 7. Empty for none.
        type: string
      reason:
        description: What installers tell their users of that yank.
        type: string

permissions: {}

concurrency:
  group: daily

defaults:
  run:
    shell: bash

env:
  GH_REPO: ${{ github.repository }}
  OPFACTORY_HOMEPAGE: ${{ github.server_url }}/${{ github.repository }}

jobs:
  prepare:
    # A fork that has set neither does nothing.
    if: vars.INDEX || vars.PYPI
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Make the release that keeps the index
        env:
          GH_TOKEN: ${{ github.token }}
        run: .github/scripts/kept-index create

  # It runs DeepSpeed's newest code, so it has no secret and can write nothing.
  build:
    needs: prepare
    strategy:
      fail-fast: false
      matrix:
        arch: [x86_64, aarch64]
    runs-on: >-
      ${{ matrix.arch == 'aarch64' && (vars.RUNNER_AARCH64 || 'ubuntu-24.04-arm')
      || vars.RUNNER_X86_64 || 'ubuntu-24.04' }}
    timeout-minutes: 360
    permissions:
      contents: read
    env:
      ARCH: ${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          cache: pip
      - name: Make room for torch and the toolchains
        if: runner.environment == 'github-hosted'
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - run: pip install .
      - name: Restore the objects
        uses: actions/cache/restore@v4
        with:
          key: objects-${{ matrix.arch }}-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: objects-${{ matrix.arch }}-
          path: |
            ${{ runner.temp }}/opfactory/CACHEDIR.TAG
            ${{ runner.temp }}/opfactory/objects
      - name: Restore the index
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          .github/scripts/kept-index restore "*$ARCH.*"
          [ ! -e "kept/$ARCH.tar" ] || tar --extract --file "kept/$ARCH.tar"
          opfactory reindex dist
      - name: Build
        id: build
        # Ends before the job must, which leaves time to keep the objects for the next run.
        timeout-minutes: 330
        env:
          OPFACTORY_CACHE: ${{ runner.temp }}/opfactory
        run: opfactory build --matrix --upgrade --only python=any --only "arch=$ARCH"
      - name: Set out what is new
        # Also after a failure: a wheel that lacks one op is published, and dist holds only verified ones.
        if: ${{ !cancelled() && steps.build.outcome != 'skipped' }}
        run: |
          shopt -s nullglob
          mkdir new
          for wheel in dist/packages/ds_prebuilt_ops_portable-*.whl; do
            [ -e "kept/${wheel##*/}" ] || cp "$wheel" "$wheel.json" new
          done
          for wheel in dist/packages/ds_prebuilt_ops_supplement_*.whl; do
            [ -e "kept/${wheel##*/}" ] || cp "$wheel" new
          done
          # What the next build goes by. On a quiet day it has the same bytes, and is not saved again.
          tar --create --file "new/$ARCH.tar" --sort=name --mtime=@0 --ignore-failed-read \
            matrix.lock dist/.attempts
          opfactory status >"new/$ARCH.txt"
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() && steps.build.outcome != 'skipped' }}
        with:
          name: new-${{ matrix.arch }}
          path: new
          overwrite: true
          retention-days: 7
      - name: Keep the objects
        if: ${{ !cancelled() && (steps.build.outcome == 'failure' || hashFiles('new/*.whl') != '') }}
        uses: actions/cache/save@v4
        with:
          key: objects-${{ matrix.arch }}-${{ github.run_id }}-${{ github.run_attempt }}
          path: |
            ${{ runner.temp }}/opfactory/CACHEDIR.TAG
            ${{ runner.temp }}/opfactory/objects
      - name: Keep the logs
        if: failure()
        uses: actions/upload-artifact@v7
        with:
          name: logs-${{ matrix.arch }}-${{ github.run_attempt }}
          path: ${{ runner.temp }}/opfactory/logs
          retention-days: 14

  # It goes by the whole index, so a later run completes what an earlier one could not publish.
  publish:
    needs: [prepare, build]
    if: ${{ !cancelled() && needs.prepare.result == 'success' }}
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: write
      id-token: write
      attestations: write
    outputs:
      projects: ${{ steps.lacking.outputs.projects }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          cache: pip
      - run: pip install '.[s3]'
      - uses: actions/download-artifact@v7
        with:
          pattern: new-*
          merge-multiple: true
          path: new
      - name: Attest provenance
        if: hashFiles('new/*.whl') != ''
        uses: actions/attest-build-provenance@v3
        with:
          subject-path: new/*.whl
      - name: Add to the index, and keep it
        env:
          GH_TOKEN: ${{ github.token }}
          YANK: ${{ inputs.yank }}
          REASON: ${{ inputs.reason }}
        run: |
          shopt -s nullglob
          .github/scripts/kept-index restore "*"
          # A new wheel may require an earlier one's supplement, which must lie beside it.
          mkdir -p new
          for file in kept/ds_prebuilt_ops_supplement_*.whl; do cp "$file" new; done
          wheels=(dist/packages/ds_prebuilt_ops_portable-*.whl new/*.whl)
          if [ -n "${wheels[*]}" ]; then
            opfactory publish "${wheels[@]}" --to dist
            [ -z "$YANK" ] || opfactory yank "ds-prebuilt-ops-portable==$YANK" "--reason=$REASON"
            twine check --strict dist/packages/*.whl dist/packages/*.tar.gz
          fi
          .github/scripts/kept-index save
      - name: Find what PyPI lacks
        id: lacking
        if: vars.PYPI
        env:
          SIMPLE: https://${{ vars.PYPI == 'test' && 'test.' || '' }}pypi.org/simple
        run: |
          projects=$(python -m opfactory.index.pypi dist "$SIMPLE" pypi)
          echo "projects=$projects" >>"$GITHUB_OUTPUT"
      - uses: actions/upload-artifact@v7
        if: hashFiles('pypi/*/*') != ''
        with:
          name: pypi
          path: pypi
          overwrite: true
          retention-days: 7
      - name: Publish to INDEX
        if: vars.INDEX && hashFiles('dist/packages/*manylinux*.whl') != ''
        env:
          INDEX: ${{ vars.INDEX }}
          INDEX_URL: ${{ secrets.INDEX_URL || vars.INDEX_URL }}
          AWS_ACCESS_KEY_ID: ${{ secrets.AWS_ACCESS_KEY_ID }}
          AWS_SECRET_ACCESS_KEY: ${{ secrets.AWS_SECRET_ACCESS_KEY }}
          AWS_DEFAULT_REGION: ${{ vars.AWS_DEFAULT_REGION || 'us-east-1' }}
          AWS_ENDPOINT_URL: ${{ vars.AWS_ENDPOINT_URL }}
          TWINE_USERNAME: ${{ secrets.TWINE_USERNAME }}
          TWINE_PASSWORD: ${{ secrets.TWINE_PASSWORD }}
        run: |
          [ -n "$AWS_ENDPOINT_URL" ] || unset AWS_ENDPOINT_URL
          opfactory publish dist/packages/*.whl --to "$INDEX" ${INDEX_URL:+"--index-url=$INDEX_URL"}

  # Trusted publishing does not work in a reusable workflow, so this job has to stay in this file.
  pypi:
    needs: publish
    if: ${{ !cancelled() && fromJSON(needs.publish.outputs.projects || '[]')[0] }}
    strategy:
      max-parallel: 1
      matrix:
        project: ${{ fromJSON(needs.publish.outputs.projects) }}
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    # One for each project, as PyPI may refuse two pending publishers that are alike.
    environment: ${{ matrix.project }}
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v7
        with:
          name: pypi
          path: pypi
      - uses: pypa/gh-action-pypi-publish@release/v1
        with:
          packages-dir: pypi/${{ matrix.project }}
          repository-url: https://${{ vars.PYPI == 'test' && 'test' || 'upload' }}.pypi.org/legacy/
          attestations: true
          # For a job that is run again, after it had uploaded some of its files.
          skip-existing: true

  report:
    needs: [prepare, build, publish, pypi]
    if: failure()
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      issues: write
    steps:
      - uses: actions/download-artifact@v7
        continue-on-error: true
        with:
          pattern: new-*
          merge-multiple: true
          path: new
      - name: Open or update the issue
        env:
          GH_TOKEN: ${{ github.token }}
          TITLE: The daily build failed
          RUN: ${{ github.server_url }}/${{ github.repository }}/actions/runs/${{ github.run_id }}
        run: |
          shopt -s nullglob
          printf 'The last run that failed: %s\n' "$RUN" >issue.md
          for status in new/*.txt; do
            # Indented, so that a compiler's words stay text. GitHub limits an issue's length.
            printf '\n%s:\n\n' "$(basename "$status" .txt)" >>issue.md
            sed -n '1,100s/^/    /p' "$status" | cut -c -300 >>issue.md
          done
          issue=$(gh issue list --app github-actions --search "\"$TITLE\" in:title" \
            --json number --jq '.[0].number // empty')
          if [ -n "$issue" ]; then
            gh issue edit "$issue" --body-file issue.md
          else
            gh issue create --title "$TITLE" --body-file issue.md
          fi
