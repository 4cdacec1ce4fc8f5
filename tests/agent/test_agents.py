"""Agents inside an environment. The model is scripted; the programs are the real ones."""

import json
import os
import pty
import re
import shlex
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

import hutch
from hutch.core.config import Budget, Config, Network
from hutch.errors import OverBudget, Refused
from hutch.sdk.environment import connection_of
from hutch.wire.messages.runs import GrantModelAccess, ModelAccess
from tests.support import eventually
from tests.support.commands import HUTCH
from tests.support.scripted_model import Call
from tests.support.tools import tool

KEY = "sk-test-0123456789abcdef"
OFFLINE = Network(mode="off")

# Reversed, because the real key would be scrubbed from anything that is recorded.
SEARCH = "echo done > task.txt; cat /proc/*/environ /proc/*/cmdline | tr '\\0' '\\n' | rev > /seen"
SHELLS = {
    "codex": ("gpt-5", lambda script: Call("exec_command", cmd=script)),
    "gemini": ("gemini-2.5-flash", lambda script: Call("run_shell_command", command=script)),
    "opencode": ("m", lambda script: Call("bash", command=script, description="Do it")),
}

OWN_AGENT = """#!/usr/bin/env python3
import json, os, sys, urllib.request
while True:
    said = {"role": "user", "content": sys.argv[-1]}
    request = urllib.request.Request(
        os.environ["OPENAI_BASE_URL"] + "/chat/completions",
        json.dumps({"model": os.environ["HUTCH_MODEL"], "messages": [said]}).encode(),
        {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]},
    )
    try:
        print(json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"])
    except urllib.error.HTTPError as error:
        print(error.read(), flush=True)
    if "--stubborn" not in sys.argv:
        break
"""


@pytest.fixture(autouse=True)
def keyed_model(model, monkeypatch, no_real_keys):
    model.key = KEY
    monkeypatch.setenv("OPENAI_BASE_URL", model.base_url)
    monkeypatch.setenv("GOOGLE_GEMINI_BASE_URL", model.url)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("GEMINI_API_KEY", KEY)


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """Puts a program on the user's PATH, and only there."""

    def install(name):
        link = tmp_path / "bin" / name
        link.parent.mkdir()
        link.symlink_to(tool(name))
        monkeypatch.setenv("PATH", f"{link.parent}:{os.environ['PATH']}")

    return install


@pytest.fixture
def own_agent(tmp_path):
    script = tmp_path / "my-agent"
    script.write_text(OWN_AGENT)
    script.chmod(0o755)
    return str(script)


@pytest.mark.slow
@pytest.mark.parametrize("agent", SHELLS)
def test_a_real_agent_does_a_task_and_never_sees_its_key(
    agent, project, repo, model, installed, debian_tar, cli, tmp_path
):
    installed(agent)
    # The set-up turns the agent's shell off, which must not hold inside.
    cli("setup", agent, env={"HOME": str(tmp_path / "user"), "CODEX_HOME": ""})
    repo.git("add", ".")
    repo.git("commit", "-m", "Set up an agent")
    name, shell = SHELLS[agent]
    env = project.create(config=Config(image=f"rootfs:{debian_tar}", network=OFFLINE))
    model.play(lambda _: env.say("Keep the old API") and shell(SEARCH), "All done.")

    step = hutch.run_agent(env, agent, "--do the task", model=name)

    assert step.exit_code == 0, step.output
    assert "All done." in step.output
    assert [each.text.count("says: Keep the old API") for each in model.requests] == [0, 1]
    seen = env.read("/seen")[::-1]
    assert "HOME=" in seen and KEY not in seen
    assert env.run(["grep", "-rqF", KEY, "/root", "/tmp", "/workdir", "/etc"]).exit_code == 1
    asked, answered = [each for each in env.steps() if each.model][-2:]
    (wrote,) = [each for each in env.steps() if each.files]
    assert "--do the task" in asked.model.prompt
    assert "task.txt" in asked.model.tool_calls[0].arguments
    assert [file.path for file in wrote.files] == ["task.txt"] and wrote.step < answered.step
    turn = answered.model
    assert (turn.name, turn.reply, turn.input_tokens, turn.output_tokens) == (
        name,
        "All done.",
        100,
        20,
    )
    assert (turn.usd is None) == (name == "m")

    env.say("Use tabs")
    fork = env.fork()
    (went_on,) = hutch.run_each([fork], "--now a test", models=[name], resume=True)
    request = model.requests[-1]
    assert went_on.error is None and len(request.results) == 1
    assert re.search("(?s)--do the task.*All done.*says: Use tabs.*--now a test", request.text)
    assert [file.path for step in fork.steps() for file in step.files] == ["task.txt"]


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["codex", "gemini"])
def test_a_token_budget_stops_a_real_agent(agent, project, model, installed, busybox_tar):
    """BusyBox has no C library, so this also shows that the program needs none of the image's."""
    installed(agent)
    name, shell = SHELLS[agent]
    config = Config(image=f"rootfs:{busybox_tar}", network=OFFLINE, budget=Budget(tokens=300))
    env = project.create(config=config)
    model.then = lambda request: shell(f"echo {len(model.requests)} >> count.txt")

    with pytest.raises(OverBudget, match="300 tokens"):
        hutch.run_agent(env, agent, "Count for ever", model=name)

    # It may have sent a fourth request as the third answer's last bytes were being counted.
    assert len(model.requests) + len(model.chores) in (3, 4)
    assert (env.inspect().status, env.inspect().running) == ("over budget", None)


