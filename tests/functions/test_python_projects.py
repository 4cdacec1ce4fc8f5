"""What the shipped Python module makes of the files of uv, Poetry and PDM."""

import tomllib
from types import SimpleNamespace

import pytest

from hutch.core import project_detection
from hutch.core.config import Config
from hutch.functions.shipped import python

APP = '[project]\ndependencies = ["six"]\noptional-dependencies = { test = ["idna"] }\n'


@pytest.mark.parametrize(
    ("settings", "files", "wanted"),
    [
        (APP, set(), ["-e", ".[test]"]),
        (APP, {"uv.lock"}, ["six", "idna"]),
        (APP + "[build-system]", {"uv.lock"}, ["-e", ".[test]"]),
        (APP + "[tool.uv]\npackage = true", {"uv.lock"}, ["-e", ".[test]"]),
        (APP + "[tool.pdm]\ndistribution = false", set(), ["six", "idna"]),
        ('tool.uv.dev-dependencies = ["a"]\ndependency-groups.dev = ["b"]', set(), ["b", "a"]),
        (
            """[tool.pdm.dev-dependencies]
            test = ["a", "-e file:///${PROJECT_ROOT}/lib#egg=lib"]
            dev = ["b"]""",
            set(),
            ["a", "./lib"],
        ),
        (
            """[build-system]
            [tool.poetry]
            package-mode = false
            dependencies = { python = "^3.11", six = "*", b = { version = "1", optional = true } }
            group.dev.dependencies = { a = "*", own = { version = "*", source = "company" } }""",
            set(),
            ["a", "six"],
        ),
        ('[build-system]\n[tool.poetry.dev-dependencies]\na = "*"', set(), ["a", "-e", ".[test]"]),
    ],
)
def test_what_is_installed(settings, files, wanted):
    assert (
        project_detection.pip_install_arguments(tomllib.loads(settings), files, ["test"]) == wanted
    )


@pytest.mark.parametrize(
    ("given", "requirements"),
    [
        ("^1.2.3", ["a>=1.2.3,<2"]),
        ("^0.2.3", ["a>=0.2.3,<0.3"]),
        ("^0.0", ["a>=0.0,<0.1"]),
        ("~1.2.3", ["a>=1.2.3,<1.3"]),
        ("~1", ["a>=1,<2"]),
        ("~=1.2", ["a~=1.2"]),
        ("1.2.*", ["a==1.2.*"]),
        (">= 1.2, < 1.5", ["a>=1.2,<1.5"]),
        ("^1 || ^3", ["a"]),
        ({"version": "1.0", "extras": ["x", "y"]}, ["a[x,y]==1.0"]),
        ({"path": "lib", "develop": True}, ["./lib"]),
        (
            {"git": "git@example.com:t/a.git", "tag": "v1"},
            ["a @ git+ssh://git@example.com/t/a.git@v1"],
        ),
        (
            [{"version": "1", "python": "<3.9"}, {"version": "2", "platform": "linux"}],
            ["a==1 ; python_version < '3.9'", "a==2 ; sys_platform == 'linux'"],
        ),
    ],
)
def test_poetrys_notation(given, requirements):
    assert list(project_detection._from_poetry({"a": given})) == requirements


def test_a_package_that_pdm_lists_with_and_without_extras_is_pinned():
    lock = """package = [
        { name = "a", version = "1" }, { name = "a", version = "1", extras = ["x"] },
        { name = "b", version = "1" }, { name = "b", version = "2" },
    ]"""
    env = SimpleNamespace(read=lambda _: lock, inspect=lambda: SimpleNamespace(config=Config()))
    assert python._pins(env, {"pdm.lock"}) == "a==1\n"
