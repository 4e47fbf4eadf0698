"""Offers the files that a call left held to the person behind an MCP client."""

from fumehood.agents.servers.mcp.asking import Elicitor
from fumehood.api.context import AsyncSandboxContext
from fumehood.api.held import AsyncHeldChanges
from fumehood.policies.errors import FumehoodError
from fumehood.policies.escaping import escape_controls, short_list

MAX_PATCH_CHARACTERS = 16_000  # nobody reads more in a dialog, so it waits for `fumehood held`


class HeldOffers:
    """Asks about each version of a file once, and never about one from before the first call."""

    def __init__(self, elicitor: Elicitor) -> None:
        self._elicitor = elicitor
        self._seen: set[tuple[str, str]] | None = None

    async def before_call(self, box: AsyncSandboxContext) -> None:
        if self._seen is None:
            held = await _held(box)
            self._seen = self._seen or set(held.digests().items() if held else ())

    async def after_call(self, box: AsyncSandboxContext) -> str | None:
        """Ask, and return what came of it, for the model."""
        if self._seen is None or not (held := await _held(box)):
            return None
        names = [*held.added, *held.modified, *held.deleted]
        versions = {name: held.digests([name]).items() for name in names}
        new = [name for name in names if versions[name] - self._seen and name not in held.conflicts]
        self._seen.update(held.digests().items())
        patch = escape_controls(await held.diff(new)) if new else ""
        if not patch or len(patch) > MAX_PATCH_CHARACTERS or "\nGIT binary patch\n" in patch:
            return None
        answer = await self._elicitor.choose(
            "The sandbox changed files that your machine runs by itself, so the changes are held. "
            f"Apply them to your files?\n\n{patch}",
            *("apply", "keep held", "discard"),
        )
        listed = short_list(new, quoted=False)
        try:
            if answer == "apply":
                await held.apply(new)
                return f"The user approved these held files, and the host now has them: {listed}"
            if answer == "discard":
                await held.discard(new)
                return f"The user discarded the changes to these held files: {listed}"
        except (FumehoodError, OSError) as error:
            return f"The user chose to {answer} the held files, but that failed: {error}"
        return None


async def _held(box: AsyncSandboxContext) -> AsyncHeldChanges | None:
    try:
        return await box.held()
    except (FumehoodError, OSError):  # it has no workspace, or has ended
        return None