def test_any_command_is_brought_in_and_metered(cli, project, model, own_agent):
    model.chore = "An answer."
    done = cli("run", "--agent", own_agent, "--model", "gpt-4o", "A question")
    assert done.stdout == "An answer.\n"
    (env,) = project.environments()
    (turn,) = [step.model for step in env.steps() if step.model]
    assert (turn.prompt, turn.reply, turn.usd) == (
        "A question",
        "An answer.",
        pytest.approx(0.00045),
    )
    assert env.diff() == ""


def test_an_agent_that_ignores_a_spent_budget_is_ended(project, model, own_agent):
    env = project.create(config=Config(budget=Budget(usd=0.001)))
    with pytest.raises(OverBudget):
        hutch.run_agent(env, f"{own_agent} --stubborn", "Go", model="gpt-4o")
    assert len(model.chores) == 3


def test_a_model_without_a_price_is_refused_under_a_money_budget(project, model, own_agent):
    env = project.create(config=Config(budget=Budget(usd=1)))
    with pytest.raises(Refused, match="price of the model 'mine'"):
        hutch.run_agent(env, own_agent, "Go", model="mine")
    # The gateway refuses it too, when the agent chooses the model itself.
    assert "is not known" in hutch.run_agent(env, own_agent, "Go").output
    assert not model.chores


def test_the_gateway_refuses_a_call_once_the_money_is_spent(project, model):
    env = project.create(config=Config(budget=Budget(usd=0.0001)))
    request = connection_of(env).request(GrantModelAccess, base_url=model.base_url, key=KEY)
    with connection_of(env).worker.open(request) as loan:
        lent = next(loan.items(ModelAccess))
        url = f"{lent.url}/chat/completions"
        body = json.dumps({"model": "gpt-4o", "messages": [{"role": "user", "content": "Hi"}]})
        # One curl on one connection, so that it asks again before it can be ended.
        env.run(["curl", "-s", "--oauth2-bearer", lent.placeholder, "--json", body, url, url, url])
    assert len(model.chores) == 1
    assert (env.budget().spent.usd, env.inspect().status) == (pytest.approx(0.00045), "over budget")


ASK = 'curl -s --oauth2-bearer $OPENAI_API_KEY $OPENAI_BASE_URL/chat/completions --json "$0"'
REFUSED = "curl -sf http://side.test"


@pytest.mark.parametrize(
    ("actions", "tool_calls", "status"),
    [
        ([REFUSED, ASK], 0, "finished"),
        ([ASK, ASK, REFUSED, "true"], 1, "finished"),
        ([ASK, REFUSED], 0, "blocked"),
        ([ASK, REFUSED, ASK, ASK], 2, "finished"),
        ([ASK, REFUSED, ASK], 1, "blocked"),
    ],
)
def test_only_a_refusal_that_an_agent_ends_on_blocks(project, model, actions, tool_calls, status):
    env = project.create(config=Config(network=OFFLINE))
    model.play(*[Call("shell")] * tool_calls, "Done.")
    tools = [{"type": "function", "function": {"name": "shell"}}]
    body = {"model": "m", "messages": [{"role": "user", "content": "Go"}], "tools": tools}
    hutch.run_agent(env, shlex.join(["sh", "-c", "; ".join(actions)]), json.dumps(body), model="m")
    assert env.wait() == status
    assert [each.host for _, each in env.network_log() if not each.allowed] == ["side.test"]


