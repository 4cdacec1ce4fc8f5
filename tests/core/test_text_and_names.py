import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hutch.core.names import check_name, fresh_name, pick_name, split_step
from hutch.core.output import HeadAndTail
from hutch.core.text import printable, printable_json, without_escapes
from hutch.errors import InvalidInput, NotFound

seeded = settings(derandomize=True, deadline=None, max_examples=100, database=None)


@seeded
@given(st.lists(st.binary(max_size=30)))
def test_head_and_tail_do_not_depend_on_how_output_is_cut(pieces):
    kept, whole = HeadAndTail(20), b"".join(pieces)
    for piece in pieces:
        kept.write(piece)
    gap = f"\n[... {len(whole) - 20} bytes dropped ...]\n".encode()
    assert kept.getvalue() == (whole if len(whole) <= 20 else whole[:10] + gap + whole[-10:])


@seeded
@given(st.text(st.characters(max_codepoint=0xFF)))
def test_no_control_character_reaches_a_terminal(text):
    as_json = printable_json(json.dumps(text, ensure_ascii=False))
    assert json.loads(as_json) == text
    for shown in (printable(text), without_escapes(text), as_json):
        assert not [c for c in shown if (c < " " and c not in "\t\n") or "\x7f" <= c <= "\x9f"]


def test_colours_are_dropped_and_other_escapes_spelled_out():
    assert without_escapes("\x1b[31mred\x1b[0m \x1bc") == "red \\x1bc"


@pytest.mark.parametrize(
    "name", ["", "-x", "a/b", "..", "a b", "a@1", "x.lock", "HEAD", "é", "a" * 64]
)
def test_a_name_that_is_unsafe_anywhere_is_refused(name):
    with pytest.raises(InvalidInput):
        check_name(name)


def test_fresh_names_never_repeat():
    taken = set()
    for _ in range(5000):
        taken.add(check_name(fresh_name(taken)))
    assert len(taken) == 5000


def test_an_id_wins_over_a_prefix():
    names = ["calm-fox", "calm-fox2", "bold-owl"]
    assert [pick_name(each, names) for each in ("calm-fox", "b")] == ["calm-fox", "bold-owl"]
    with pytest.raises(InvalidInput, match="calm-fox, calm-fox2"):
        pick_name("calm", names)
    with pytest.raises(NotFound, match="Did you mean bold-owl"):
        pick_name("bold-own", names)
    assert split_step("a@12") == ("a", 12)
