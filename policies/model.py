"""The policy that users make and hold."""

import os
from collections.abc import Mapping
from typing import Any, Literal, Never, Self, TypeVar

import tomli_w
from pydantic_core import core_schema

from fumehood.policies import schema
from fumehood.policies.document import NOT_GIVEN, Document
from fumehood.policies.errors import PolicyError
from fumehood.policies.load import extend, load, resolve
from fumehood.policies.resolved import ResolvedPolicy

_P = TypeVar("_P", bound="Policy")


class Policy(ResolvedPolicy):
    """What a sandbox may see, change and use. It cannot be changed once made.

    Two policies are equal if they decide the same, however they were written.

    Example:
        `Policy(extends="restricted", limits={"memory": "512MiB", "timeout": "30s"})`

    Attributes:
        version: The version of the policy format.
        user: `"default"`, `"root"` for root inside the sandbox only, or `"image"` for the image's
            own user, with working set-id programs.
        filesystem: The files that the sandbox sees and may change.
        network: The hosts that it may connect to.
        limits: Its memory, CPUs, processes, scratch space, output and time.
        environment: The variables that its commands get.
        secrets: The secrets that the proxy fills in, by the name of the variable inside.
        commands: The rules that judge a command line before it runs.
        enforcement: The controls that may go unenforced.
    """

    def __init__(
        self,
        /,
        *,
        extends: str | os.PathLike[str] = NOT_GIVEN,
        version: int = NOT_GIVEN,
        user: Literal["default", "root", "image"] = NOT_GIVEN,
        filesystem: schema.FilesystemKeys = NOT_GIVEN,
        network: schema.NetworkKeys = NOT_GIVEN,
        limits: schema.LimitsKeys = NOT_GIVEN,
        environment: schema.EnvironmentKeys = NOT_GIVEN,
        secrets: Mapping[str, schema.SecretKeys] = NOT_GIVEN,
        commands: schema.CommandsKeys = NOT_GIVEN,
        enforcement: schema.EnforcementKeys = NOT_GIVEN,
        **unknown: Never,
    ) -> None:
        """Make a policy of the keys that a policy file has.

        They are laid over the policy that `extends` names: single values replace, and lists and
        tables add.

        Args:
            extends: A preset (`"restricted"`, `"container"`, `"privileged"`, or by default
                `"baseline"`), the path of a policy file, or `"none"` to start from the strictest
                values.
            version: The version of the policy format, which is 1.
            user: `"default"`, `"root"` for root inside the sandbox only, or `"image"` for the
                image's own user, with working set-id programs. The last two allow `user=`.
            filesystem: `workspace`, `copy_workspace`, `root`, `scratch`, `toolchains`, `read`,
                `write`, `hide` and `aliases`.
            network: `mode`, `allow` and `ask`.
            limits: `memory`, `cpus`, `processes`, `scratch`, `output`, `timeout` and
                `max_timeout`.
            environment: `pass` and `set`.
            secrets: `from_env` and `hosts`, under the name of each secret's variable inside.
            commands: `allow`, `ask` and `deny`.
            enforcement: `optional` and `allow_landlock`.
            **unknown: Any other key is refused, and the error names the nearest right one.

        Raises:
            PolicyError: A key is unknown, a value is wrong, or `extends` cannot be read.
        """
        arguments = locals()
        given = {key: arguments[key] for key in schema.PolicyKeys.__annotations__}
        keys = {key: value for key, value in given.items() if value is not NOT_GIVEN}
        super().__init__(**vars(resolve(Document({**keys, **unknown}, "policy", PolicyError))))

    @classmethod
    def load(cls, name_or_path: str | os.PathLike[str]) -> Self:
        """Read a preset or a policy file.

        Args:
            name_or_path: A preset's name or the path of a TOML file. A preset wins over a file
                of its name; write `./baseline` for the file.

        Returns:
            The policy, with all that it extends laid under it.

        Raises:
            PolicyError: A file cannot be read or has a fault. The message names its line.
        """
        return _as(cls, load(name_or_path))

    def extended(self, overrides: schema.PolicyKeys | Mapping[str, Any]) -> Self:
        """Make a new policy, as from a file that extends this one.

        Args:
            overrides: The keys of that file, without `extends`.

        Returns:
            The new policy. This one is unchanged.

        Raises:
            PolicyError: A key is unknown, or a value is wrong.
        """
        return _as(type(self), extend(self, Document(overrides, "policy", PolicyError)))

    def to_toml(self) -> str:
        """Write the policy out as a file that needs no other.

        Returns:
            TOML with every key. It loads back to an equal policy.
        """
        return tomli_w.dumps({key: value for key, value in self.to_dict().items() if value != {}})

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: object) -> core_schema.CoreSchema:
        """As a field of a pydantic model, a policy is read from and written as a file's keys."""

        def from_keys(value: object) -> object:
            return (
                cls(**{str(k): v for k, v in value.items()}) if isinstance(value, dict) else value
            )

        return core_schema.no_info_before_validator_function(
            from_keys,
            core_schema.is_instance_schema(cls),
            serialization=core_schema.plain_serializer_function_ser_schema(cls.to_dict),
        )


def as_policy(resolved: ResolvedPolicy) -> Policy:
    """Convert a resolved policy to a `Policy`, without validating it again."""
    return _as(Policy, resolved)


def _as(kind: type[_P], resolved: ResolvedPolicy) -> _P:
    policy = kind.__new__(kind)
    ResolvedPolicy.__init__(policy, **vars(resolved))
    return policy
