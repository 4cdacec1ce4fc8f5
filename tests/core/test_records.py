import pickle

import pytest
from msgspec import json

from hutch.core.left_out import left_out_notes
from hutch.core.record_format import decode_step, encode_step
from hutch.core.records import Actor, EndedBy, LeftOut, LeftOutReason, StepKind
from hutch.errors import Damaged
from tests.support.sample_records import step


def older(**fields):
    """A record as it was stored before `left_out` and `output_dropped` were fields."""
    required = {"step": 1, "kind": "command", "actor": "agent", "started": "2025-01-01T00:00:00Z"}
    return decode_step(json.encode({"format": 1, **required, **fields}), 1)


def test_fields_are_read_with_their_types():
    read = older(ended_by="timeout", details={"timeout": 2.5, "ports": [80]})

    assert read.kind is StepKind.COMMAND
    assert read.actor is Actor.AGENT
    assert read.ended_by is EndedBy.TIMEOUT
    assert read.details == {"timeout": 2.5, "ports": [80]}
    with pytest.raises(Damaged, match=r"details\.ports"):
        older(details={"ports": "80"})


def test_values_of_a_later_release_are_kept():
    later = step(1, kind="review", actor="robot", ended_by="quota")

    read = decode_step(encode_step(later), 1)

    assert read == later == pickle.loads(pickle.dumps(read))
    assert encode_step(read) == encode_step(later)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x (contains a secret)", [LeftOut("x", LeftOutReason.SECRET)]),
        ("a (1) (larger than 100 MB)", [LeftOut("a (1)", LeftOutReason.TOO_LARGE, "100 MB")]),
        ("lib/a (inside the submodule lib)", [LeftOut("lib/a", LeftOutReason.IN_SUBMODULE, "lib")]),
        (
            "a (not UTF-16, which .gitattributes asks for)",
            [LeftOut("a", LeftOutReason.WRONG_ENCODING, "UTF-16")],
        ),
        (
            "a, b, c, d, e and 1,200 more (the path is hidden or read-only)",
            [
                *(LeftOut(path, LeftOutReason.PROTECTED) for path in "abcd"),
                LeftOut("e", LeftOutReason.PROTECTED, unlisted=1200),
            ],
        ),
        ("a (contains a ***)", [LeftOut("a", LeftOutReason.UNKNOWN, "contains a ***")]),
    ],
)
def test_an_older_note_becomes_entries(text, expected):
    note = f"Left out of git: {text}"

    assert older(notes=["Another note.", note]).left_out == expected
    assert left_out_notes(expected) == [note]


def test_a_name_in_an_older_note_may_hold_a_comma():
    read = older(
        notes=["Left out of git: a, b, c (contains a secret)"],
        other_files=[{"path": f"/workdir/{name}", "change": "added"} for name in ("a, b", "c")],
    )

    assert [each.path for each in read.left_out] == ["a, b", "c"]


def test_an_older_record_with_a_masked_change_is_read():
    read = older(files=[{"path": "a", "change": "***eted"}])

    assert read.files[0].change == "deleted"


def test_the_text_of_a_new_record_is_not_parsed():
    output = "x" * 4000 + "\n[... 5 bytes dropped ...]\n"
    new = step(1, "true", output=output, notes=["Left out of git: a (contains a secret)"])

    assert decode_step(encode_step(new), 1) == new
