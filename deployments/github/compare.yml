# Compares a pull request with its base, and comments on it. Copy it to .github/workflows/.
#
# Labels choose the work:
#   benchmark        every configured suite
#   benchmark:NAME   only that suite; give several for more
#   device:cuda      on that device (cpu, cuda or tpu); give several for one comparison on each
name: Compare

on:
  pull_request:
    types: [opened, reopened, synchronize, labeled]

concurrency:
  group: compare-${{ github.event.pull_request.number }}
  cancel-in-progress: true

permissions:
  contents: read

jobs:
  choose:
    # A benchmark runs the pull request's code, and nightbench is no sandbox, so forks are left out.
    if: github.event.pull_request.head.repo.full_name == github.repository
    runs-on: ubuntu-latest
    outputs:
      devices: ${{ steps.labels.outputs.devices }}
    steps:
      - id: labels
        env:
          LABELS: ${{ toJSON(github.event.pull_request.labels.*.name) }}
        run: |
          devices=$(jq -c 'if any(test("^benchmark(:|$)")) | not then []
            else [.[] | select(test("^device:(cpu|cuda|tpu)$")) | ltrimstr("device:")]
              | if length == 0 then ["cpu"] else . end end' <<<"$LABELS")
          echo "devices=$devices" >>"$GITHUB_OUTPUT"

  compare:
    needs: choose
    if: needs.choose.outputs.devices != '[]'
    strategy:
      fail-fast: false
      matrix:
        device: ${{ fromJSON(needs.choose.outputs.devices) }}
    runs-on: [self-hosted, "${{ matrix.device }}"] # with nightbench, jq and gh installed
    timeout-minutes: 120
    permissions:
      contents: read
      pull-requests: write
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 2 # the merge commit and its base
          persist-credentials: false
      - name: Measure the merge against its base
        env:
          LABELS: ${{ toJSON(github.event.pull_request.labels.*.name) }}
          DEVICE: ${{ matrix.device }}
          NIGHTBENCH_STORE: ${{ runner.temp }}/store
        # nightbench.toml has repo = "." under [project]. Exit code 1 is a regression, and 3 is inconclusive.
        run: |
          mapfile -t suites < <(jq -r '.[] | select(startswith("benchmark:")) | "--suite=" + ltrimstr("benchmark:")' <<<"$LABELS")
          nightbench compare HEAD^1 HEAD --device "$DEVICE" "${suites[@]}" --format markdown >"$RUNNER_TEMP/comparison.md"
      - name: Comment
        if: ${{ !cancelled() }}
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
          NUMBER: ${{ github.event.pull_request.number }}
        # GitHub refuses a summary over 1 MiB, and a comment over 65,536 characters.
        run: |
          cd "$RUNNER_TEMP"
          test -s comparison.md || exit 0
          head -c 1000000 comparison.md >>"$GITHUB_STEP_SUMMARY"
          head -c 65000 comparison.md >comment.md
          cmp -s comparison.md comment.md || printf '\n\nThe summary of the workflow run has more.\n' >>comment.md
          gh pr comment "$NUMBER" --body-file comment.md
