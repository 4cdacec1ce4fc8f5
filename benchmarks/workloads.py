"""A real test suite and a real C build: as a recorded step, outside, and on a bare overlay."""

import shutil
import subprocess
from contextlib import contextmanager

import hutch
from benchmarks.harness import measure, ratio, scratch
from tests.support.commands import run_command
from tests.support.namespaces import Namespaces
from tests.support.repos import Repo
from tests.support.tools import source_distribution

# One Python and one set of variables on both sides.
_CLEAN = "env -i PATH=/usr/bin:/bin LANG=C.UTF-8"
WORKLOADS = {
    "click's tests": (
        lambda: source_distribution("click"),
        "/usr/bin/python3 -m venv .venv && .venv/bin/pip install -q 'pytest<9' -e .",
        f"{_CLEAN} .venv/bin/pytest -q -k 'not pager'",
    ),
    "zopfli's build": (
        lambda: source_distribution("zopfli") / "zopfli",
        "true",
        f"rm -rf obj && {_CLEAN} make -s libzopfli",
    ),
}


def main():
    with scratch() as folder:
        for name, (source, install, work) in WORKLOADS.items():
            repo = Repo(folder / name.partition("'")[0])
            shutil.copytree(source(), repo.path, dirs_exist_ok=True)
            repo.write(".gitignore", ".venv/\n__pycache__/\nobj/\n*.so.*\n")
            repo.commit()
            with hutch.open(repo.path) as project:
                compare(name, project.create(), repo, install, work)


def compare(name, env, repo, install, work):
    def inside(script=work):
        result = env.run(script)
        assert result.exit_code == 0, result.stdout + result.stderr

    def outside(script=work, enter=lambda argv: argv):
        argv = enter(["env", f"--chdir={repo.path}", "sh", "-c", script])
        subprocess.run(argv, check=True, capture_output=True)

    inside(install)
    outside(install)
    with bare_overlay(repo.path) as enter:
        cases = {
            f"{name} inside": inside,
            f"{name} outside": outside,
            f"{name} on a bare overlay": lambda: outside(enter=enter),
        }
        ours, plain, overlay = measure(cases, rounds=60, warmup=1)
    ratio(ours, plain, at_most=1.03)
    ratio(overlay, plain)


@contextmanager
def bare_overlay(path):
    """A copy of the folder and an empty /tmp on overlayfs, with no container and no recording."""
    (folder := path.with_name(f"{path.name}-overlay")).mkdir()
    run_command(["cp", "-a", path, folder / "lower0"])
    with Namespaces(folder) as namespaces:
        for number, target in enumerate((path, "/tmp")):
            parts = {each: folder / f"{each}{number}" for each in ("lower", "upper", "work")}
            for part in parts.values():
                part.mkdir(exist_ok=True)
            options = ",".join(f"{each}dir={part}" for each, part in parts.items())
            mount = [
                "mount",
                "-t",
                "overlay",
                "-o",
                f"{options},volatile,userxattr",
                "bare",
                target,
            ]
            run_command(namespaces.command(mount))
        yield namespaces.command
