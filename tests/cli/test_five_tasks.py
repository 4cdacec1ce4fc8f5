"""Five tasks at once on a real project, from creation to `merge --check`."""

import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.cache import cached, run
from tests.support.commands import run_command
from tests.support.repos import Repo
from tests.support.scripted_model import Call
from tests.support.tools import source_distribution

PACKAGES = ("pytest==8.3.5", "iniconfig==2.1.0", "packaging==25.0", "pluggy==1.6.0")
NEW_PACKAGE = "colorama==0.4.6"
PYTEST = "-m pytest -q -p no:cacheprovider tests/test_formatting.py tests/added"
# Unpacking wheels installs them with no network, and far sooner than pip.
CONFIG = f"""
install = ["sed 's/==/-/' needs.txt | xargs -I@ sh -c 'python3 -m zipfile -e wheels/@-* .deps'"]
install_inputs = ["needs.txt", "wheels"]
[env]
PYTHONPATH = "src:.deps"
[checks]
test = "python3 -S {PYTEST}"
"""

FORMATTING = "src/click/formatting.py"
QUESTION = "Shall I add a test?"
FOLLOW_UP = "Yes, add one."


def add_test(name, statement, imports="from click import formatting"):
    text = f"{imports}\n\n\ndef test_{name}():\n    {statement}\n"
    return Call("file_write", target_file=f"tests/added/test_{name}.py", contents=text)


def rename_to(name):
    return Call("run_cmd", command=f"sed -i s/iter_rows/{name}/ {FORMATTING}")


TURNS = {
    "empty": ["Nothing needs to change."],
    "follow-up": [
        rename_to("padded_rows"),
        QUESTION,
        add_test("padded", "assert list(formatting.padded_rows([()], 1)) == [('',)]"),
        "Added.",
    ],
    "conflict": [rename_to("filled_rows"), "Renamed."],
    "caller": [add_test("rows", "assert not list(formatting.iter_rows([], 1))"), "Tested."],
    "dependency": [
        Call("run_cmd", command=f"echo {NEW_PACKAGE} >>needs.txt"),
        add_test(
            "red", "assert colorama.Fore.RED in click.style('', 'red')", "import click, colorama"
        ),
        Call("check"),
        "It needs colorama now.",
    ],
}


def download_wheels(path):
    options = ("--no-deps", "--only-binary=:all:", "--dest", path)
    run(sys.executable, "-m", "pip", "download", *options, *PACKAGES, NEW_PACKAGE)


@pytest.fixture
def repo(home, tmp_path, model):
    repo = Repo(shutil.copytree(source_distribution("click"), tmp_path / "click"))
    wheels = cached("-".join(("wheels", *PACKAGES, NEW_PACKAGE)), download_wheels)
    shutil.copytree(wheels, repo.path / "wheels")
    for each in (*PACKAGES, NEW_PACKAGE):  # For tests outside. A wheel cannot keep bytecode.
        wheel = next(wheels.glob(f"{each.replace('==', '-')}-*"))
        shutil.unpack_archive(wheel, tmp_path / "unpacked" / each, "zip")
    repo.write("needs.txt", "".join(f"{each}\n" for each in PACKAGES))
    repo.write("tests/added/README", "")
    repo.write(".gitignore", ".deps/\n__pycache__/\n")
    repo.configure(CONFIG + model.config())
    return repo


@pytest.mark.slow
def test_main_stays_green_through_five_tasks(repo, project, cli, model, monkeypatch, tmp_path):
    monkeypatch.setenv("OPENAI_API_KEY", "test-key")
    turns = {name: iter(each) for name, each in TURNS.items()}
    model.then = lambda request: next(next(turns[n] for n in turns if f"Task {n}." in request.text))

    def listing(*keys):
        return {it["id"]: tuple(map(it.get, keys)) for it in cli("list", "--json").json()}

    def merge(name):
        status = cli("merge", name, "--check", check=False).returncode
        paths = ["src", *(str(tmp_path / "unpacked" / n) for n in repo.read("needs.txt").split())]
        variables = {"PYTHONPATH": ":".join(paths), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        if status == 0:  # With -S, only the project's own packages can be imported.
            run_command([sys.executable, "-S", *PYTEST.split()], cwd=repo.path, env=variables)
        assert repo.git("status", "--short") == ""
        return status

    with ThreadPoolExecutor(len(TURNS)) as threads:
        list(threads.map(lambda name: cli("run", "--name", name, f"Task {name}."), TURNS))

    assert any("passed  test" in text for each in model.requests for text in each.results)
    assert listing("work", "check", "question", "overlaps") == {
        "empty": ("empty", "passed", None, []),
        "follow-up": ("pending", "passed", QUESTION, ["conflict"]),
        "conflict": ("pending", "passed", None, ["follow-up"]),
        "caller": ("pending", "passed", None, []),
        "dependency": ("pending", "passed", None, []),
    }

    cli("run", "--env", "follow-up", "--continue", FOLLOW_UP)
    assert QUESTION in model.requests[-1].text and FOLLOW_UP in model.requests[-1].text
    assert merge("follow-up") == 0
    head = repo.git("rev-parse", "HEAD")
    assert (merge("caller"), merge("conflict")) == (1, 3)
    assert repo.git("rev-parse", "HEAD") == head

    assert listing("work", "check", "question") == {
        "empty": ("empty", "stale", None),
        "follow-up": ("merged", "passed", None),
        "conflict": ("conflict", "stale", None),
        "caller": ("pending", "failed", None),
        "dependency": ("pending", "stale", None),
    }

    assert merge("dependency") == 0
    caller = project.get("caller")
    caller.sync()
    assert caller.run("python3 -c 'import colorama'").exit_code == 0
    caller.edit("tests/added/test_rows.py", "iter_rows", "padded_rows")
    assert merge("caller") == 0
    added = sorted(each.name for each in repo.path.glob("tests/added/*.py"))
    assert added == ["test_padded.py", "test_red.py", "test_rows.py"]
