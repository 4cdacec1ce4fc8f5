"""The CI examples' own scripts, run against a real remote. Installing is the demo's test."""

import os
import re

import pytest
from ruamel.yaml import YAML

from tests.support.cache import CHECKOUT, run
from tests.support.commands import HUTCH, run_command
from tests.support.repos import Repo
from tests.support.scripted_model import Call
from tests.support.tools import tool

ACTION = YAML(typ="safe").load(CHECKOUT / "action.yml")
JOB = YAML(typ="safe").load(CHECKOUT / "examples/gitlab-ci.yml")["hutch"]
PROMPT = "--write $(touch injected) `touch injected`"


@pytest.fixture
def origin(repo, model, tmp_path):
    """The remote of a repository whose check passes once the model has done its task."""
    origin = Repo(tmp_path / "origin", "--bare")
    repo.git("remote", "add", "origin", origin.path)
    repo.configure(f'checks.done = "test -e done"\n{model.config()}', trust=False)
    model.play(Call("run_cmd", command="echo yes >done"))
    return origin


def bash(script, repo, **variables):
    variables["PATH"] = f"{os.path.dirname(HUTCH)}:{os.environ['PATH']}"
    argv = ["bash", "-eo", "pipefail", "-c", script]
    return run_command(argv, cwd=repo.path, env=variables, check=False)


def run_action(repo, folder, **given):
    """Returns the names of the steps that failed, and the outputs."""
    inputs = {name: each["default"] for name, each in ACTION["inputs"].items()} | given
    conditions = {
        None: True,
        "inputs.prompt != ''": inputs["prompt"] != "",
        "inputs.check == 'true'": inputs["check"] == "true",
    }
    machine = {"GITHUB_OUTPUT": f"{folder}/output", "RUNNER_TEMP": folder, "GITHUB_WORKFLOW": "CI"}
    failed = []
    for step in (step for step in ACTION["runs"]["steps"] if "env" in step):
        if step.get("if", "").startswith("always()") or (conditions[step.get("if")] and not failed):
            variables = {
                name: inputs[re.fullmatch(r"\${{ inputs\.(\w+) }}", value)[1]]
                for name, value in step["env"].items()
            }
            outcome = bash(step["run"], repo, **machine, **variables)
            print(outcome.stdout, outcome.stderr)
            failed += [step["name"]] * bool(outcome.returncode)
    return failed, dict(line.split("=") for line in (folder / "output").read_text().splitlines())


@pytest.mark.slow
def test_actionlint_accepts_the_workflow_and_the_action(repo):
    workflow = (CHECKOUT / "examples/github-workflow.yml").read_text()
    repo.write(".github/workflows/hutch.yml", workflow)
    repo.write(".github/hutch/action.yml", (CHECKOUT / "action.yml").read_text())
    assert run(tool("actionlint"), cwd=repo.path) == ""

    repo.write(".github/workflows/hutch.yml", workflow.replace("prompt:", "promt:"))
    assert "promt" in run_command([tool("actionlint")], cwd=repo.path, check=False).stdout


def test_no_input_is_pasted_into_a_script():
    assert not [step for step in ACTION["runs"]["steps"] if "${{" in step.get("run", "")]


def test_the_action_runs_an_agent_and_publishes(repo, origin, model, tmp_path):
    failed, outputs = run_action(repo, tmp_path, name="ci-1", prompt=PROMPT, trust="true")

    assert failed == []
    assert origin.git("show", f"{outputs['branch']}:done") == "yes"
    assert "echo yes" in (tmp_path / outputs["report"]).read_text()
    assert PROMPT in model.requests[0].text
    assert repo.git("status", "--porcelain") == ""


def test_the_action_publishes_after_a_failed_check(repo, origin, tmp_path):
    failed, outputs = run_action(repo, tmp_path, name="ci-2", trust="true")

    assert failed == ["Run the checks"]
    assert origin.git("rev-parse", outputs["branch"]) == repo.git("rev-parse", "HEAD")


def test_gitlab_jobs_share_one_current_copy_of_hutch(repo, tmp_path):
    """With a source that only notes its set-up: the real one is the demo's test."""
    source = Repo(tmp_path / "the source")
    variables = {"HUTCH_SOURCE": source.path, "XDG_CACHE_HOME": tmp_path / "the cache"}

    for version in "12":
        source.write("scripts/setup", f"#!/bin/sh\necho {version} >>set-up").chmod(0o755)
        source.commit()
        assert bash("\n".join(JOB["before_script"]), repo, **variables).returncode == 0

    assert (tmp_path / "the cache/hutch-source/set-up").read_text() == "1\n2\n"


@pytest.mark.parametrize(("task", "status"), [(PROMPT, 0), ("", 1)])
def test_the_gitlab_job(repo, origin, task, status):
    variables = {"HUTCH_JOB_NAME": "ci-3", "TASK": task, "PUSH_URL": origin.path}

    outcome = bash("\n".join(JOB["script"]), repo, **variables)

    assert outcome.returncode == status, outcome.stderr
    assert ("done" in origin.git("ls-tree", "--name-only", "hutch/ci-3")) == bool(task)
    assert all((repo.path / path).stat().st_size for path in JOB["artifacts"]["paths"])
