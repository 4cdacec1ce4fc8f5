import os
import signal
import subprocess
import sys
import threading

import pytest

import hutch
from tests.support import eventually
from tests.support.commands import HUTCH
from tests.support.scripted_model import Call, Fail

KEY = "sk-test-0123456789abcdef"
WRITE = Call("file_write", target_file="note.txt", contents="hello")


@pytest.fixture(autouse=True)
def keyed_model(model, monkeypatch, no_real_keys):
    model.key = KEY
    monkeypatch.setenv("OPENAI_BASE_URL", model.base_url)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)


class Gate:
    """A turn that is held back until the test lets it go."""

    def __init__(self, turn):
        self.turn, self.reached, self.open = turn, threading.Event(), threading.Event()

    def __call__(self, request):
        self.reached.set()
        self.open.wait(120)
        return self.turn


def holds_key(folder):
    return subprocess.run(["grep", "-rqsF", "-D", "skip", KEY, folder]).returncode == 0


def test_a_model_is_told_of_a_failed_install_and_can_mend_it(cli, project, repo, model):
    repo.configure('install = ["cat note.txt"]')
    model.play(WRITE, Call("config", config={}), "Mended.")
    done = cli("run", "--model", "m", "Get it going")
    (env,) = project.environments()
    assert "No such file" in done.stderr and "No such file" in str(model.requests[0])
    assert (env.inspect().title, env.inspect().install_failure) == ("Get it going", None)


def test_a_run_works_in_a_new_environment(cli, project, repo, model):
    model.play(WRITE, "Wrote \x1b[2Jit.")
    done = cli("run", "--model", "m", "-", input="Write a note")
    (env,) = project.environments()
    assert done.stdout == "Wrote \\x1b[2Jit.\n"
    assert f"hutch diff {env.id}" in done.stderr and "> file_write note.txt" in done.stderr
    assert (env.inspect().title, env.read("note.txt")) == ("Write a note", "hello")
    assert repo.git("status", "--porcelain") == ""


# The command line, with every Anthropic model marked as pydantic-ai marks a deprecated one.
WITH_DEPRECATED_MODELS = """
import runpy
from pydantic_ai.profiles import ModelDeprecation
from pydantic_ai.providers.anthropic import AnthropicProvider

usual = AnthropicProvider.model_profile
mark = {"deprecation": ModelDeprecation(source_url="https://example.com/deprecations")}
AnthropicProvider.model_profile = staticmethod(lambda name: {**usual(name), **mark})
runpy.run_module("hutch", run_name="__main__")
"""


def test_a_deprecated_model_gets_one_plain_line(repo, home, model):
    model.play(WRITE)
    said = subprocess.run(
        [sys.executable, "-c", WITH_DEPRECATED_MODELS, "run", "--model", "anthropic:m", "Write"],
        cwd=repo.path,
        env={**os.environ, "ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": model.url},
        capture_output=True,
        text=True,
        check=True,
    ).stderr
    assert "m is deprecated by its provider: see https://example.com/deprecations" in said
    assert said.count("is deprecated by its provider") == 1 and "Warning" not in said


def test_forks_over_several_models_end_in_a_comparison(cli, project, model):
    def answer(request):
        if request.model == "broken":
            return Fail(404, "no such model")
        if request.results:
            return "Done."
        return Call("file_write", target_file=f"{request.model}.txt", contents="x")

    model.then = answer
    done = cli("run", "-n4", "--model", "a", "--model", "b", "--model", "broken", "Write")
    envs = list(project.environments())
    written = [file.path for env in envs for step in env.steps() for file in step.files]
    assert (len(envs), sorted(written)) == (4, ["a.txt", "a.txt", "b.txt"])
    assert all(env.id in done.stdout for env in envs)
    assert "there is no model broken" in done.stderr


def test_several_runs_end_with_the_checks_of_each(cli, project, repo, model):
    repo.configure('[checks]\nnote = "echo >>README.md; test -e note.txt"')
    model.then = lambda request: WRITE if request.model == "a" and not request.results else "Done."
    done = cli("run", "-n2", "--model", "a", "--model", "b", "Write")
    steps = [step for env in project.environments() for step in env.steps()]
    assert sorted(step.exit_code for step in steps if step.kind == "check") == [0, 1]
    assert all(it in done.stdout for it in ("CHECK note", "passed", "failed", "merged: README.md"))


