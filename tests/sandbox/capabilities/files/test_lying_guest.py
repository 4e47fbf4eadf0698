import os
import random

import pytest

from fumehood import FumehoodError
from fumehood.base.hub.blocking import run_blocking
from fumehood.capabilities.files.entries import Entry, EntryDecoder
from fumehood.capabilities.files.receiving import Download, receive


def entry(name, mode=0o100644, content=b"", link="", size=None):
    return Entry(name, mode, size or len(content), 0, 0, 0, link).encode() + content


ROOT = entry("", 0o40755)


class Liar:
    def __init__(self, stream):
        self.stream = stream

    async def file_start(self, **arguments):
        return {"job": None, "data": self.stream, "failure": None}


def download(stream, target):
    run_blocking(receive(Liar(stream), Download(str(target), "t", 1000, 10), "pack", "t"))


@pytest.mark.parametrize(
    "stream",
    [
        ROOT + entry("../x"),
        ROOT + entry("/x"),
        ROOT + entry("a/../../x"),
        ROOT + entry("x\0"),
        ROOT + entry("l", 0o120777, link=".") + entry("l/x"),
        ROOT + entry("x", content=b"cut", size=9),
        ROOT + entry("x", size=1 << 60),
        ROOT + entry("a/" * 20 + "x"),
        ROOT + entry(""),
        entry("") + entry("x"),
    ],
    ids=range(10),
)
def test_a_lie_is_refused(stream, tmp_path):
    with pytest.raises(FumehoodError):
        download(stream, tmp_path / "out")
    assert os.listdir(tmp_path) == ["out"]
    assert not [*tmp_path.rglob("x"), *tmp_path.rglob(".fumehood-*")]


def test_the_truth_is_accepted(tmp_path):
    download(ROOT + entry("a/x", content=b"hi"), tmp_path)
    assert (tmp_path / "a/x").read_text() == "hi"


def test_a_stream_may_be_cut_anywhere():
    stream = ROOT + entry("é", content=b"12345") + entry("l", 0o120777, link="é") + entry("z")
    chance = random.Random(0)
    for _ in range(200):
        one, two = sorted(chance.choices(range(len(stream)), k=2))
        decoder = EntryDecoder(with_content=True)
        items = [
            i for part in (stream[:one], stream[one:two], stream[two:]) for i in decoder.feed(part)
        ]
        assert b"".join(i.encode() if isinstance(i, Entry) else i for i in items) == stream
