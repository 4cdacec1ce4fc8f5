"""A listing tells a day's environments apart."""

import pytest

import hutch
from hutch.core.last_words import gist
from hutch.core.records import Actor, Caller, ModelTurn
from hutch.sdk.activity import record_model_turn
from tests.support.commands import HUTCH
from tests.support.terminals import Terminal


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        ("Done.\n\nAll tests\npass.", "Done. All tests pass."),
        ("Done. **Keep the\nold name?** Tell me.", "Keep the old name?"),
        ("Two ways.\n\nWhich one?\n- a\n- b", "Which one?"),
        ("It uses `a ? b : c` and /x?y now.", "It uses `a ? b : c` and /x?y now."),
        ("Why? " + "x" * 700, "Why? " + "x" * 294 + "…"),
        ("\x1b[2JHi\x07", "Hi\\x07"),
    ],
)
def test_the_gist_of_a_reply(reply, words):
    assert gist(reply) == words


def test_each_kind_of_work_is_told_apart(repo, project, cli):
    repo.configure('[checks]\nok = "test ! -e bad"')
    repo.commit()
    with hutch.open(repo.path, caller=Caller(Actor.AGENT, "test")) as agent:
        envs = {name: agent.create(f"{name} 日本語 " * 9, name=name) for name in "qcbme"}
        envs["m"].write("merged", "m\n")
        envs["c"].write("README.md", "theirs\n", explanation="Reword\n\x1b[2Jit")
        envs["b"].run("seq 3 >shared", explanation="Count")
        envs["q"].write("shared", "q\n")
        record_model_turn(envs["q"], ModelTurn(reply="I began. Shall I go on?"))
    project.get("m").merge()
    repo.write("README.md", "ours\n")
    repo.commit()
    project.get("b").check()
    project.get("q").fork(name="f").delete_file("shared")

    listed = {each["id"]: each for each in cli("list", "--json").json()}
    behind = int(repo.git("rev-list", "--count", "hutch/b.."))
    fields = ("work", "insertions", "check", "last_words", "overlaps", "needs_user")
    assert {id: [each[field] for field in fields] for id, each in listed.items()} == {
        "q": ["pending", 1, None, "Shall I go on?", ["b"], True],
        "c": ["conflict", 1, None, "Reword it", [], True],
        "b": ["pending", 3, "passed", "Count", ["q"], False],
        "m": ["merged", 0, None, None, [], False],
        "e": ["empty", 0, None, None, [], False],
        "f": ["empty", 0, None, None, [], False],
    }
    assert (listed["b"]["behind"], listed["b"]["shared_files"]) == (behind, ["shared"])

    _, *rows = cli("list").stdout.splitlines()
    assert [row.split()[0] for row in rows] == [*"qcbfem"]
    assert rows[0].endswith("asks: Shall I go on?; overlaps: b in shared")
    with Terminal([HUTCH, "list"], repo.path, 24, 80) as terminal:
        for text in ("asks: Shall I go on?", "conflict", "said: Count", "merged"):
            terminal.expect(text)
    repo.commit()
    assert [each.check for each in project.list_work() if each.id == "b"] == ["stale"]
