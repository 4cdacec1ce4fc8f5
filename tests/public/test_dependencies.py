"""What the source imports is declared, each with the oldest version that works."""

import ast
import sys
import tomllib
from importlib import metadata

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support import frameworks
from tests.support.cache import CHECKOUT

PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
DECLARED = [Requirement(each) for each in PROJECT["dependencies"]]
EXTRAS = {
    name: [Requirement(each) for each in extra]
    for name, extra in PROJECT["optional-dependencies"].items()
    if name != "dev"
}
REQUIRED = [*DECLARED, *(each for extra in EXTRAS.values() for each in extra)]


def imported_packages():
    for file in (CHECKOUT / "src").rglob("*.py"):
        if "adapters" in file.parts[-3:] and EXTRAS.keys() & {file.stem, file.parent.name}:
            continue  # An adapter's imports come with its extra.
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (each.name.partition(".")[0] for each in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield node.module.partition(".")[0]


def test_every_import_is_declared_and_every_dependency_is_used():
    declared = {canonicalize_name(each.name) for each in DECLARED}
    providers = metadata.packages_distributions()
    used = {"pip"}  # Run as a program, to download a runner's wheels.

    for package in set(imported_packages()) - sys.stdlib_module_names - {"hutch"}:
        found = {canonicalize_name(each) for each in providers[package]} & declared
        assert found, f"{package} is imported, but not declared in pyproject.toml"
        used |= found

    assert used == declared


def test_every_dependency_has_a_floor():
    assert [each.name for each in REQUIRED if ">=" not in str(each.specifier)] == []


def test_the_frameworks_are_tested_with_versions_that_users_can_install():
    pins = dict(line.split("==") for line in frameworks.PINS.read_text().split())

    for each in REQUIRED:
        assert pins[canonicalize_name(each.name)] in each.specifier, each
