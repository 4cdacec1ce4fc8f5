import random
import subprocess

import pytest

from hutch.core.diffs import coloured, edits_between
from hutch.core.patterns import Patterns
from hutch.errors import InvalidInput
from hutch.worker.git.ignores import AttributesFile, IgnoreFile, Ignores
from tests.support.repos import Repo


@pytest.mark.parametrize(
    ("glob", "matching", "others"),
    [
        ("secrets/**", ["secrets", "secrets/a", "secrets/a/b"], ["a/secrets/b", "secrets2"]),
        ("*.pem", ["a.pem", "d/.pem", "a.pem/b", "n\nl/a.pem"], ["a.pem2", "pem"]),
        ("/a", ["a", "a/b"], ["b/a"]),
        ("./a/b/", ["a/b", "a/b/c"], ["a", "c/a/b"]),
        ("build/", ["build", "a/build/c"], ["builds"]),
        ("a/**/z", ["a/z", "a/b/c/z/d"], ["a/b", "z"]),
        ("**", ["a", "a/b"], []),
    ],
)
def test_patterns(glob, matching, others):
    patterns = Patterns([glob])

    assert [path for path in matching + others if patterns.matches(path)] == matching
    assert all(patterns.reaches_into(path.rpartition("/")[0]) for path in matching)


def test_a_walk_can_pass_over_folders_that_hold_no_match():
    assert not Patterns(["a/*/c"]).reaches_into("b")
    assert not Patterns([]).matches("a")


@pytest.mark.parametrize("glob", ["", "/", ".", "../a", "!a", "[a", "a\\", "[[:nothing:]]"])
def test_a_malformed_pattern_is_refused(glob):
    with pytest.raises(InvalidInput, match="not a path pattern"):
        Patterns([glob])


def test_no_pattern_takes_exponential_time():
    rules = b"*a" * 200 + b"b\n" + b"**/a/" * 100 + b"b\n"
    ignores = Ignores(lambda path: rules if path == b".gitignore" else b"")

    assert not ignores.covers(b"a" * 250)
    assert not ignores.covers(b"a/" * 200 + b"a")


def test_ignore_rules_agree_with_git(home, tmp_path):
    repo, rng = Repo(tmp_path), random.Random(1)
    pieces = [
        "a",
        "b",
        "-",
        "*",
        "*",
        "/",
        "/",
        "?",
        "[",
        "]",
        "!",
        "\\",
        " ",
        "[a-b]",
        "/**/",
        "^",
    ]
    names = ["a", "b", "ab", "ba", "aab", "-", "]", "[", "a b", "a ", "!", "*", "\\", "^"]
    rules, paths = {}, []
    for number in range(600):
        lines = ["".join(rng.choices(pieces, k=rng.randrange(1, 6))) for _ in range(2)]
        rules[f"{number}/.gitignore".encode()] = text = "\n".join(lines).encode()
        repo.write(f"{number}/.gitignore", text)
        paths += [
            "/".join([str(number), *rng.choices(names, k=rng.randrange(1, 4))]) for _ in range(30)
        ]
    ignores = Ignores(lambda path: rules.get(path, b""))

    asking = ["git", "check-ignore", "-z", "--stdin"]
    by_git = subprocess.check_output(asking, input="\0".join(paths), cwd=repo.path, text=True)

    wrong = {path for path in paths if ignores.covers(path.encode())} ^ {*by_git.split("\0")[:-1]}
    assert {path: rules[path.partition("/")[0].encode() + b"/.gitignore"] for path in wrong} == {}


def test_edits_have_one_match_each_and_give_the_new_text():
    rng = random.Random(1)
    for _ in range(2000):
        lines = ["a\n", "b\n", "aa\n", "\n", "c\r\n", "a"]
        old, new = ("".join(rng.choices(lines, k=rng.randrange(n, 12))) for n in (1, 0))
        for edit in edits_between(old, new):
            assert 0 <= old.find(edit.search) == old.rfind(edit.search)
            old = old.replace(edit.search, edit.replace)
        assert old == new


def test_a_coloured_diff_has_no_escape_sequence_but_its_own():
    assert coloured("@@\n+\x1b]0;x\a") == "\x1b[36m@@\x1b[0m\n\x1b[32m+\\x1b]0;x\\x07\x1b[0m"


def test_long_lines_count_in_ignore_files_and_not_in_attributes_as_in_git():
    text = b"*" * 3000 + b"a\n" + b"[" * 500_000
    assert IgnoreFile(text).match(b"a", False)
    assert AttributesFile(b"a text".ljust(2047)).rules
    assert not AttributesFile(b"a text".ljust(2048)).rules
