# Keeps one comment on a pull request up to date with the gate's report. The gate runs the pull
# request's code and can't write. This can write, and runs none of that code.
name: torchpace comment
on:
  workflow_run:
    workflows: [torchpace gate]
    types: [completed]

permissions:
  actions: read
  pull-requests: write

concurrency: torchpace-comment-${{ github.event.workflow_run.head_sha }}

jobs:
  comment:
    if: github.event.workflow_run.event == 'pull_request' && github.event.workflow_run.conclusion != 'cancelled'
    runs-on: ubuntu-latest
    timeout-minutes: 10
    env:
      GH_TOKEN: ${{ github.token }}
      GH_REPO: ${{ github.repository }}
      RUN: ${{ github.event.workflow_run.id }}
      RUN_URL: ${{ github.event.workflow_run.html_url }}
      COMMIT: ${{ github.event.workflow_run.head_sha }}
      OUTCOME: ${{ github.event.workflow_run.conclusion }}
      MARK: <!-- torchpace -->
    steps:
      - name: Write the comment
        working-directory: ${{ runner.temp }}
        run: |
          gh run download "$RUN" --name torchpace --dir report || true
          {
            printf '%s\nThe [torchpace gate](%s) on %s: %s.\n\n' "$MARK" "$RUN_URL" "$COMMIT" "$OUTCOME"
            if [ -f report/summary.md ] && [ ! -L report/summary.md ]; then head -c 65000 report/summary.md; fi
          } > comment.md
          # GitHub says which pull request it is, since the report could name any.
          gh api --paginate "repos/$GH_REPO/pulls" --jq '.[] | select(.head.sha == env.COMMIT) | .number' |
            while read -r number; do
              own='.[] | select(.user.login == "github-actions[bot]" and (.body | startswith(env.MARK))) | .id'
              id=$(gh api --paginate "repos/$GH_REPO/issues/$number/comments" --jq "$own" | tail -n 1)
              if [ -n "$id" ]; then
                gh api --silent --method PATCH "repos/$GH_REPO/issues/comments/$id" --field body=@comment.md
              else
                gh api --silent "repos/$GH_REPO/issues/$number/comments" --field body=@comment.md
              fi
            done
