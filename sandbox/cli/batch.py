"""`fumehood batch`."""

import os
from pathlib import Path

import click

from fumehood.cli import artifacts
from fumehood.cli.foreground import PASSED_ON, handling, leave
from fumehood.cli.options import SandboxOptions, json_option, sandbox_options
from fumehood.cli.printing import STDIN, print_json, print_text, say
from fumehood.policies.errors import UsageError


@click.command()
@sandbox_options
@click.option(
    "-j", "--jobs", type=int, metavar="N", help="Sandboxes at once. Default: the CPUs, up to 8."
)
@artifacts.collect_option
@artifacts.out_option
@click.option("--junit", metavar="FILE", help="Also write a JUnit XML report.")
@json_option
@click.argument("file")
def batch(
    options: SandboxOptions,
    jobs: int | None,
    collect: tuple[str, ...],
    out: str | None,
    junit: str | None,
    as_json: bool,
    file: str,
) -> int:
    """Run a file of tool calls in parallel, each in a fresh sandbox.

    Each line of FILE, or of stdin for -, is {"id": ..., "tool": ..., "arguments": {...}}.
    Writes to the workspace are thrown away. It exits with 0 if every line succeeds, else 1.
    """
    from fumehood.agents.batch import reports as batch_reports
    from fumehood.agents.batch.reading import MAX_BYTES, read_calls
    from fumehood.agents.batch.runner import Batch, on_overlay
    from fumehood.api.pool import worker_count

    if options.forward:
        raise UsageError("a batch's sandboxes cannot share a port; remove --forward")
    sandboxes = worker_count("--jobs", jobs)
    calls = read_calls(_read(file, MAX_BYTES + 1))
    config, policy = on_overlay(*options.resolve())
    artifacts.prepare_collection(collect, out)
    if junit is not None:
        if os.path.realpath(junit) == os.path.realpath(file):
            raise UsageError("--junit names the batch itself; give another file")
        _write_junit(junit, b"")  # fails before the work, and leaves no earlier run's report
    job = Batch(calls, config, collect, out)
    try:
        with handling(PASSED_ON, leave):
            job.run(sandboxes)
    finally:
        if junit is not None:
            name = "stdin" if file == "-" else Path(file).stem
            _write_junit(junit, batch_reports.as_junit(job.reports, name))
        if as_json:
            print_json(batch_reports.as_json(job.reports, policy.digest))
        else:
            print_text("\n".join(batch_reports.as_lines(job.reports)))
    if out and not any(outcome.collected for outcome in job.reports):
        say(f"no file was collected for {', '.join(collect)}")
    return int(any(outcome.status != "passed" for outcome in job.reports))


def _read(file: str, most: int) -> bytes:
    try:
        with open(STDIN if file == "-" else file, "rb", closefd=file != "-") as stream:
            return stream.read(most)
    except OSError as error:
        raise UsageError(f"cannot read the batch {file!r}: {error.strerror}") from None


def _write_junit(path: str, document: bytes) -> None:
    try:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_bytes(document)
    except OSError as error:
        raise UsageError(f"--junit: cannot write {path!r}: {error.strerror}") from None
