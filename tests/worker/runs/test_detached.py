"""A detached run is the only place where the worker starts code from the layers above it."""

import ast
import re
from importlib.util import find_spec

from hutch.worker.runs.detached import RUN_MODULE
from tests.support.cache import CHECKOUT

WORKER = CHECKOUT / "src/hutch/worker"


def test_the_module_that_a_run_starts_exists():
    assert find_spec(RUN_MODULE)


def test_the_worker_names_no_other_module_above_it():
    """The import contracts cannot see a module that is named in a string."""
    named = {
        (str(file.relative_to(WORKER)), node.value)
        for file in WORKER.rglob("*.py")
        for node in ast.walk(ast.parse(file.read_bytes()))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
        if (found := re.fullmatch(r"hutch\.(\w+)[\w.]*", node.value))
        if (WORKER.parent / found[1]).is_dir()
        if found[1] not in ("worker", "wire", "util", "core")
    }
    assert named == {("runs/detached.py", RUN_MODULE)}
