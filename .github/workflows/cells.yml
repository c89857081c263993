# Builds and publishes those cells of one profile that the index lacks. release.yml calls it.
name: Cells

on:
  workflow_call:
    inputs:
      profile:
        type: string
      only:
        type: string

permissions: {}

defaults:
  run:
    shell: bash

env:
  PROFILE: ${{ inputs.profile }}
  OPFACTORY_HOMEPAGE: ${{ github.server_url }}/${{ github.repository }}

jobs:
  plan:
    runs-on: ${{ vars.RUNNER_X86_64 || 'ubuntu-24.04' }}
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
      - run: pip install '.[s3]'
      - name: Plan
        id: plan
        env:
          ONLY: ${{ inputs.only }}
          INDEX: ${{ vars.INDEX }}
          INDEX_URL: ${{ secrets.INDEX_URL || vars.INDEX_URL }}
          AWS_ACCESS_KEY_ID: ${{ secrets.AWS_ACCESS_KEY_ID }}
          AWS_SECRET_ACCESS_KEY: ${{ secrets.AWS_SECRET_ACCESS_KEY }}
          AWS_DEFAULT_REGION: ${{ vars.AWS_DEFAULT_REGION || 'us-east-1' }}
          AWS_ENDPOINT_URL: ${{ vars.AWS_ENDPOINT_URL }}
        run: |
          : "${INDEX:?Set the repository variable INDEX to where wheels are published.}"
          [ -n "$AWS_ENDPOINT_URL" ] || unset AWS_ENDPOINT_URL
          read -ra only <<<"$ONLY"
          matrix=$(opfactory plan --matrix --format github ${PROFILE:+"--profile=$PROFILE"} \
            "${only[@]/#/--only=}" --skip-published "${INDEX_URL:-$INDEX}")
          echo "matrix=$matrix" >>"$GITHUB_OUTPUT"

  build:
    name: ${{ matrix.name }}
    needs: plan
    # GitHub fails a job whose matrix is empty, as it is when the index has every cell.
    if: fromJSON(needs.plan.outputs.matrix).include[0].name
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
    runs-on: >-
      ${{ matrix.arch == 'aarch64' && (vars.RUNNER_AARCH64 || 'ubuntu-24.04-arm')
      || vars.RUNNER_X86_64 || 'ubuntu-24.04' }}
    timeout-minutes: 360
    permissions:
      contents: read
      id-token: write
      attestations: write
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
      - run: pip install '.[s3]'
      - name: Build
        # Ends before the job must, which leaves time to publish the cells that are done.
        timeout-minutes: 330
        env:
          SELECTIONS: ${{ matrix.selections }}
          OPFACTORY_CACHE: ${{ runner.temp }}/opfactory
        run: >-
          xargs -L 1 opfactory build --matrix --out dist ${PROFILE:+"--profile=$PROFILE"}
          <<<"$SELECTIONS"
      - name: Attest provenance
        id: attest
        # Also after a failed cell: dist holds only verified wheels.
        if: ${{ !cancelled() && hashFiles('dist/packages/*manylinux*.whl') != '' }}
        uses: actions/attest-build-provenance@v3
        with:
          subject-path: dist/packages/ds_prebuilt_ops*.whl
      - name: Publish
        if: ${{ !cancelled() && steps.attest.outcome == 'success' }}
        env:
          INDEX: ${{ vars.INDEX }}
          INDEX_URL: ${{ secrets.INDEX_URL || vars.INDEX_URL }}
          AWS_ACCESS_KEY_ID: ${{ secrets.AWS_ACCESS_KEY_ID }}
          AWS_SECRET_ACCESS_KEY: ${{ secrets.AWS_SECRET_ACCESS_KEY }}
          AWS_DEFAULT_REGION: ${{ vars.AWS_DEFAULT_REGION || 'us-east-1' }}
          AWS_ENDPOINT_URL: ${{ vars.AWS_ENDPOINT_URL }}
          TWINE_USERNAME: ${{ secrets.TWINE_USERNAME }}
          TWINE_PASSWORD: ${{ secrets.TWINE_PASSWORD }}
          OPFACTORY_CACHE: ${{ runner.temp }}/opfactory
        run: |
          [ -n "$AWS_ENDPOINT_URL" ] || unset AWS_ENDPOINT_URL
          opfactory publish dist/packages/*.whl --to "$INDEX" ${INDEX_URL:+"--index-url=$INDEX_URL"}
      - name: Keep the logs
        if: failure()
        uses: actions/upload-artifact@v7
        with:
          name: logs-${{ inputs.profile }}-${{ strategy.job-index }}-${{ github.run_attempt }}
          path: ${{ runner.temp }}/opfactory/logs
          retention-days: 14
