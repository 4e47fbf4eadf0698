#!/bin/sh
# A CI job. Run it in this folder; the report and the built files go to results/.
set -eu
fumehood policy audit policy.toml --fail-on medium
fumehood batch checks.jsonl --policy policy.toml \
    --junit results/junit.xml --collect 'dist/*' --out results
