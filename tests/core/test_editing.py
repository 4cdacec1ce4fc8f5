import hashlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hutch.core.editing import Edit, edited
from hutch.errors import InvalidInput

TEXTS = st.text("ab\n", max_size=8)


def test_several_matches_are_listed_with_the_ids_of_container_use():
    second = hashlib.sha256(b"f:aa:b:1").hexdigest()[:8]
    with pytest.raises(InvalidInput, match=rf"Match 2 \(ID: {second}\)"):
        edited("f", b"aaa", [Edit("aa", "b")])
    assert edited("f", b"aaa", [Edit("aa", "b", which_match=second)]) == b"ab"


@pytest.mark.parametrize(
    ("before", "search", "replace", "after"),
    [
        (b"\xff\r\na\r\nb\r\n", "a\nb", "c\nd", b"\xff\r\nc\r\nd\r\n"),
        (b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc"),
        (b"a\r\nb\r\n", "a\r\nb", "a\nx\nb", b"a\r\nx\r\nb\r\n"),
        (b"a\r\nb\nc\r\nd\n", "a\nb\nc\nd", "a\nb\nC\nd", b"a\r\nb\nC\r\nd\n"),
        (b"a\r\nb\n", "b", "b\nc", b"a\r\nb\nc\n"),
        (b"a\r\nb\r\n", "\r\n", "\n", b"a\nb\n"),
        (b"a\nb\n", "\n", "\r\n", b"a\r\nb\r\n"),
        (b"\xef\xbb\xbfa", "a", "é", b"\xef\xbb\xbf\xc3\xa9"),
        (b"\xe9 a", "a", r"\xe8", b"\xe9 \xe8"),
        (b"\xe9 '\\xe9'", r"'\xe9'", r"b'\xe9'", b"\xe9 b'\\xe9'"),
        (b"a", "a", r"\xe8", b"\\xe8"),
    ],
)
def test_only_what_was_meant_changes(before, search, replace, after):
    assert edited("f", before, [Edit(search, replace, replace_all=True)]) == after


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(TEXTS, TEXTS.filter(bool), TEXTS, TEXTS, st.sampled_from(["\n", "\r\n"]))
def test_replacing_all_is_str_replace_with_the_files_line_ends(start, old, end, new, ending):
    text = f"{start}{old}\n{end}"

    result = edited("f", text.replace("\n", ending).encode(), [Edit(old, new, replace_all=True)])

    assert result.decode() == text.replace(old, new).replace("\n", ending)
