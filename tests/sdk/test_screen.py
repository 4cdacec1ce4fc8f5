import pytest

from hutch.sdk.screen import render


@pytest.mark.parametrize(
    ("output", "shown"),
    [
        (b"10%\r\x1b[K\x1b[1;32mdone\x1b[m\r\n> ab\b \bc", "done\n> ac"),
        (b"1\r\n2\r\n3\r\n4", "2\n3\n4"),
        (b"$ vi\r\n\x1b[?1049h\x1b[2;2Hedit", " edit"),
        (b"$ vi\r\n\x1b[?1049h\x1b[Hedit\x1b[?1049l$", "$ vi\n$"),
        (b"\x1b[?4m\x1b[>4;2m\x1bP+q54\x1b\\\x1b]0;title\a\x1b[1;2;3;4A\x1b[2 qtext", "text"),
        (b"-\x1b[3b \x1b(0q\x1b(B \xe6\x97\xa5\xff", "---- ─ 日\ufffd"),
        (b"1\r\n2\r\n3\x1b[S\x1b[2T", "2"),
    ],
)
def test_a_screen_shows_what_a_terminal_would(output, shown):
    assert render(output, 3, 20) == shown


def test_lines_that_scrolled_off_are_kept_on_request():
    flood = b"".join(b"%d\r\n" % number for number in range(100_000))

    assert render(flood, 3, 20, scrollback=2).split() == ["99996", "99997", "99998", "99999"]
