import pytest

from support.hosts import PNG


def test_numbered_lines_page_through_a_file(sandbox, call):
    sandbox.run_command("seq 300000 > a", check=True)
    page = call("read_file", path="a", line=299_998, lines=2)
    assert page.text == "299998\t299998\n299999\t299999\n[read on with line=300000]"
    assert call("read_file", path="a", line=300_000).text == "300000\t300000"
    page = call("read_file", path="a", line=165_000).data  # across the first block's end
    assert page["content"].split("\n") == [f"{n}\t{n}" for n in range(165_000, page["next_line"])]
    assert 15_900 < len(page["content"]) <= 16_000
    assert "ends at line 300000" in call("read_file", path="a", line=300_001).text
    assert "offset counts bytes" in call("read_file", path="a", line=2, offset=5).text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_lines_read_alike_however_they_were_saved(sandbox, call, encoding):
    sandbox.files.write("a", f"é\r\n\x1b[0m\x0c\r\n{'x' * 3000}".encode(encoding))
    assert call("read_file", path="a", line=1).text == (
        f"1\té\n2\t\\x1b[0m\\x0c\n3\t{'x' * 2000} [... the line goes on]"
    )


def test_an_empty_file_and_a_folder(sandbox, call):
    sandbox.files.write("d/e/a", "")
    assert call("read_file", path="d/e/a", line=1).data == {"content": "", "next_offset": None}
    assert call("read_file", path="d").text.endswith("It holds e/")


def test_a_picture_is_told_by_its_content_and_must_be_whole(sandbox, call):
    sandbox.files.write("shot", PNG)
    read = call("read_file", path="shot")
    assert [(p.media_type, p.data) for p in read.pictures] == [("image/png", PNG)]
    assert read.text == f"[a picture: image/png, {len(PNG)} bytes]"
    tall = PNG[:20] + (9000).to_bytes(4) + PNG[24:]
    for data, said in [(PNG[:30], "cut short"), (tall, "8000"), (PNG + bytes(4 << 20), "scale")]:
        sandbox.files.write("shot", data)
        assert said in call("read_file", path="shot").data["error"]
    sandbox.files.write("a.png", "GIF89a is a format")
    assert call("read_file", path="a.png").text == "GIF89a is a format"
