# For .github/workflows/. It passes actionlint, and has not been run on GitHub.
name: checks
on: [push, pull_request]
permissions:
  contents: read
jobs:
  checks:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false # else the token is in .git/config, which commands can read
      - name: Install fumehood
        env:
          SOURCE: ${{ vars.FUMEHOOD_SOURCE }} # git+https://HOST/OWNER/fumehood@COMMIT
        run: |
          python3 -m venv "$RUNNER_TEMP/fumehood"
          "$RUNNER_TEMP/fumehood/bin/pip" install "$SOURCE"
          echo "$RUNNER_TEMP/fumehood/bin" >> "$GITHUB_PATH"
      - name: Allow user namespaces
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - name: Run the checks
        run: >-
          fumehood batch checks.jsonl --policy policy.toml --junit results/junit.xml
          --collect 'dist/*' --out results
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: results
          path: results
