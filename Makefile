# Shortcuts only: installing and testing need no make.
.PHONY: setup test lint dist check-zig-build constraints

setup:
	sh scripts/setup dev

test:
	sh scripts/test

lint: setup
	sh scripts/lint

# An sdist, and one wheel for x86_64 and aarch64.
dist: setup
	FUMEHOOD_BUILD_ALL=1 .venv/bin/python -m build

check-zig-build: setup
	sh scripts/check-zig-build

# Pins what .venv holds now.
constraints:
	.venv/bin/python -m pip list --format=freeze --exclude-editable --exclude pip >scripts/constraints.txt
