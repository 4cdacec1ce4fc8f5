import shlex
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hutch.shell.syntax import BadSyntax, Prompt, Unfinished, parse
from hutch.shell.words import WordExpander

quick = settings(derandomize=True, database=None, deadline=None, max_examples=300)


def words_of(line, /, **variables):
    ((stage,),) = [statement.action for statement in parse(line).statements]
    return [WordExpander(variables, None).value(word) for word in stage]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("""f a 'b c' "d e" f\\ g""", ["f", "a", "b c", "d e", "f g"]),
        ("f '' \"\" a''b", ["f", "", "", "ab"]),
        ("f a#b # a comment", ["f", "a#b"]),
        ("f a \\\n b", ["f", "a", "b"]),
        (r'f "\" \$n \n"', ["f", '" $n \\n']),
        ("f $n \"$n\" '$n' ${n}th $", ["f", 3, "3", "$n", "3th", "$"]),
        ('f "$HOME ${PWD} $((1+2))"', ["f", "$HOME ${PWD} $((1+2))"]),
        ('f $line "<$line>"', ["f", "text\n", "<text>"]),
    ],
)
def test_words(line, words):
    assert words_of(line, n=3, line="text\n") == words


def test_a_prompt_is_taken_as_it_stands():
    script = parse("> don't use $(x) | y; # z\n>\nsecond \\\n  line\n! a\nthird\n!\nb")

    prompts = [each.action.text for each in script.statements if isinstance(each.action, Prompt)]
    assert prompts == ["don't use $(x) | y; # z", "second\nline", "third"]
    assert [each.line for each in script.statements] == [1, 3, 5, 6, 8]
    assert not script.prompt_mode
    assert parse(">").prompt_mode


@pytest.mark.parametrize(
    "text", ["a |", "a &&", "a 'b", 'a "b', "x=$(a", "a \\", 'a "\\', "> a \\"]
)
def test_more_lines_can_finish_it(text):
    with pytest.raises(Unfinished):
        parse(text)


@pytest.mark.parametrize("text", ["| a", "a | | b", "a )", ";", "x=a b", "$(a; b)", "$(" * 500])
def test_nothing_can_mend_it(text):
    with pytest.raises(BadSyntax) as raised:
        parse(text)
    assert not isinstance(raised.value, Unfinished)


@quick
@given(st.text("ab $(){}'\"\\|&;>!#=\n.-", max_size=25))
def test_any_text_parses_or_is_refused(text):
    with suppress(BadSyntax):
        assert all(each.line <= text.count("\n") + 1 for each in parse(text).statements)


@quick
@given(st.text(max_size=20).filter(lambda text: not text.endswith("\n")))
def test_a_value_stays_one_word_of_a_command(text):
    ((stage,),) = [statement.action for statement in parse("echo $v -$v").statements]

    line = " ".join(map(WordExpander({"v": text}, None).for_sh, stage))

    assert shlex.split(line) == ["echo", text, f"-{text}"]
