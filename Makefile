# Shortcuts only: installing and testing need no make.
.PHONY: setup test test-frameworks lint docs dist check-zig-build constraints bench stress test-cgroup2 test-kubernetes

setup:
	sh scripts/setup dev

test:
	sh scripts/test

# Inspect AI, Deep Agents and Pydantic AI, in .venv-frameworks.
test-frameworks: setup
	sh scripts/test-frameworks

lint: setup
	sh scripts/lint

# The manual as a site, in build/site. `.venv/bin/mkdocs serve` shows it while you write.
docs: setup
	.venv/bin/mkdocs build

# An sdist, and a wheel each for x86_64 and aarch64. Both have both machines' guests.
dist: setup
	FUMEHOOD_BUILD_ALL=1 FUMEHOOD_BUILD_FOR=x86_64 .venv/bin/python -m build
	FUMEHOOD_BUILD_ALL=1 FUMEHOOD_BUILD_FOR=aarch64 .venv/bin/python -m build

check-zig-build: setup
	sh scripts/check-zig-build

# Pins what .venv holds now.
constraints:
	.venv/bin/python -m pip list --format=freeze --exclude-editable --exclude pip >scripts/constraints.txt

# Beside the peers; then the scale and soak runs, and longer runs of the fuzzers and kill tests.
bench:
	benchmarks/run

stress: setup
	.venv/bin/python benchmarks/stress.py
	FUMEHOOD_TEST_FUZZ_EXAMPLES=2000 FUMEHOOD_TEST_KILL_POINTS=100 .venv/bin/pytest \
		tests/runtimes/guest tests/sandbox/agents/servers tests/sandbox/capabilities/network \
		tests/sandbox/holder/keeper tests/runtimes/broker/test_sanitized.py

# These two boot a qemu guest, so they are slow and outside CI. Each names the packages it lacks.
test-cgroup2: setup
	scripts/cgroup2-vm

test-kubernetes: setup
	scripts/kubernetes-cluster --node .venv/bin/pytest tests/runtimes/kubernetes tests/conformance
