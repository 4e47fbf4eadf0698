"""The timeout of a tool's command.

The policy may refuse one that the model gives, but never the default.
"""

from typing import Annotated

from pydantic import BaseModel, Field

from fumehood.api.client import Client

DEFAULT_SECONDS = 30
MAX_SECONDS = 3600
DESCRIPTION = "More than the policy's limits.max_timeout is refused."

CallSeconds = Annotated[float, Field(gt=0, le=MAX_SECONDS)]


def requested(arguments: BaseModel) -> float | None:
    """The `timeout_secs` that the call gave, if it gave one."""
    seconds: float | None = arguments.model_dump(include={"timeout_secs"}, exclude_unset=True).get(
        "timeout_secs"
    )
    return seconds


class DefaultTimeout:
    """The smaller of `seconds` and the policy's `limits.timeout`, so it is never refused."""

    def __init__(self, seconds: float = DEFAULT_SECONDS) -> None:
        self._seconds = seconds
        self._policy_is_lower: bool | None = None

    async def resolve(self, client: Client) -> float | None:
        """The timeout, or None if the policy's is lower, so that `blocked` names that limit."""
        if self._policy_is_lower is None:
            async with client.holder_for_command() as holder:
                limit = await holder.time_limit()
            await client.source().release(holder)
            self._policy_is_lower = limit is not None and limit <= self._seconds
        return None if self._policy_is_lower else self._seconds
