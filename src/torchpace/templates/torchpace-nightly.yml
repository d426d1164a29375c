# Measures the newest commit each night and publishes the dashboard. Results are kept on the branch
# torchpace-results. Under Settings > Pages, choose GitHub Actions as the source.
name: torchpace nightly
on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency: torchpace-nightly

env:
  # What pip installs torchpace from: a git URL or a wheel's URL.
  TORCHPACE_SOURCE: @SOURCE@
  ASV_CONFIG: @CONFIG@
  TORCHPACE_MACHINE: github
  RESULTS: @RESULTS@

jobs:
  measure:
    runs-on: ubuntu-latest
    permissions:
      contents: write
    defaults:
      run:
        working-directory: @FOLDER@
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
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
      - name: Fetch the stored results
        run: |
          store="$RUNNER_TEMP/stored"
          if git rev-parse --verify --quiet origin/torchpace-results; then
            git worktree add --detach "$store" origin/torchpace-results
          else
            git worktree add --detach --no-checkout "$store"
            git -C "$store" switch --orphan torchpace-results
          fi
          # With the pins, older commits keep the packages that they were first measured with.
          mkdir -p "$RESULTS" "$store/results" "$store/pins" ~/.cache/torchpace/pins
          cp -R "$store/results/." "$RESULTS"
          cp -R "$store/pins/." ~/.cache/torchpace/pins
      - name: Measure
        id: measure
        continue-on-error: true # one failed case must not cost the others their results
        run: @UPDATE@torchpace run --config "$ASV_CONFIG"
      - name: Store the results
        run: |
          cp -R "$RESULTS/." "$RUNNER_TEMP/stored/results"
          cp -R ~/.cache/torchpace/pins/. "$RUNNER_TEMP/stored/pins"
          cd "$RUNNER_TEMP/stored"
          git add --force .
          git diff --cached --quiet && exit 0
          git -c user.name=torchpace -c user.email=torchpace@localhost commit -m "Add results"
          git push origin HEAD:refs/heads/torchpace-results
      - name: Publish
        run: torchpace publish --config "$ASV_CONFIG"
      - uses: actions/upload-pages-artifact@v3
        with:
          path: @SITE@
    outputs:
      outcome: ${{ steps.measure.outcome }}

  deploy:
    needs: measure
    runs-on: ubuntu-latest
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - id: deploy
        uses: actions/deploy-pages@v4
      - name: Report failed cases
        if: needs.measure.outputs.outcome != 'success'
        run: echo "::error::Some cases failed; see the step Measure" && exit 1
