"""Hutch does its job wherever it was installed from, and on a client that is not Linux."""

import re
import shutil
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from hutch.client.runners.bundle import Target, bundle_for
from tests.client.runners.macos import AS_ON_MACOS
from tests.support import installs
from tests.support.cache import CHECKOUT, run
from tests.support.commands import run_command
from tests.support.homes import open_folder
from tests.support.repos import Repo


def imported_by(*packages):
    """The libraries that these parts of Hutch import, at the top or in a function."""
    files = [file for each in packages for file in (CHECKOUT / "src/hutch" / each).rglob("*.py")]
    lines = [line for file in files for line in file.read_text().splitlines()]
    found = (re.fullmatch(r" *(?:import (\w+)\S*|from (\w+)\S* import .*)", line) for line in lines)
    return {each[1] or each[2] for each in found if each} - sys.stdlib_module_names


def check_demo(output, repo):
    assert "+++ b/STOCK.txt" in output
    assert "deleted file mode" in output
    assert output.endswith("Your checkout is as it was\n")
    assert repo.git("status", "--porcelain") == ""
    assert repo.git("for-each-ref", "--format=%(refname)") == "refs/heads/main"


def test_the_demo_from_a_wheel_as_an_ordinary_user(ordinary_user):
    repo = ordinary_user.repo()
    demo = ordinary_user.give(CHECKOUT / "scripts/demo")

    shown = ordinary_user.run([demo, repo.path], env={"HUTCH": ordinary_user.hutch})

    check_demo(shown.stdout, repo)


@pytest.mark.slow
def test_the_demo_from_a_git_url(repo):
    with open_folder("install") as folder:
        source = Repo(folder / "source")
        for file in installs.source_files():
            shutil.copymode(file, source.write(file.relative_to(CHECKOUT), file.read_bytes()))
        source.commit()
        hutch = installs.install(folder / "venv", f"git+file://{source.path}")

        shown = run_command([CHECKOUT / "scripts/demo", repo.path], env={"HUTCH": str(hutch)})

    check_demo(shown.stdout, repo)


@pytest.mark.slow
def test_the_scripts_pass_shellcheck():
    assert run("shellcheck", CHECKOUT / ".ci/run", *(CHECKOUT / "scripts").iterdir()) == ""


def test_the_client_imports_without_linux():
    walk = """
import hutch
for module in pkgutil.walk_packages(hutch.__path__, "hutch."):
    is_apart = module.name.startswith(("hutch.worker", "hutch.adapters."))
    if not is_apart and not module.name.endswith("__main__"):
        importlib.import_module(module.name)
        print(module.name)
"""
    imported = run_command([sys.executable, "-c", AS_ON_MACOS + walk]).stdout.split()

    assert {"hutch.client.link.daemon", "hutch.cli.commands.exec"} <= set(imported)


@pytest.mark.slow
def test_a_bundle_for_another_processor_and_python(tmp_path):
    target = Target("linux", "aarch64", (3, 13), "2.41")
    said = []

    with ThreadPoolExecutor(2) as pods:
        (path,) = set(pods.map(lambda _: bundle_for(target, tmp_path, said.append), range(2)))
    with tarfile.open(path) as bundle:
        names = bundle.getnames()

    assert [line.split()[0] for line in said] == ["Packing", "Downloading"]
    compiled = {name for name in names if re.search(r"\.cpython-.*\.so$", name)}
    assert "msgspec/_core.cpython-313-aarch64-linux-gnu.so" in compiled
    assert all(name.endswith("313-aarch64-linux-gnu.so") for name in compiled)
    assert "hutch/worker/relay.py" in names
    packages = {name.partition("/")[0] for name in names}
    assert imported_by("agent", "core", "wire", "worker") <= packages
    assert not packages & {"pytest", "textual"}
