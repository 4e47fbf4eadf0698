import itertools
import os

from hypothesis import given, settings
from hypothesis import strategies as st

from fumehood.state.spool import Spool, SpoolWriter


def test_what_is_kept_is_at_its_own_offset_and_within_the_cap(tmp_path):
    names = itertools.count()

    @settings(max_examples=60, derandomize=True, deadline=None)
    @given(st.lists(st.integers(1, 900), max_size=12), st.integers(256, 3000), st.integers(1, 500))
    def check(sizes, cap, page):
        whole = b"".join(b"%d," % n for n in range(3000))[: sum(sizes)]
        writer = SpoolWriter(spool := Spool(f"{tmp_path}/{next(names)}"), cap)
        for size in sizes:
            writer.append(whole[writer.size : writer.size + size])
        offset = kept = 0
        while (found := spool.read(offset, page))[1]:
            start, data = found
            assert start >= offset
            assert data == whole[start : start + len(data)]
            offset, kept = start + len(data), kept + len(data)
        assert offset == spool.size() == len(whole)
        assert kept == writer.stored == spool.kept(0, len(whole))
        assert kept == len(whole) if len(whole) <= cap else cap * 0.7 < kept <= cap
        assert sum(gap + len(data) for gap, data in spool.pieces(0, len(whole))) == len(whole)

    check()


def test_a_flood_under_a_small_cap_is_not_written_only_to_be_dropped(tmp_path, monkeypatch):
    written, write = [], os.write
    monkeypatch.setattr(os, "write", lambda fd, data: written.append(len(data)) or write(fd, data))
    flood = bytes(range(256)) * 400
    SpoolWriter(spool := Spool(f"{tmp_path}/flood"), 1024).append(flood)
    assert sum(written) < 2048
    assert spool.pieces(0, len(flood)) == [(0, flood[:512]), (len(flood) - 1024, flood[-512:])]
