# Runs tests that use real torch, DeepSpeed and compilers. test.yml and weekly.yml call it.
name: Real

on:
  workflow_call:
    inputs:
      tests:
        description: What pytest's -m is given.
        type: string
        required: true
      files:
        type: string

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 360
    env:
      OPFACTORY_TEST_CACHE: ${{ github.workspace }}/.venv/cache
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
      # Only downloads: with compiled objects kept, the tests would compile nothing.
      - uses: actions/cache@v4
        with:
          key: downloads-${{ runner.arch }}-${{ hashFiles('recipes/*.yaml') }}
          path: |
            .venv/cache/CACHEDIR.TAG
            .venv/cache/conda-downloads
            .venv/cache/sdists
      - name: Test
        env:
          TESTS: ${{ inputs.tests }}
          FILES: ${{ inputs.files }}
        run: bash .ci/run -m "$TESTS" ${FILES:+"$FILES"}
