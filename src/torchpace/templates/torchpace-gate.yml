# Fails a pull request that makes a benchmark slower.
name: torchpace gate
on: pull_request

permissions:
  contents: read

concurrency:
  group: torchpace-gate-${{ github.ref }}
  cancel-in-progress: true

env:
  # What pip installs torchpace from: a git URL or a wheel's URL.
  TORCHPACE_SOURCE: @SOURCE@
  ASV_CONFIG: @CONFIG@

jobs:
  compare:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 2 # the merge commit, and the base branch as its first parent
          submodules: recursive
      - uses: actions/setup-python@v5
        with:
          python-version: "@PYTHON@"
      - name: Install torchpace
        run: pip install "${TORCHPACE_SOURCE:?set the repository variable TORCHPACE_SOURCE}"
      - name: Compare with the base branch
        working-directory: @FOLDER@
        run: >-
          torchpace compare 'HEAD^' HEAD --config "$ASV_CONFIG" --markdown "$GITHUB_STEP_SUMMARY"
          --junit "$RUNNER_TEMP/torchpace/junit.xml" --json "$RUNNER_TEMP/torchpace/report.json"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: torchpace
          path: ${{ runner.temp }}/torchpace
