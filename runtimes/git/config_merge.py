"""Carry what a sandbox changed in a repository's git config over to the host's file, key by key."""

import re
from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from fumehood.runtimes.git.config_keys import is_harmless, names_address
from fumehood.runtimes.git.config_secrets import redacted, visible, without_tokens
from fumehood.runtimes.git.config_syntax import (
    ConfigSyntaxError,
    Setting,
    parse,
    split_key,
    with_values,
)

NOT_VALID = "(not valid)"

# These names hold lists, so values from both sides are kept. For other names the last one wins.
_LIST_NAMES = frozenset({"fetch", "push", "active", "path", "insteadof", "pushinsteadof"})

_Values = list[str | None]
# (the value that the sandbox sees, the real setting).
_HostValues = list[tuple[str | None, Setting]]


class Merged(NamedTuple):
    """The outcome of `merge`. The baseline for the next one is `redacted(accepted)`."""

    accepted: str  # the host's file with the changes that need no approval
    approved: str  # the host's file with all changes
    view: str  # what the sandbox sees next
    risky: list[str]  # the keys that need approval


def merge(
    host: str, shown: str, written: str, *, allow_all: bool, is_inner_folder: Callable[[str], bool]
) -> Merged:
    """Apply the difference between `shown` and `written` to `host`, the host's file now.

    `shown` is the redacted file that the sandbox started from, and `written` is what it made of
    that. Unless `allow_all` is set, a key is left out if it is not known to be harmless, or if
    the user gave it another value meanwhile, or if the new value would replace a token.
    `is_inner_folder` judges `core.worktree`.
    """
    if written == shown:
        return Merged(host, host, redacted(host), [])
    if (written_settings := _parsed(written)) is None:
        return Merged(host, written, written, [NOT_VALID])
    before, after = _by_key(_parsed(shown) or []), _by_key(written_settings)
    spellings = {
        s.key: s.key.removesuffix(s.name) + written[s.start : s.start + len(s.name)]
        for s in written_settings
    }
    if (host_settings := _parsed(host)) is None:
        approved = with_values("", {spellings[key]: values for key, values in after.items()})
        return Merged(host, approved, redacted(approved), [NOT_VALID])

    on_host: dict[str, _HostValues] = {}
    for setting in host_settings:
        if seen := visible(setting):
            on_host.setdefault(seen[0], []).append((seen[1], setting))
    trusted = _servers_given_tokens(host_settings)
    wanted: dict[str, _Values] = {}
    risky = set()
    for key in {**after, **before}:
        old, new = before.get(key, []), after.get(key, [])
        now = [value for value, _ in on_host.get(key, [])]
        if new in (old, now):
            continue
        values, is_conflict = _three_way(key, old, new, now)
        if values == now:
            continue
        wanted[key] = values
        if not allow_all and (
            is_conflict
            or (new and any(v != s.value and v not in values for v, s in on_host.get(key, [])))
            or not all(is_harmless(key, value, is_inner_folder) for value in {*old, *new})
            or (trusted is not None and names_address(key) and not _servers(new) <= trusted)
        ):
            risky.add(key)

    def host_with(keys: Iterable[str]) -> str:
        changes = _real_values({key: wanted[key] for key in keys}, on_host, host_settings)
        return with_values(host, {spellings.get(key, key): new for key, new in changes.items()})

    approved = host_with(wanted)
    accepted = host_with(key for key in wanted if key not in risky) if risky else approved
    return Merged(accepted, approved, redacted(approved), sorted(risky))


def _parsed(text: str) -> list[Setting] | None:
    try:
        return parse(text)
    except ConfigSyntaxError:
        return None


def _by_key(settings: Iterable[Setting]) -> dict[str, _Values]:
    values: dict[str, _Values] = {}
    for setting in settings:
        values.setdefault(setting.key, []).append(setting.value)
    return values


def _three_way(key: str, old: _Values, new: _Values, now: _Values) -> tuple[_Values, bool]:
    """Apply the change from `old` to `new` to the host's values, `now`.

    Return the result, and whether it overwrites a change that the user made meanwhile.
    """
    if now == old:
        return new, False
    if max(len(old), len(new)) <= 1 and split_key(key)[2] not in _LIST_NAMES:
        return new, True
    kept = _without(now, _without(old, new))
    return kept + _without(_without(new, old), _without(now, old)), False


def _without(values: _Values, unwanted: _Values) -> _Values:
    counts = Counter(unwanted)
    kept = []
    for value in values:
        counts[value] -= 1
        if counts[value] < 0:
            kept.append(value)
    return kept


def _real_values(
    wanted: dict[str, _Values], on_host: dict[str, _HostValues], settings: Sequence[Setting]
) -> dict[str, _Values]:
    """Turn the redacted values in `wanted` into the host's values, with their tokens restored."""
    changes: dict[str, _Values] = {}
    fresh: list[tuple[str, int]] = []
    removed_urls: dict[tuple[str, str | None], deque[Setting]] = {}
    replaced = {setting for key in wanted for _, setting in on_host.get(key, [])}
    for setting in settings:  # keep hidden values: the sandbox never saw them
        if setting in replaced:
            changes.setdefault(setting.key, [])
        elif setting.key in wanted:
            changes.setdefault(setting.key, []).append(setting.value)
    for key, values in wanted.items():
        unused: dict[str | None, deque[Setting]] = {}
        for value, setting in on_host.get(key, []):
            unused.setdefault(value, deque()).append(setting)
        for value in values:
            if same := unused.get(value):
                setting = same.popleft()
                changes[setting.key].append(setting.value)
            else:
                changes.setdefault(key, []).append(value)
                fresh.append((key, len(changes[key]) - 1))
        if _is_remote_url(key):
            for value, left in unused.items():
                removed_urls.setdefault((split_key(key)[2], value), deque()).extend(left)
    # Carry a URL's token across `git remote rename`. Only for remote URLs: under another key, the
    # token could end up in a commit.
    for key, at in fresh:
        if _is_remote_url(key) and (
            same := removed_urls.get((split_key(key)[2], changes[key][at]))
        ):
            changes[key][at] = same.popleft().value
    return changes


def _is_remote_url(key: str) -> bool:
    return key.startswith("remote.") and key.endswith("url") and names_address(key)


def _servers_given_tokens(settings: Sequence[Setting]) -> set[str] | None:
    """The servers that the config names, if it has a token that git sends to every server.

    Otherwise None.
    """
    for setting in settings:
        value = setting.value or ""
        is_inline = setting.key == "credential.helper" and re.search(r"password=", value)
        if value and (setting.key == "http.extraheader" or is_inline):
            return _servers(s.value for s in settings if names_address(s.key))
    return None


def _servers(addresses: Iterable[str | None]) -> set[str]:
    text = without_tokens(" ".join(filter(None, addresses)))
    return set(re.findall(r"https?://[^/\s]*", text))
