"""Timeouts as they travel to a holder, where None asks for the policy's default."""

import time

from fumehood.policies.errors import PolicyError

UNLIMITED = 1e9  # seconds, about 30 years: JSON has no infinity
ANSWER_SECONDS = 120.0  # how long a person has to answer a question; then silence is no


def refuse_above(max_timeout: float | None, asked: float) -> None:
    if max_timeout is not None and asked > max_timeout:
        wanted = "no timeout" if asked >= UNLIMITED else f"a timeout of {asked:g} s"
        raise PolicyError(
            f"the command asks for {wanted}, but the policy allows at most {max_timeout:g} s. "
            "Ask for less, or raise limits.max_timeout."
        )


class Deadline:
    """The time that is left of a wait. With None, there is no end to it."""

    def __init__(self, seconds: float | None) -> None:
        self._at = None if seconds is None else time.monotonic() + seconds

    @property
    def left(self) -> float | None:
        return None if self._at is None else max(0.0, self._at - time.monotonic())

    @property
    def passed(self) -> bool:
        return self.left == 0
