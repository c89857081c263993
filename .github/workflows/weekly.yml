# Runs the slow tests, among them one with the newest DeepSpeed and torch on PyPI.
name: Weekly

on:
  schedule:
    - cron: "17 1 * * 0"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  plan:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    outputs:
      files: ${{ steps.list.outputs.files }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: List the files with slow tests
        id: list
        shell: bash
        run: |
          files=$(grep -rl --include='test_*.py' 'pytest.mark.slow' tests | sort | sed 's/.*/"&"/' | paste -sd,)
          echo "files=[$files]" >>"$GITHUB_OUTPUT"

  # A job for each file, as together they take longer than one job may.
  slow:
    needs: plan
    strategy:
      fail-fast: false
      matrix:
        file: ${{ fromJSON(needs.plan.outputs.files) }}
    uses: ./.github/workflows/real.yml
    with:
      tests: slow
      files: ${{ matrix.file }}
