"""Comments on lines: what is recorded, and what the agent reads."""

import pytest

from hutch import Comment
from hutch.core.comments import whereabouts
from hutch.core.config import Config, Secret
from hutch.core.records import Actor, Caller
from hutch.errors import InvalidInput, NotFound
from hutch.sdk.environment import connection_of
from hutch.wire.messages.environments import TakeNotices

AGENT = Caller(Actor.AGENT, "tester")
CODE = "def f():\n    return 1\r\n\ndef g():\n    return 1\n"


def test_the_agent_reads_file_line_and_text_even_if_the_line_has_moved(env, cli, repo):
    agent = env.acting_as(AGENT)
    agent.write("src/app.py", CODE)
    agent.write("gone.py", "x = 1\n")
    shown = env.changes()
    agent.write("src/app.py", "import os\n" + CODE.replace("def f", "def first"))
    sent = shown.comment(
        [
            Comment("src/app.py", 5, "Return 2"),
            Comment("./src/app.py", 1, "Document it", end_line=2),
            Comment("src/app.py", 1, "Keep the greeting", side="old"),
            Comment("gone.py", 1, "Unused"),
            Comment("README.md", 1, "Mention it"),
        ],
        "Nearly there",
    )
    assert sent.details["comments"][1] == Comment(
        "src/app.py", 1, "Document it", 2, "new", "def f():\n    return 1"
    )
    answer = agent.delete_file("gone.py")
    connection = connection_of(agent)
    notices = connection.call(connection.request(TakeNotices))
    assert notices == [
        "The user (Test) says: Nearly there\n\n"
        "src/app.py:5 (now at line 6)\n>     return 1\nReturn 2\n\n"
        "src/app.py:1-2 (as it was then; it has changed since)\n"
        "> def f():\n>     return 1\nDocument it\n\n"
        'src/app.py:1 (in the file before your changes)\n> print("hello")\nKeep the greeting\n\n'
        "gone.py:1 (that file is no longer there)\n> x = 1\nUnused\n\n"
        "README.md:1\n> # Sample\nMention it"
    ]

    cli("comment", env.id, "app.py:2-3", "Still", "bare", cwd=repo.path / "src")
    first, second = env.comments()
    assert (first.message, first.comments) == ("Nearly there", list(sent.details["comments"]))
    assert [each.step for each in first.answers] == [answer.step]
    assert second.comments == [
        Comment("src/app.py", 2, "Still bare", 3, "new", "def first():\n    return 1")
    ]
    assert second.answers == []


def test_a_secret_in_a_comment_is_not_recorded(project, monkeypatch):
    monkeypatch.setenv("TOKEN", value := "hunter2")
    env = project.create(config=Config(secrets={"TOKEN": Secret(source="env://TOKEN")}))
    env.comment([Comment("README.md", 1, f"Use {value}", quote=f"x = {value}")], value)
    (sent,) = env.comments()
    assert value not in repr(sent) and sent.comments[0].quote == "x = ***"


def test_a_bad_comment_sends_none(env):
    env.write("image", b"\0")
    changes, good = env.changes(), Comment("README.md", 1, "Fine")
    for bad, error, words in [
        (Comment("README.md", 2, "x"), InvalidInput, "has no line 2"),
        (Comment("README.md", 0, "x"), InvalidInput, "names no line"),
        (Comment("README.md", 9, "x", end_line=3), InvalidInput, "md:9-3 ends before it starts"),
        (Comment("README.md", "1", "x"), InvalidInput, "not valid"),
        (Comment("README.md", 1, " "), InvalidInput, "is empty"),
        (Comment("README.md", 1, "x" * 10_001), InvalidInput, "more than"),
        (Comment("image", 1, "x"), InvalidInput, "is binary"),
        (Comment("image", 1, "x", side="old"), NotFound, "adds image"),
        (Comment("../x", 1, "x"), NotFound, "no file"),
        (Comment("src", 1, "x"), NotFound, "no file"),
        ("README.md:1", InvalidInput, "not str"),
    ]:
        with pytest.raises(error, match=words):
            changes.comment([good, bad])
    with pytest.raises(InvalidInput, match="0 comments"):
        changes.comment([])
    assert env.comments() == []


@pytest.mark.parametrize(
    ("shown", "now", "remark"),
    [
        ("a}b}", "a}b}c", ""),
        ("a}b}", "xya}b}", "now at line 6"),
        ("a}b}", "b}", "now at line 2"),
        ("a}b}", "a}b)", "as it was then; it has changed since"),
        ("other", "a}b}", ""),
        ("other", "ab}", "now at line 3"),
        ("other", "}}", "as it was then; it has changed since"),
    ],
)
def test_a_repeated_line_is_followed_by_its_place(shown, now, remark):
    assert whereabouts(Comment("f", 4, "x", quote="}"), list(shown), list(now)) == remark
