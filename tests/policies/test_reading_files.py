import errno
import os
import threading

import pytest

from fumehood.policies.reading import NotRegularError, TooLargeError, read_bounded


@pytest.fixture
def file(tmp_path):
    (tmp_path / "file").write_bytes(b"four")
    return str(tmp_path / "file")


def test_the_limit_is_exact(file):
    assert read_bounded(file, 4) == read_bounded(file, 4, regular_only=True) == b"four"
    with pytest.raises(TooLargeError):
        read_bounded(file, 3)


def test_an_endless_file_is_too_large():
    with pytest.raises(TooLargeError):
        read_bounded("/dev/zero", 4)


def test_a_pipe_with_no_writer_is_empty_or_refused(tmp_path):
    os.mkfifo(pipe := str(tmp_path / "pipe"))
    assert read_bounded(pipe, 4) == b""
    with pytest.raises(NotRegularError):
        read_bounded(pipe, 4, regular_only=True)


def test_a_link_is_followed_or_refused(file):
    os.symlink(file, link := f"{file}-link")
    assert read_bounded(link, 4) == b"four"
    with pytest.raises(OSError, match=os.strerror(errno.ELOOP)):
        read_bounded(link, 4, regular_only=True)


@pytest.mark.parametrize("name", ["missing", ".", "a\0b", "\ud800"])
def test_every_failure_has_a_reason(tmp_path, name):
    with pytest.raises(OSError, match="Errno") as failure:
        read_bounded(f"{tmp_path}/{name}", 4)
    assert failure.value.strerror


def test_a_descriptor_is_waited_for_and_left_as_it_was():
    reader, writer = os.pipe()
    os.set_blocking(reader, False)
    late = threading.Timer(0.05, lambda: (os.write(writer, b"late"), os.close(writer)))
    late.start()
    assert read_bounded(reader, 4) == b"late"
    assert not os.get_blocking(reader)
    late.join()
    os.close(reader)
