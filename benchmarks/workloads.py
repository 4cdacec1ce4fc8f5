"""A real test suite and a real C build, as a recorded step and outside any environment."""

import shutil
import subprocess

import hutch
from benchmarks.harness import measure, ratio, scratch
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

    def outside(script=work):
        subprocess.run(["sh", "-c", script], cwd=repo.path, check=True, capture_output=True)

    inside(install)
    outside(install)
    cases = {f"{name} inside": inside, f"{name} outside": outside}
    ratio(*measure(cases, rounds=30, warmup=1), at_most=1.03)
