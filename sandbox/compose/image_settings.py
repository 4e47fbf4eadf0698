"""What an image's config says of its command and health. An image is untrusted."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ValidationError

from fumehood.policies.errors import UsageError


class _Healthcheck(BaseModel):
    Test: list[str] | None = None
    Interval: int | None = None
    Timeout: int | None = None
    StartPeriod: int | None = None
    Retries: int | None = None


class _Settings(BaseModel):
    Entrypoint: list[str] | None = None
    Cmd: list[str] | None = None
    WorkingDir: str | None = None
    Shell: list[str] | None = None
    StopSignal: str | None = None
    Healthcheck: _Healthcheck | None = None


def checked(settings: Mapping[str, Any]) -> dict[str, Any]:
    try:
        return _Settings.model_validate(settings).model_dump(exclude_none=True)
    except ValidationError as invalid:
        first = invalid.errors()[0]
        raise UsageError(
            f"its image's {first['loc'][0]} is not valid ({first['msg']}); build the image again"
        ) from None
