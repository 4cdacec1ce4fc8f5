"""Generate, test, look at the diff, export."""

import json
import shutil

import pytest

from tests.support.repos import Repo
from tests.support.scripted_model import Call, ScriptedModel
from tests.support.tools import source_distribution

SCRIPT = """\
e=$(create "Mend the help")
$e | install
before=$($e | test --path tests/test_formatting.py | exit-code)
> make the failing test pass
$e | test --path tests/test_formatting.py
$e | changes | .export
"""
RIGHT, WRONG = "self.current_indent += self.indent_increment", "self.current_indent += 0"


@pytest.mark.slow
def test_one_script_goes_from_a_prompt_to_an_export(home, tmp_path):
    repo = Repo(shutil.copytree(source_distribution("click"), tmp_path / "click"))
    original = repo.read(file := "src/click/formatting.py")
    repo.write(file, original.replace(RIGHT, WRONG))
    script = tmp_path / "mend.hutch"
    script.write_text(SCRIPT)
    turns = [
        Call("environment_call", name="test", arguments={"path": "tests/test_formatting.py"}),
        Call("file_edit", target_file=file, search_text=WRONG, replace_text=RIGHT),
        "The indent grows again.",
    ]
    with ScriptedModel(*turns) as model:
        repo.configure(model.config())

        ran = repo.cli("shell", "--yes", script)

    assert "$before, int: 1" in model.requests[0].text
    assert "FAILED tests/test_formatting.py" in model.requests[1].results[0]
    assert "The indent grows again." in ran.stdout and " passed" in ran.stdout
    assert f"-        {WRONG}\n+        {RIGHT}\n" in ran.stdout
    assert repo.read(file) == original
    assert repo.git("status", "--porcelain") == f"M  {file}"


def test_nothing_is_exported_unseen_or_unasked(shell, repo):
    shell("write a.txt one; write b.txt two")

    ran = shell.attempt("changes | .export")
    assert ran.status == 1 and "+one" in ran.out and "--yes" in ran.err
    assert shell.attempt("run false; .export --yes").status == 1
    assert "no change" in shell.error(".export --yes c.txt")
    assert repo.git("status", "--porcelain") == ""

    shown = shell("changes | .export --yes a.txt")
    assert "+one" in shown and "+two" not in shown
    assert repo.git("status", "--porcelain") == "A  a.txt"


def test_what_is_exported_is_what_was_shown(shell, repo):
    shown = shell("x=$(write a.txt seen); c=$(changes); x=$(write a.txt later); $c | .export --yes")

    assert "+seen" in shown and repo.read("a.txt") == "seen"


def test_the_model_shares_the_shells_variables_and_scope(shell, repo):
    turns = [
        Call("environment_call", name="read", arguments={"on": "$old", "path": "note"}),
        Call("environment_call", name="changes"),
        Call("environment_call", name="apply", arguments={"on": "$1"}),
        Call("environment_call", name="export", arguments={"on": "$1"}),
    ]
    with ScriptedModel(*turns) as model:
        repo.configure(model.config())

        shell("old=$(create); write note remembered; e=$(create); write mine x; > look around")

    note, changes, applied, exported = model.requests[-1].results
    assert note == "remembered" and "mine" in changes
    assert "--host" in applied and "there is no function" in exported
    assert repo.git("status", "--porcelain") == ""


@pytest.mark.slow
def test_the_python_module(shell, repo):
    repo.write("requirements.txt", "six\n")
    repo.write(
        "test_it.py",
        "import os\nimport six\n\n"
        "def test_good():\n    assert six.text_type is str\n\n"
        "def test_bad():\n    assert six.text_type is int\n",
    )
    repo.write(".gitignore", "")
    repo.commit()

    assert "1 passed, 1 deselected" in shell("test --pattern good")
    assert "1 failed, 1 passed" in shell.attempt("python | test").out
    assert shell("changes") == "no changes\n"
    unused = shell.attempt("lint")
    assert unused.status == 1 and "F401" in unused.out
    shell("lint --fix")
    assert "-import os" in shell("diff")


@pytest.mark.slow
def test_the_python_module_with_uv(shell, repo):
    project = '[project]\nname = "app"\nversion = "1"\ndependencies = ["six{}"]\n'
    repo.write("pyproject.toml", project.format("==1.15.0"))
    repo.write("loose.toml", project.format(""))
    repo.write("test_it.py", "import six\ndef test_it(): assert six.__version__ == '1.15.0'\n")
    repo.commit()
    shell("run 'pip install -q uv && uv lock && mv loose.toml pyproject.toml && uv lock'")

    assert "1 passed" in shell("test")
    assert "uv = " in shell("read .venv/pyvenv.cfg") and ".venv" not in shell("changes")


@pytest.mark.slow
def test_the_node_module(shell, repo):
    scripts = {"test": "node --test it.test.js", "lint": "node --check it.test.js"}
    repo.write("package.json", json.dumps({"scripts": scripts, "dependencies": {"ms": "2.1.3"}}))
    repo.write(
        "it.test.js",
        "const { test } = require('node:test'), assert = require('assert'), ms = require('ms');\n"
        "test('good', () => assert.equal(ms('1s'), 1000));\n"
        "test('bad', () => assert.equal(ms('1s'), 1));\n",
    )
    repo.commit()

    assert "pass 1" in shell("test --pattern good")
    failed = shell.attempt("node.test")
    assert failed.status == 1 and "fail 1" in failed.out
    assert shell("lint | exit-code; changes") == "0\nno changes\n"
    assert "SyntaxError" in shell("x=$(write it.test.js '{'); lint | stderr")
    assert "both a Python and a Node" in shell.error("write setup.py ''; test")


def test_a_failed_check_stops_the_export(shell, repo):
    repo.configure('[checks]\npresent = "ls wanted"\n')

    assert "the check present failed" in shell.error("write other x; check; .export --yes")
    assert repo.git("status", "--porcelain") == ""
    shell("write wanted x; check; .export --yes")
    assert repo.read("wanted") == "x"