def test_a_pause_stops_an_agent_inside_and_a_message_reaches_it(env, model, cli):
    def count():
        return int(env.run("cat /tmp/ticks | wc -l").stdout)

    ticking = "until test -e go; do echo >> /tmp/ticks; sleep 0.02; done"
    body = {"model": "m", "messages": [{"role": "user", "content": "Go"}]}
    agent = shlex.join(["sh", "-c", f"{ticking}; {ASK}"])
    with ThreadPoolExecutor() as pool:
        running = pool.submit(hutch.run_agent, env, agent, json.dumps(body), model="m")
        try:
            eventually(count)
            env.pause()
            ticks = count()
            assert "gets this" in cli("say", env.id, "Use tabs.").stderr
            env.run("touch go; sleep 0.3")
            assert (count(), model.chores) == (ticks, [])
        finally:
            env.write("go", "")
            env.resume()
        step = running.result()

    assert (step.exit_code, step.notes) == (0, [])
    (request,) = model.chores
    first, added = request.body["messages"]
    assert first == body["messages"][0] and "says: Use tabs." in added["content"]


def test_an_agent_without_a_model_is_paused_but_cannot_be_told(env, cli, monkeypatch):
    for name in ("OPENAI_BASE_URL", "OPENAI_API_KEY", "GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL"):
        monkeypatch.delenv(name)
    with ThreadPoolExecutor() as pool:
        running = pool.submit(hutch.run_agent, env, "sh -c 'sleep 600; true'", "Go")
        try:
            eventually(lambda: env.run("grep -l 'sleep) [S]' /proc/[0-9]*/stat").stdout)
            assert "cannot get this message" in cli("say", env.id, "Use tabs.").stderr
            env.pause()
            assert env.run("grep -l 'sleep) [T]' /proc/[0-9]*/stat").stdout
        finally:
            env.stop()
        step = running.result()

    assert step.ended_by == "stop" and "without getting" in " ".join(step.notes)


def test_an_agent_can_be_detached(env, model, own_agent):
    hutch.detach(env, "A question", agent=own_agent, model="m")
    assert env.wait() == "finished"
    assert (env.log()[-1].exit_code, env.log()[-1].output) == (0, f"{model.chore}\n")


def test_a_detached_agent_starts_again_after_the_worker_was_stopped(own_home, cli, env):
    script = "sh -c 'test -e begun || { touch begun; sleep 600; }; echo $0'"
    hutch.detach(env, "The task", agent=script)
    eventually(lambda: "begun" in [entry.name for entry in env.list_files()])
    cli("worker", "stop")
    assert env.inspect().status == "paused"

    cli("resume", env.id)
    assert env.wait() == "finished"
    assert env.log()[-1].output.startswith("The task You were interrupted")


def test_an_agent_can_be_interactive(repo, env):
    ours, theirs = pty.openpty()
    script = "sh -c 'test -t 0 && read line && echo $line $OPENAI_API_KEY > typed.txt'"
    argv = [HUTCH, "run", "--env", env.id, "--agent", script]
    with subprocess.Popen(argv, cwd=repo.path, stdin=theirs, stdout=theirs) as running:
        eventually(lambda: env.inspect().status == "working")
        eventually(lambda: os.write(ours, b"hello\n") and running.poll() is not None)
    os.close(ours), os.close(theirs)
    word, placeholder = env.read("typed.txt").split()
    assert (running.returncode, word) == (0, "hello")
    assert placeholder != KEY and "redacted" not in placeholder.lower()


def test_a_failing_agent_is_named(cli, env):
    done = cli("run", "--env", env.id, "--agent", "sh -c 'exit 3'", "--json", "Go", check=False)
    assert done.returncode == 1 and "exited with 3" in json.loads(done.stdout)[0]["error"]


def test_an_agents_run_ends_with_the_checks(cli, project, repo):
    repo.configure('[checks]\nnote = "test -e note"')
    done = cli("run", "--agent", "sh -c 'touch note'", "Go")
    (env,) = project.environments()
    assert "passed  note" in done.stderr and env.inspect().last_check.passed


def test_a_program_brings_its_libraries(project, busybox_tar):
    env = project.create(image=f"rootfs:{busybox_tar}")
    step = hutch.run_agent(env, f"{shutil.which('git')} config --file brought a.b", "yes")
    assert (step.exit_code, env.read("brought").split()) == (0, ["[a]", "b", "=", "yes"])
