import io

import pytest

from hutch.core.chunk_reader import ChunkReader
from hutch.core.file_views import identify_binary

JPEG = b"\xff\xd8\xff\xe0\0\4ab\xff\xff\xc0\0\x11\x08\0\2\0\3" + bytes(9000) + b"\xff\xd9 more"


def reader(data, size):
    return ChunkReader([b"", *(data[at : at + size] for at in range(0, len(data), size))])


@pytest.mark.parametrize("size", [1, 2, 5, 100])
def test_lines_do_not_depend_on_where_chunks_end(size):
    for data, is_utf8 in {b"": True, "é\n\nlong 😀\r\nz".encode(): True, b"a\n\xc3": False}.items():
        lines = io.BytesIO(data).readlines()
        for skipped in range(len(lines) + 2):
            file, plain = reader(data, size), io.BytesIO(b"".join(lines[skipped:]))

            assert file.skip_past(b"\n", skipped) == (skipped <= data.count(b"\n"))
            assert [file.readline(4) for _ in range(3)] == [plain.readline(4) for _ in range(3)]
            assert file.finish() == (len(data), len(lines), is_utf8, data)


@pytest.mark.parametrize("size", [1, 7, 100_000])
def test_a_jpeg_is_an_image_only_if_its_end_is_there(size):
    assert identify_binary("a", reader(JPEG, size)) == ("image/jpeg", (3, 2))
    assert identify_binary("a", reader(JPEG[:-6], size)) == ("image/jpeg", None)
