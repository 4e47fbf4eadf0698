"""Prints each duration on stdin, such as 90s or 1h30m, in seconds."""

import re
import sys

UNITS = {"h": 3600, "m": 60, "s": 1}


def seconds(text):
    if not re.fullmatch(r"(\d+[hms])+", text):
        raise ValueError(f"not a duration: {text!r}")
    total = 0
    for number, unit in re.findall(r"(\d+)([hms])", text):
        total = int(number) * UNITS[unit]
    return total


def main():
    for line in sys.stdin:
        print(seconds(line.strip()))


if __name__ == "__main__":
    main()
