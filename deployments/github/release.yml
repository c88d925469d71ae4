# Makes a version's tag, but only if the release gate passes. Copy it to .github/workflows/.
#
# GitHub cannot hold back a tag that is already pushed, so this workflow is what makes the tag. To make it the only
# way, add a ruleset that restricts the creation of v* tags, let a deploy key with write access bypass it, and keep
# that key as the secret RELEASE_KEY. A tag pushed with the key also starts the workflows that publish on tags.
name: Release

on:
  workflow_dispatch:
    inputs:
      version:
        description: The tag to make, such as v1.4.0
        required: true
      baseline:
        description: The revision to compare with. Leave it empty for the last release that passed.

concurrency: release

permissions:
  contents: read

env:
  VERSION: ${{ inputs.version }}

jobs:
  gate:
    runs-on: [self-hosted, nightbench] # with nightbench installed, and in reach of the store and the Prefect server
    timeout-minutes: 720
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # the baseline is an older tag
          persist-credentials: false
      - name: Measure and judge
        env:
          BASELINE: ${{ inputs.baseline }}
          NIGHTBENCH_STORE: ${{ vars.NIGHTBENCH_STORE }} # one that outlasts the checkout
          PREFECT_API_URL: ${{ vars.PREFECT_API_URL }} # empty without a fleet
          PREFECT_API_AUTH_STRING: ${{ secrets.PREFECT_API_AUTH_STRING }}
          SLACK_WEBHOOK_URL: ${{ secrets.SLACK_WEBHOOK_URL }}
        # nightbench.toml has repo = "." under [project]. Only a pass exits with 0.
        run: |
          git check-ref-format "refs/tags/$VERSION"
          test -z "$(git tag --list -- "$VERSION")" || { echo "::error::The tag exists already."; exit 1; }
          nightbench release "$GITHUB_SHA" --label="$VERSION" ${BASELINE:+"--baseline=$BASELINE"} --output "$RUNNER_TEMP/gate"
      - name: Show the report # of which GitHub takes 1 MiB
        if: ${{ !cancelled() }}
        run: test ! -f "$RUNNER_TEMP/gate/gate.md" || head -c 1000000 "$RUNNER_TEMP/gate/gate.md" >>"$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: gate
          path: ${{ runner.temp }}/gate

  tag:
    needs: gate
    runs-on: ubuntu-latest
    permissions:
      contents: write # for when there is no RELEASE_KEY
    steps:
      - uses: actions/checkout@v5
        with:
          ssh-key: ${{ secrets.RELEASE_KEY }}
      - run: git push origin "$GITHUB_SHA:refs/tags/$VERSION"
