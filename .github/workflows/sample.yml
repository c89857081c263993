# Builds the matrix's sample every week, so that a stack which stops building is noticed early.
# It publishes nothing.
name: Sample

on:
  schedule:
    - cron: "41 2 * * 6"
  workflow_dispatch:

permissions: {}

concurrency:
  group: sample

defaults:
  run:
    shell: bash

jobs:
  plan:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: read
    outputs:
      matrix: ${{ steps.plan.outputs.matrix }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: pip install .
      - name: Plan
        id: plan
        run: |
          matrix=$(opfactory plan --matrix --sample --format github)
          echo "matrix=$matrix" >>"$GITHUB_OUTPUT"

  build:
    name: ${{ matrix.name }}
    needs: plan
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
    runs-on: >-
      ${{ matrix.arch == 'aarch64' && (vars.RUNNER_AARCH64 || 'ubuntu-24.04-arm')
      || vars.RUNNER_X86_64 || 'ubuntu-24.04' }}
    timeout-minutes: 180
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Make room for torch and the toolchains
        if: runner.environment == 'github-hosted'
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - run: pip install .
      - name: Build
        env:
          SELECTIONS: ${{ matrix.selections }}
          OPFACTORY_CACHE: ${{ runner.temp }}/opfactory
        run: xargs -L 1 opfactory build --matrix --out dist <<<"$SELECTIONS"
      - name: Show the logs
        if: failure()
        run: tail -n 200 "$RUNNER_TEMP"/opfactory/logs/*.log
