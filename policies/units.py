"""Sizes, durations and counts, as people write them. None stands for no limit."""

import math
import re

from fumehood.policies.errors import UsageError

UNLIMITED = "unlimited"
MAX_NUMBER = 2**62  # fits the kernel's counters and TOML's integers

_DECIMALS = 20
_NUMBER = rf"(?:\d{{1,20}}(?:\.\d{{0,{_DECIMALS}}})?|\.\d{{1,{_DECIMALS}}})"
_AMOUNT = rf"({_NUMBER})\s*([a-z]*)\s*"
_BINARY = {"TiB": 2**40, "GiB": 2**30, "MiB": 2**20, "KiB": 2**10}
_BYTES = {"": 1, "b": 1, "byte": 1, "bytes": 1} | {
    letter + suffix: base**power
    for power, letter in enumerate("kmgt", 1)
    for suffix, base in (("", 1024), ("i", 1024), ("ib", 1024), ("b", 1000))
}
_MILLISECONDS = {
    name: milliseconds
    for names, milliseconds in (
        ("ms", 1),
        ("s sec secs second seconds", 1000),
        ("m min mins minute minutes", 60_000),
        ("h hr hrs hour hours", 3_600_000),
        ("d day days", 86_400_000),
    )
    for name in names.split()
}


def parse_size(value: object) -> int | None:
    """Bytes. `2G`, `2Gi` and `2GiB` count in 1024s, and `2GB` in 1000s."""
    if _is_unlimited(value):
        return None
    if isinstance(value, str):
        match = re.fullmatch(_AMOUNT, value.strip().lower())
        if match and match[2] in _BYTES:
            value = _fixed_point(match[1]) * _BYTES[match[2]] // 10**_DECIMALS
    return math.ceil(_positive(value, 'a size such as "512MiB" or "2GiB"'))


def parse_docker_size(text: str) -> int:
    """A size as Docker writes it, such as 512m or 1.5gb, where every unit counts in 1024s."""
    if not (found := re.fullmatch(r"([0-9]{1,18}(?:\.[0-9]*)?) ?([kmgt]?)i?b?", text.lower())):
        raise UsageError(f"{text!r:.40} is not a size; write one such as 512m or 2g")
    return int(float(found[1]) * 1024 ** " kmgt".index(found[2] or " "))


def parse_duration(value: object) -> float | None:
    """Seconds, from a number or from text such as `90s` and `1h 30m`."""
    if _is_unlimited(value):
        return None
    if isinstance(value, str):
        text = value.strip().lower()
        parts = re.findall(_AMOUNT, text)
        has_known_units = all(unit in _MILLISECONDS for _, unit in parts)
        if parts and has_known_units and not re.sub(_AMOUNT, "", text):
            total = sum(_fixed_point(number) * _MILLISECONDS[unit] for number, unit in parts)
            value = total / (1000 * 10**_DECIMALS)
    return float(_positive(value, 'a duration such as "30s" or "10m"'))


def parse_number(value: object) -> float | None:
    return None if _is_unlimited(value) else float(_positive(value, "a number such as 2 or 0.5"))


def parse_count(value: object) -> int | None:
    if _is_unlimited(value):
        return None
    number = _positive(value, "a whole number such as 512")
    if number != int(number):
        raise ValueError(f"{number} is not a whole number")
    return int(number)


def format_size(size: int) -> str:
    """The shortest text that reads back exactly."""
    exact = (f"{size // scale}{unit}" for unit, scale in _BINARY.items() if size % scale == 0)
    return next(exact, f"{size}B")


def format_duration(seconds: float) -> str | float:
    """Text where that reads back exactly, else the number itself."""
    scales = (("h", 3600), ("m", 60), ("s", 1))
    exact = (f"{int(seconds) // scale}{unit}" for unit, scale in scales if seconds % scale == 0)
    return next(exact, seconds)


def format_number(number: float) -> float:
    """A whole number loses its `.0`."""
    return int(number) if number == int(number) else number


def _fixed_point(number: str) -> int:
    """The number times 10**_DECIMALS, so that sums and products of decimals stay exact."""
    whole, _, decimals = number.partition(".")
    return int(whole + decimals.ljust(_DECIMALS, "0"))


def _is_unlimited(value: object) -> bool:
    return value is None or (
        isinstance(value, str) and value.strip().lower() in (UNLIMITED, "none")
    )


def _positive(value: object, expected: str) -> float:
    if isinstance(value, str) and re.fullmatch(_NUMBER, value.strip()):
        value = float(value)
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError(f'cannot read {value!r:.60}; write {expected}, or "{UNLIMITED}"')
    if not 0 < value <= MAX_NUMBER:
        raise ValueError(f'must be above zero and below 2^62; write {expected}, or "{UNLIMITED}"')
    return value
