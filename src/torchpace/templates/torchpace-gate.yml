# Fails a pull request that makes a benchmark slower.
name: torchpace gate
on: @WHEN@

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
          python-version: @PYTHONS@
      - name: Install torchpace
        run: pip install "${TORCHPACE_SOURCE:?set the repository variable TORCHPACE_SOURCE}"
      - name: Take torch's CPU build, unless there is a GPU
        run: nvidia-smi -L || echo UV_TORCH_BACKEND=cpu >> "$GITHUB_ENV"
      - uses: actions/cache@v4
        with:
          path: ~/.cache/torchpace/downloads
          key: torchpace-${{ runner.os }}-${{ runner.arch }}-${{ hashFiles('**/*.lock', '**/requirements*.txt', '**/pyproject.toml', '**/releases.json') }}
          restore-keys: torchpace-${{ runner.os }}-${{ runner.arch }}-
      - name: Compare with the base branch
        working-directory: @FOLDER@
        run: >-
          torchpace compare 'HEAD^' HEAD --config "$ASV_CONFIG"
          --markdown "$RUNNER_TEMP/torchpace/summary.md"
          --junit "$RUNNER_TEMP/torchpace/junit.xml" --json "$RUNNER_TEMP/torchpace/report.json"
      - name: Show the report
        if: ${{ !cancelled() }}
        run: cat "$RUNNER_TEMP/torchpace/summary.md" >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: torchpace
          path: ${{ runner.temp }}/torchpace
