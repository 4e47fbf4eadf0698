"""A sandbox's change to one of a repository's config files, judged key by key."""

import os
import stat
from collections.abc import Collection
from dataclasses import dataclass

from fumehood.capabilities.files.entries import Entry
from fumehood.capabilities.workspace.host_files.states import FileState
from fumehood.capabilities.workspace.protection import git_files
from fumehood.policies.escaping import short_list
from fumehood.runtimes.git.config_merge import NOT_VALID, Merged
from fumehood.runtimes.git.config_secrets import redacted
from fumehood.runtimes.git.config_syntax import ConfigSyntaxError, parse, with_values

_MAX_LISTED = 100


@dataclass
class ConfigChange:
    """It is also the TreeView that `merge_config` needs."""

    root: str
    path: str
    before: str
    after: str
    allows_any_key: bool

    def entry(self, name: str) -> Entry | None:
        return None

    def merged(self, host: str, kept_branches: Collection[str] = ()) -> Merged:
        """The change, made to `host`. The settings of `kept_branches` stay as they are."""
        shown, written = redacted(self.before), self.after
        prefixes = tuple(f"branch.{name.removeprefix('refs/heads/')}." for name in kept_branches)
        kept = {key: values for key, values in values_of(shown).items() if key.startswith(prefixes)}
        if kept and NOT_VALID not in self.risky:
            written = with_values(written, kept)
        now, old, new = (FileState(stat.S_IFREG, os.fsencode(t)) for t in (host, shown, written))
        return git_files.merge_config(self, self.path, now, old, new, self.allows_any_key)

    @property
    def risky(self) -> list[str]:
        return self.merged(self.before).risky

    def lines(self) -> list[str]:
        merged = self.merged(self.before)
        old, new = (values_of(redacted(text)) for text in (self.before, merged.accepted))
        changed = [key for key in {**old, **new} if old.get(key) != new.get(key)]
        lines = [
            f"{self.path}: sets {key} = {', '.join(value or '' for value in new[key])}"
            if key in new
            else f"{self.path}: removes {key}"
            for key in changed[:_MAX_LISTED]
        ]
        if len(changed) > _MAX_LISTED:
            lines.append(f"{self.path}: changes {len(changed) - _MAX_LISTED:,} more keys")
        if merged.risky:
            keys = short_list(merged.risky, quoted=False)
            lines.append(f"{self.path}: protected, and never applied: {keys}")
        return lines


def values_of(text: str) -> dict[str, list[str | None]]:
    """The values of each key. A file that is not valid has none."""
    values: dict[str, list[str | None]] = {}
    try:
        for setting in parse(text):
            values.setdefault(setting.key, []).append(setting.value)
    except ConfigSyntaxError:
        return {}
    return values