def test_the_sdk_runs_forks_and_leaves_their_parent_alone(env, model):
    model.then = lambda request: request.model if request.results else WRITE
    attempts = hutch.run_each([env.fork(), env.fork()], "Write", models=["a", "b"])
    assert [(each.text, each.env.read("note.txt")) for each in attempts] == [
        ("a", "hello"),
        ("b", "hello"),
    ]
    assert env.inspect().step == 0


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["Go"], 1, "no model is chosen"),
        (["--model", "anthropic:x", "Go"], 1, "Set ANTHROPIC_API_KEY"),
        (["--agent", "codex", "--model", "gemini:x", "Go"], 1, "speaks only the openai API"),
        (["--agent", "'", "Go"], 1, "neither an agent nor a command"),
        (["--agent", "codx", "Go"], 1, "Did you mean codex"),
        (["--model", "m", "--detach", "--host", "Go"], 1, "cannot have the host scope"),
        (["--model", "m", " "], 1, "the prompt is empty"),
        (["--env", "e", "--on", "docker", "Go"], 2, "for a new environment"),
        (["--continue", "Go"], 2, "--continue needs --env"),
        ([], 2, "Give a PROMPT"),
    ],
)
def test_a_wrong_call_makes_nothing(cli, project, words, status, message):
    done = cli("run", *words, check=False)
    assert (done.returncode, project.list()) == (status, [])
    assert message in done.stderr


def test_an_interrupt_ends_the_command_and_keeps_the_work(repo, env, model):
    model.play(WRITE, Call("run_cmd", command="sleep 600"))
    argv = [HUTCH, "run", "--env", env.id, "--model", "m", "Go"]
    with subprocess.Popen(argv, cwd=repo.path, stderr=subprocess.PIPE, text=True) as running:
        eventually(lambda: env.inspect().running == "sleep 600")
        running.send_signal(signal.SIGINT)
        assert "Stopped" in running.communicate()[1]
    assert running.returncode == 130
    assert (env.read("note.txt"), env.inspect().running) == ("hello", None)


def test_a_detached_run_needs_neither_its_client_nor_the_repository(cli, repo, project, model):
    repo.write(".hutch/module.py", MODULE)
    gate = Gate([WRITE, Call("environment_call", name="shout", arguments={"text": "hi"})])
    model.play(gate, "hi there")
    env = project.get(cli("run", "-d", "--stdlib", "--model", "m", "Write a note").stdout.strip())
    assert env.inspect().status == "working"
    assert "at work" in cli("run", "-d", "--env", env.id, "--model", "m", "Go", check=False).stderr

    repo.path.rename(moved := repo.path.with_name("moved"))
    gate.open.set()
    eventually(lambda: env.inspect().status == "finished")
    moved.rename(repo.path)
    assert env.read("note.txt") == "hello"
    assert "HI THERE" in model.requests[-1].results[1]
    assert env.log()[-1].model.reply == "Done."


MODULE = '''
from hutch import Environment, function

@function
def shout(env: Environment, text: str) -> str:
    """Have the model answer, and make it louder."""
    return env.ask(text).upper()
'''


def test_a_worker_restart_pauses_a_detached_run_until_it_is_resumed(own_home, cli, env, model):
    gate = Gate("Never heard.")
    model.play(WRITE, gate, "Finished.")
    hutch.detach(env, "Write a note", model="m")
    assert gate.reached.wait(120)
    assert not holds_key(own_home)
    os.kill(cli("worker", "status", "--json").json()["pid"], signal.SIGKILL)
    eventually(lambda: cli("list", "--json").json()[0]["status"] == "paused")
    gate.open.set()

    cli("resume", env.id)
    assert env.wait() == "finished"
    assert env.log()[-1].model.reply == "Finished."
    assert "Write a note" in model.requests[-1].text and len(model.requests[-1].results) == 1


def test_a_detached_run_that_fails_or_is_stopped_says_so(cli, env, model):
    model.play(Fail(400, "no such parameter"), Call("run_cmd", command="sleep 600"))
    hutch.detach(env, "Go", model="m")
    waited = cli("wait", env.id, check=False)
    assert waited.returncode == 1
    assert waited.stdout == f"{env.id} finished\n" and "no such parameter" in waited.stderr
    assert "no such parameter" in cli("list", "--json").json()[0]["failure"]
    assert "no such parameter" in cli("log", env.id, "--failed").stdout

    hutch.detach(env, "Sleep", model="m")
    eventually(lambda: env.inspect().running)
    env.stop()
    assert env.wait() == "finished"
    assert "The run was stopped." in [step.explanation for step in env.steps()]
    assert (len(model.requests), env.inspect().failure) == (2, None)


def test_an_ordinary_user_can_detach_a_run(ordinary_user, model):
    model.play(WRITE)
    place = {
        "cwd": ordinary_user.repo().path,
        "env": {"OPENAI_BASE_URL": model.base_url, "OPENAI_API_KEY": KEY},
    }
    name = ordinary_user.cli("run", "--detach", "--model", "m", "Write", **place).stdout.strip()
    ordinary_user.cli("wait", name, **place)
    assert ordinary_user.cli("exec", name, "--", "cat", "note.txt", **place).stdout == "hello"
