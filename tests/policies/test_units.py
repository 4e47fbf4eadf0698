import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fumehood.policies import units


@pytest.mark.parametrize(
    ("written", "size"),
    [
        ("512m", 512 * 2**20),
        ("2G", 2**31),
        (" 2 GiB ", 2**31),
        ("2\N{NO-BREAK SPACE}Gi", 2**31),
        ("1.5gib", 3 * 2**29),
        ("2GB", 2 * 10**9),
        ("4096", 4096),
        (4096, 4096),
        ("Unlimited", None),
        (None, None),
    ],
)
def test_sizes(written, size):
    assert units.parse_size(written) == size


@pytest.mark.parametrize(
    ("written", "seconds"),
    [("10m", 600), ("1h 30m", 5400), ("500ms", 0.5), ("2 minutes", 120), ("1.5", 1.5), (7, 7)],
)
def test_durations(written, seconds):
    assert units.parse_duration(written) == seconds


@pytest.mark.parametrize(
    "parse", [units.parse_size, units.parse_duration, units.parse_number, units.parse_count]
)
@pytest.mark.parametrize(
    "written", ["", "0", 0, -1, "-1m", "1,5m", "2 parsecs", "1m30", True, [], float("nan"), 2**70]
)
def test_nonsense_is_refused_with_the_way_to_say_no_limit(parse, written):
    with pytest.raises(ValueError, match="unlimited"):
        parse(written)


@settings(derandomize=True, database=None)
@given(st.integers(1, units.MAX_NUMBER), st.floats(0.001, 1e7))
def test_what_is_written_reads_back_exactly(size, seconds):
    assert units.parse_size(units.format_size(size)) == size
    assert units.parse_duration(units.format_duration(seconds)) == seconds
