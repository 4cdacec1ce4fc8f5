import pytest

from hutch.core.config import Config, Secret


@pytest.mark.parametrize("value", ["add", "added", "dde"])
def test_a_secret_that_is_part_of_a_fixed_word_leaves_the_record_readable(
    project, monkeypatch, value
):
    monkeypatch.setenv("WORD", value)
    env = project.create(config=Config(secrets={"WORD": Secret(source="env://WORD")}))

    assert env.run("touch new; echo $WORD").stdout == "***\n"

    step = env.log()[-1]
    assert (step.kind, step.actor) == ("command", "user")
    assert [(each.path, each.change) for each in step.files] == [("new", "added")]
