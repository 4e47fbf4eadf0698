"""`fumehood top`."""

import os
import time

import click

from fumehood.api.detached import find, not_running_error
from fumehood.cli.options import duration, json_option
from fumehood.cli.printing import STDOUT, print_json, print_text
from fumehood.cli.top.sampling import Sampler
from fumehood.cli.top.view import tables
from fumehood.policies.errors import UsageError
from fumehood.state.folder import default_store

_FIRST_SECONDS = 0.5  # between the two samples that give the first shares of a CPU
_SHORTEST_SECONDS, _LONGEST_SECONDS = 0.1, 86400


@click.command()
@click.option("--interval", metavar="TIME", default="2s", help="Between updates. Default: 2s.")
@click.option("--once", "--no-stream", is_flag=True, help="Print one sample, also on a terminal.")
@click.option("-f", "--follow", is_flag=True, help="Keep printing samples, as text or JSON lines.")
@json_option
@click.argument("names", nargs=-1, metavar="[NAME]...")
def top(names: tuple[str, ...], interval: str, once: bool, follow: bool, as_json: bool) -> None:
    """Watch sandboxes: their commands, CPU, memory and latest refusals. Press q to quit.

    In a pipe, or with --json, it prints one sample and exits. 100% is one whole CPU.
    """
    seconds = duration("--interval", interval) or 0
    if not _SHORTEST_SECONDS <= seconds <= _LONGEST_SECONDS:
        raise UsageError("--interval must be from 100ms to 1d")
    if once and follow:
        raise UsageError("--once and --follow contradict each other; give one")
    store = default_store()
    for name in names:
        if not find(store, name):
            raise not_running_error(store, name)
    sampler, first_wait = Sampler(store, names), min(seconds, _FIRST_SECONDS)
    if os.isatty(STDOUT) and os.environ.get("TERM") != "dumb" and not (once or follow or as_json):
        # Imported late, because only a terminal needs rich.
        from fumehood.cli.top.screen import watch  # noqa: PLC0415

        watch(sampler, first_wait, seconds)
        return
    if sampler.sample()["sandboxes"]:
        time.sleep(first_wait)
    while True:
        sample = sampler.sample()
        if as_json:
            print_json(sample)
        else:
            print_text("\n\n".join(map("\n".join, tables(sample))) + "\n" * follow)
        if not follow:
            return
        time.sleep(seconds)
