"""`fumehood batch`."""

import argparse
import os
from pathlib import Path

import click

from fumehood.agents.batch import outputs, reading, reports, runner
from fumehood.api.pool import worker_count
from fumehood.cli import artifacts
from fumehood.cli.foreground import PASSED_ON, handling, leave
from fumehood.cli.options import SandboxOptions, json_option, sandbox_options
from fumehood.cli.printing import STDIN, print_json, print_text, say
from fumehood.policies.errors import FumehoodError, UsageError


class _BatchCommand(click.Command):
    """Invalidates an earlier run's results before parsing, so that a failure cannot leave them."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if not ctx.resilient_parsing and not set(args) & set(ctx.help_option_names):
            # click stops at the first bad argument, so find the output paths with a lenient parser.
            lenient = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
            lenient.add_argument("--junit", nargs="?")
            lenient.add_argument("--out", nargs="?")
            found, others = lenient.parse_known_args(args)
            if found.junit:
                outputs.withdraw_junit(found.junit)
            for word in filter(None, others if found.out else ()):  # one of them is FILE
                outputs.withdraw_folders(found.out, word)
        return super().parse_args(ctx, args)


@click.command(cls=_BatchCommand)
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
    if options.forward:
        raise UsageError("a batch's sandboxes cannot share a port; remove --forward")
    sandboxes = worker_count("--jobs", jobs)
    calls = reading.read_calls(_read(file, reading.MAX_BYTES + 1))
    artifacts.prepare_collection(collect, out)
    if junit is not None:
        if os.path.realpath(junit) == os.path.realpath(file):
            raise UsageError("--junit names the batch itself; give another file")
        outputs.mark_unfinished(junit)  # a path that cannot be written fails before the work
    if out:
        outputs.reserve_folders(out, file, (call.folder_name for call in calls))
    try:
        config, policy = runner.on_overlay(*options.resolve())
    except FumehoodError as error:
        if junit is not None:
            outputs.mark_unfinished(junit, f"the batch could not start: {error}")
        raise
    job = runner.Batch(calls, config, collect, out)
    try:
        with handling(PASSED_ON, leave):
            job.run(sandboxes)
    finally:
        if junit is not None:
            name = "stdin" if file == "-" else Path(file).stem
            outputs.write_junit(junit, reports.as_junit(job.reports, name))
        if as_json:
            print_json(reports.as_json(job.reports, policy.digest))
        else:
            print_text("\n".join(reports.as_lines(job.reports)))
    if out and not any(line.collected for line in job.reports):
        say(f"no file was collected for {', '.join(collect)}")
    return int(any(line.status != "passed" for line in job.reports))


def _read(file: str, most: int) -> bytes:
    try:
        with open(STDIN if file == "-" else file, "rb", closefd=file != "-") as stream:
            return stream.read(most)
    except OSError as error:
        raise UsageError(f"cannot read the batch {file!r}: {error.strerror}") from None
