import itertools

from hypothesis import given, settings
from hypothesis import strategies as st

from fumehood.store.spool import Spool, SpoolWriter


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
