"""Inspect AI, from its released package, with Hutch from its wheel."""

import subprocess

import pytest

import hutch
from hutch.sdk.daemons import daemon_status
from tests.docs.pages import code_blocks
from tests.support import eventually, frameworks
from tests.support.cache import CHECKOUT
from tests.support.processes import running_below

pytestmark = pytest.mark.slow


def test_inspects_own_checks_and_ours(own_home, tmp_path):
    counts = frameworks.run_suite("inspect_ai_suite.py", "-p", "anyio", cwd=tmp_path)

    assert counts == {"passed": 47 + 12, "xfailed": 3}


def test_a_tools_daemon_lives_on_until_the_harness_is_killed(own_home, tmp_path):
    def sleepers():
        return [line for line in running_below(worker) if line == "sleep 4242"]

    argv = [frameworks.python(), frameworks.SUITES / "inspect_ai_task.py"]
    options = {"cwd": tmp_path, "env": frameworks.variables(tmp_path), "text": True}
    with subprocess.Popen(argv, stdout=subprocess.PIPE, **options) as harness:
        try:
            assert harness.stdout.readline() == "[None, None, None] 'forty-two in /tmp\\n'\n"
            worker = daemon_status().worker.pid
            eventually(sleepers)
        finally:
            harness.kill()

    eventually(lambda: not sleepers() and not hutch.list_all().environments)


def test_the_manuals_example(own_home, tmp_path):
    page = (CHECKOUT / "docs/evaluations.md").read_text()
    example = next(text for language, text in code_blocks(page) if language == "python")
    (tmp_path / "example.py").write_text(example)

    assert frameworks.run("example.py", cwd=tmp_path) == "success 1.0\n"
