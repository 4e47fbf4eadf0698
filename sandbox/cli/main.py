"""The entry point: turns every failure into a message and an exit code."""

import gc
import os
import sys
import warnings
from typing import NoReturn

from fumehood.cli.printing import FAILED, INTERRUPTED, say
from fumehood.policies.errors import EnforcementWarning, FumehoodError


def main() -> NoReturn:
    _use_utf8()
    gc.set_threshold(100_000)  # imports make many objects and no garbage
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # the search for plugins is slow
    _fill_closed_streams()
    warnings.simplefilter("always", EnforcementWarning)
    warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
    code = _exit_code()
    gc.freeze()  # skips a slow garbage collection at exit
    if code == INTERRUPTED:
        # A shell ends its loop only if the program died of SIGINT. Python does so, after it has
        # shut down, when this exception is not caught.
        sys.excepthook = lambda *_: None
        raise KeyboardInterrupt
    sys.exit(code)


def _exit_code() -> int:
    try:
        return _dispatch(sys.argv[1:])
    except KeyboardInterrupt:
        return INTERRUPTED
    except SystemExit as leaving:
        if leaving.code != INTERRUPTED:
            raise
        return INTERRUPTED
    except (FumehoodError, OSError) as error:
        say(str(error))
    except Exception as error:
        if os.environ.get("FUMEHOOD_DEBUG") == "1":
            raise
        say(
            f"internal error: {error!r}. Run again with FUMEHOOD_DEBUG=1, and report what it shows."
        )
    return FAILED


def _dispatch(words: list[str]) -> int:
    # Each is imported late, because the other does without it.
    match words:
        case ["--explain-ending", facts]:
            from fumehood.cli.native_ending import explain_ending  # noqa: PLC0415

            return explain_ending(facts)
    from fumehood.cli.commands import parse_and_run  # noqa: PLC0415

    return parse_and_run()


def _use_utf8() -> None:
    """Restart Python in UTF-8 mode if need be, since names in sandboxes and policies are UTF-8."""
    if sys.getfilesystemencoding() != "utf-8" and sys.orig_argv[1:3] != ["-X", "utf8"]:
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])


def _fill_closed_streams() -> None:
    """Open /dev/null as any closed standard stream, or the next file opened would become it."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
