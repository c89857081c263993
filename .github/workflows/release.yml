# Builds and publishes the cells that the index lacks. docs/operate/automation.md lists its settings.
name: Release

on:
  release:
    types: [published]
  workflow_dispatch:
    inputs:
      profile:
        description: A profile of matrix.yaml. Empty for `exact`.
        type: string
      only:
        description: Keep only such cells, like torch=2.14.1 python=3.11,3.12
        type: string

permissions: {}

# A second run of the same work waits, and so plans against what the first has published.
# GitHub cancels a waiting run for a later one in its group, so other work has another group.
concurrency:
  group: release-${{ github.ref }}-${{ github.event_name }}-${{ inputs.profile }}-${{ inputs.only }}

jobs:
  cells:
    uses: ./.github/workflows/cells.yml
    with:
      profile: ${{ inputs.profile || 'exact' }}
      only: ${{ inputs.only }}
    secrets: inherit
    permissions:
      contents: read
      id-token: write
      attestations: write
