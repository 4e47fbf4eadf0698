import hashlib
import itertools
import os
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fumehood.base.hub.blocking import run_blocking
from fumehood.base.hub.bridge import on_hub
from fumehood.capabilities.commands import flood
from fumehood.state.spool import Spool, SpoolWriter
from support import eventually

FLUSH = 0


def store(path, cap, whole, sizes):
    async def feed():
        buffer, at = flood.FloodBuffer(writer := SpoolWriter(Spool(path), cap), lambda: None), 0
        for size in (*sizes, FLUSH):
            buffer.append(whole[at : (at := at + size)]) if size else buffer.flush()
        return writer

    return run_blocking(on_hub(feed))


def test_the_head_and_the_tail_are_kept_however_a_flood_is_cut(tmp_path):
    names = itertools.count()

    @settings(max_examples=60, derandomize=True, deadline=None)
    @given(st.lists(st.just(FLUSH) | st.integers(1, 900), max_size=30), st.integers(256, 3000))
    def check(sizes, cap):
        whole = random.Random(0).randbytes(sum(sizes))
        writer = store(f"{tmp_path}/{next(names)}", cap, whole, sizes)
        pieces = writer.spool.pieces(0, len(whole))
        assert writer.size == len(whole)
        assert writer.stored == sum(len(data) for _, data in pieces)
        if len(whole) <= cap:
            assert b"".join(data for _, data in pieces) == whole
        else:
            (_, head), (gap, tail) = pieces
            assert (head, tail) == (whole[: cap // 2], whole[cap // 2 + gap :])
            assert cap * 0.7 < writer.stored <= cap

    check()


@pytest.mark.parametrize(("at_once", "is_spared"), [(1, True), (0, False)])
def test_the_middle_of_a_flood_is_not_written(tmp_path, monkeypatch, at_once, is_spared):
    written, write = [], os.write
    monkeypatch.setattr(flood, "DELAY_SECONDS", 600)
    monkeypatch.setattr(flood, "MOST_AT_ONCE", at_once)
    monkeypatch.setattr(os, "write", lambda fd, data: written.append(len(data)) or write(fd, data))
    store(f"{tmp_path}/flood", 4000, bytes(100_000), [100] * 1000)
    assert (sum(written) < 5000) == is_spared


def test_a_callback_gets_all_of_a_flood_and_the_result_both_ends(open_builtin):
    box, seen = open_builtin({"limits": {"output": "1MiB"}}), hashlib.sha256()
    whole = b"".join(b"%d\n" % number for number in range(1, 1_000_001))
    box.files.write("/tmp/flood", whole)
    result = box.run_command("cat /tmp/flood", on_output=lambda chunk: seen.update(chunk.data))
    assert seen.digest() == hashlib.sha256(whole).digest()
    assert result.truncated
    assert result.stdout_bytes.startswith(whole[: 512 << 10])
    assert result.stdout_bytes.endswith(whole[-400_000:])


def test_the_end_of_a_flood_is_stored_while_its_command_runs_on(open_builtin):
    box = open_builtin({"limits": {"output": "64KiB"}})
    process = box.spawn("head -c 2M /dev/zero; echo end; sleep 600", on_output=lambda chunk: None)
    spool = process.aio.store.spool(process.pid, "stdout")
    eventually(lambda: spool.read(2 << 20, 4)[1] == b"end\n")
