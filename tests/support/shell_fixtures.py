"""Fixtures for the tests of the shell and of functions."""

from contextlib import ExitStack, closing
from textwrap import dedent
from typing import NamedTuple

import pytest

from hutch import Scope
from hutch.agent.lazy import start_conversation
from hutch.functions.registry import Registry
from hutch.shell.interpreter import Interpreter
from hutch.shell.session import Session

HEADER = """\
import hutch
from hutch import Changes, Environment, Error, File, Result, deps, function, stdlib
"""


class Ran(NamedTuple):
    status: int
    out: str
    err: str


class Shell:
    """`shell("run ls")` gives the output of a script that must succeed."""

    def __init__(self, session, capture):
        self.session, self._capture = session, capture

    def __call__(self, script):
        ran = self.attempt(script)
        assert ran.status == 0, ran
        return ran.out

    def error(self, script):
        ran = self.attempt(script)
        assert ran.status == 1, ran
        return ran.err

    def attempt(self, script):
        self._capture.readouterr()
        status = Interpreter(self.session).run(dedent(script))
        return Ran(status, *self._capture.readouterr())


@pytest.fixture
def open_shell(project, capfd):
    with ExitStack() as stack:

        def start(scope=None, **options):
            session = Session(project, scope or Scope.preset("high"), **options)
            return Shell(stack.enter_context(closing(session)), capfd)

        yield start


@pytest.fixture
def shell(open_shell):
    return open_shell()


@pytest.fixture
def scoped(env):
    """`scoped(deps=True)` gives a registry on `env` with that scope."""
    with ExitStack() as stack:
        yield lambda **switches: stack.enter_context(
            Registry(env, Scope(**switches), start_conversation=start_conversation)
        )


@pytest.fixture
def module(repo):
    """Write the project's module, or with `name` a dependency inside the repository."""
    names = []

    def write(code, name=None):
        repo.write(f"tools/{name}/module.py" if name else ".hutch/module.py", HEADER + dedent(code))
        if name and name not in names:
            names.append(name)
            entries = "".join(f'{each} = "tools/{each}"\n' for each in names)
            repo.write(".hutch/config.toml", f"[dependencies]\n{entries}")

    return write
