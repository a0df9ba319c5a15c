# Copy this into your own repository. It needs the secret ANTHROPIC_API_KEY, and a baseline committed at
# results/baselines/nightly.json. docs/nightly.md explains both.
name: nightly

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: nightly

jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 300
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0  # tasks mined from this repository start at its old commits
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install
        # Outside a checkout of scaffoldbench, install it from your pinned wheel or git URL instead.
        run: pip install --constraint requirements.lock .
      - name: Restore the history
        uses: actions/cache/restore@v4
        with:
          path: results/history
          key: nightly-history-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: nightly-history-
      - name: Run and gate
        # The model and the baseline are named, so that a missing key or file fails the job before it spends.
        run: >-
          scaffoldbench nightly
          --model anthropic/claude-sonnet-5-5
          --baseline results/baselines/nightly.json
          --out results/nightly-${{ github.run_id }}-${{ github.run_attempt }}
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
      - name: Show the summary
        if: always()
        run: find results -maxdepth 2 -name gate.md -exec cat {} + >> "$GITHUB_STEP_SUMMARY"
      - name: Keep the history
        if: always()
        uses: actions/cache/save@v4
        with:
          path: results/history
          key: nightly-history-${{ github.run_id }}-${{ github.run_attempt }}
      - name: Keep the run
        if: always()
        uses: actions/upload-artifact@v4
        with:
          name: nightly-${{ github.run_attempt }}
          path: results
