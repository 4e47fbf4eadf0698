"""The policy that users hold."""

import hashlib
import json
import os
from collections.abc import Mapping
from typing import Any, Self

from pydantic import PrivateAttr

from fumehood.policies.document import Document
from fumehood.policies.errors import PolicyError
from fumehood.policies.load import NO_BASE, Loaded, extend, load, resolve
from fumehood.policies.schema import Rules
from fumehood.policies.units import written_limit


class Policy(Rules):
    """What a sandbox may do. The arguments are the keys of a policy file, `extends` included."""

    _files: tuple[str, ...] = PrivateAttr(())

    def __init__(self, /, **keys: Any) -> None:
        self._fill(resolve(Document(keys, "policy", PolicyError)))

    @classmethod
    def load(cls, name_or_path: str | os.PathLike[str]) -> Self:
        """Read a preset or a policy file."""
        return cls.__new__(cls)._fill(load(name_or_path))

    def extended(self, overrides: Mapping[str, Any]) -> Self:
        """A new policy, as from a file that extends this one and holds `overrides`."""
        base = Loaded(self.model_dump(by_alias=True), self._files)
        document = Document(overrides, "policy", PolicyError)
        return self.__new__(type(self))._fill(extend(base, document))

    @property
    def files(self) -> tuple[str, ...]:
        """The files that it was read from. No sandbox can change them."""
        return self._files

    @property
    def digest(self) -> str:
        """The same for policies that decide the same, however they were written."""
        decided = self.model_dump(by_alias=True, exclude_defaults=True)
        limits = decided.pop("limits", {})
        limits["max_timeout"] = self.limits.max_timeout
        if self.limits.max_timeout == self.limits.timeout:
            del limits["max_timeout"]
        decided |= {"limits": limits} if limits else {}
        return "sha256:" + hashlib.sha256(json.dumps(decided, sort_keys=True).encode()).hexdigest()

    def to_dict(self) -> dict[str, Any]:
        """Every key, in the shape of a file that needs no other."""
        keys = self.model_dump(mode="json", by_alias=True)
        keys["limits"] = {name: written_limit(name, n) for name, n in keys["limits"].items()}
        return {"version": self.version, "extends": NO_BASE, **keys}

    def to_toml(self) -> str:
        import tomli_w

        return tomli_w.dumps({key: value for key, value in self.to_dict().items() if value != {}})

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Policy) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def _fill(self, loaded: Loaded) -> Self:
        super().__init__(**loaded.values)
        self._files = loaded.files
        return self
