"""The adapters of docs/frameworks.md, with the released frameworks and Hutch's wheel."""

import sys

import pytest

from tests.docs.pages import code_blocks
from tests.support import frameworks
from tests.support.cache import CHECKOUT, run
from tests.support.scripted_model import Call, Say

ASYNCIO = ("-p", "asyncio", "--asyncio-mode=auto")
GREET = "echo hello > greeting.txt"
TOOL_CALLS = {
    "pydantic_ai": Call("shell", command=GREET),
    "deepagents": Call("execute", command=GREET),
    "openai_agents": Call("exec_command", cmd=GREET),
}


@pytest.mark.slow
def test_pydantic_ai(own_home, tmp_path, busybox_tar):
    counts = frameworks.run_suite(
        "pydantic_ai_suite.py", "-p", "anyio", cwd=tmp_path, env={"IMAGE": f"rootfs:{busybox_tar}"}
    )

    assert counts == {"passed": 48 + 5}


@pytest.mark.slow
def test_deepagents(own_home, tmp_path, debian_tar):
    counts = frameworks.run_suite(
        "deepagents_suite.py", *ASYNCIO, cwd=tmp_path, env={"IMAGE": f"rootfs:{debian_tar}"}
    )

    assert counts == {"passed": 79 + 7 + 3, "xfailed": 7}


@pytest.mark.slow
def test_openai_agents(own_home, tmp_path, busybox_tar):
    counts = frameworks.run_suite(
        "openai_agents_suite.py", *ASYNCIO, cwd=tmp_path, env={"IMAGE": f"rootfs:{busybox_tar}"}
    )

    assert counts == {"passed": 10}


@pytest.mark.slow
@pytest.mark.parametrize("name", TOOL_CALLS)
def test_the_example_in_a_repository_and_without_one(
    name, own_home, repo, project, model, busybox_tar
):
    blocks = code_blocks((CHECKOUT / "docs/frameworks.md").read_text())
    (example,) = [block.text for block in blocks if f"hutch.adapters.{name}" in block.text]
    throwaway = example.replace(
        "hutch.open()", f"hutch.scratch({{'image': 'rootfs:{busybox_tar}'}})"
    )
    model.play(*[TOOL_CALLS[name], Say("Done")] * 2)
    variables = {
        "ANTHROPIC_API_KEY": "test-key",
        "ANTHROPIC_BASE_URL": model.url,
        "OPENAI_API_KEY": "test-key",
        "OPENAI_BASE_URL": model.base_url,
    }

    printed = frameworks.run("-c", example + throwaway, cwd=repo.path, env=variables)

    assert throwaway != example and printed.count("+hello") == 2
    (env,) = project.environments()
    env.merge()
    assert repo.read("greeting.txt") == "hello\n"


def test_a_framework_is_imported_only_when_asked_for():
    script = """
import importlib, sys
import hutch, hutch.adapters, hutch.aio
frameworks = {"pydantic_ai": "pydantic_ai", "deepagents": "deepagents", "openai_agents": "agents"}
assert not set(frameworks.values()) & set(sys.modules)
for name, package in frameworks.items():
    sys.modules[package] = None
    try:
        importlib.import_module(f"hutch.adapters.{name}")
    except ImportError as error:
        print(error)
"""
    printed = run(sys.executable, "-c", script)

    for name in TOOL_CALLS:
        assert f"pip install 'PATH/TO/hutch[{name}]'" in printed
