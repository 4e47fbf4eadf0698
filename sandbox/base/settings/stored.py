"""Settings as a stopped sandbox keeps them.

The values of `environment.set` may be tokens, so only a salted digest of each is stored. A later
start looks for the values again, and the digests say whether it has found the right ones.
"""

import contextlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from fumehood.base.settings.resolved import Settings
from fumehood.policies.errors import FumehoodError, UsageError
from fumehood.policies.resolved import PolicyFile, plain_copy, policy_from, text_digest, values_of


def dump_settings(settings: Settings) -> dict[str, Any]:
    """The settings in JSON's types, without their snapshot."""
    values, salt = values_of(settings.policy), os.urandom(8).hex()
    variables, values["environment"]["set"] = values["environment"]["set"], {}
    return settings._asdict() | {
        "policy": values,
        "sources": settings.policy.sources,
        "salt": salt,
        "variables": {name: _digest(salt, value) for name, value in variables.items()},
        "state_dir": str(settings.state_dir),
        "runtime": settings.runtime_name,
        "workspace": settings.workspace and str(settings.workspace),
        "snapshot": None,
    }


def load_settings(stored: Mapping[str, Any]) -> Settings:
    """Undo `dump_settings`, but leave `environment.set` empty."""
    sources = tuple(PolicyFile(*source) for source in stored["sources"])
    return Settings(**{key: stored[key] for key in Settings._fields if key in stored})._replace(
        policy=policy_from(stored["policy"], sources),
        state_dir=Path(stored["state_dir"]),
        workspace=Path(stored["workspace"]) if stored["workspace"] else None,
    )


def settings_to_start(stored: Mapping[str, Any], given: Mapping[str, str]) -> Settings:
    """The whole settings. A variable is as `given`, or as before if that value can be found."""
    settings, wanted = load_settings(stored), stored["variables"]
    found, places = dict(given), _places(settings)
    while wanted.keys() - found.keys() and (place := next(places, None)) is not None:
        for name in wanted.keys() & place.keys() - found.keys():
            if _digest(stored["salt"], place[name]) == wanted[name]:
                found[name] = place[name]
    if missing := sorted(wanted.keys() - found.keys()):
        raise UsageError(
            f"the sandbox had {', '.join(missing)} set, and the values of variables are never "
            f"stored. Give them again: `-e {missing[0]}=VALUE`, or `env=` in Python."
        )
    environment = settings.policy.environment._replace(set=found)
    return settings._replace(policy=plain_copy(settings.policy, environment=environment))


def _places(settings: Settings) -> Iterator[Mapping[str, str]]:
    """Where a value may still be: our own variables, the policy's files, the configured policy."""
    yield os.environ
    # Imported late, because pydantic is slow to load.
    from fumehood.base.settings.config import SandboxConfig, settings_of  # noqa: PLC0415

    choices: list[dict[str, Any]] = [{"policy": path} for path in settings.policy.files]
    for choice in (*choices, {}):
        with contextlib.suppress(FumehoodError):
            yield settings_of(SandboxConfig(**choice)).policy.environment.set


def _digest(salt: str, value: str) -> str:
    return text_digest(salt + ascii(value))
