"""The real programs, set up by `hutch setup` alone, on a scripted model."""

import json
import os
import re
import shutil
import subprocess
from functools import partial
from pathlib import Path

import pytest

from tests.support.namespaces import Namespaces
from tests.support.scripted_model import Call, ScriptedModel
from tests.support.tools import tool

CODEX = """\
model = "scripted"
model_provider = "scripted"
check_for_update_on_startup = false
web_search = "disabled"
analytics.enabled = false
feedback.enabled = false

[features]
apps = false
plugins = false
remote_plugin = false
daemon_auto_start = false
daemon_updates = false

[model_providers.scripted]
name = "scripted"
base_url = "{url}"
wire_api = "responses"
env_key = "SCRIPTED_KEY"
"""
PROMPT = "Greet the whole world"
REPLY = "The greeting is wider now."


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def codex(home, model):
    write(home / ".codex/config.toml", CODEX.format(url=model.base_url))
    # A person approves hooks in Codex's own screen. This flag is its way for a script to do so.
    return [tool("codex"), "exec", "--dangerously-bypass-hook-trust", PROMPT], {
        "SCRIPTED_KEY": "dummy"
    }


def opencode(home, model):
    options = {"baseURL": model.base_url, "apiKey": "dummy"}
    provider = {"npm": "@ai-sdk/openai-compatible", "models": {"m": {}}, "options": options}
    settings = {"autoupdate": False, "share": "disabled", "model": "scripted/m"}
    settings |= {"enabled_providers": ["scripted"], "provider": {"scripted": provider}}
    write(home / ".config/opencode/opencode.json", json.dumps(settings))
    off = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD")
    variables = {f"OPENCODE_DISABLE_{name}": "1" for name in off}
    variables |= {"OPENCODE_PURE": "1", "npm_config_offline": "true"}
    return [tool("opencode"), "run", PROMPT], variables


def gemini(home, model):
    settings = {
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        "privacy": {"usageStatisticsEnabled": False},
        "telemetry": {"enabled": False},
        "security": {"auth": {"selectedType": "gemini-api-key"}},
    }
    write(home / ".gemini/settings.json", json.dumps(settings))
    variables = {"GEMINI_API_KEY": "dummy", "GOOGLE_GEMINI_BASE_URL": model.url}
    variables["GEMINI_CLI_TRUST_WORKSPACE"] = "true"
    return [tool("gemini"), "-m", "gemini-2.5-flash", "-p", PROMPT], variables


def script(source):
    def in_environment(name, **arguments):
        def turn(request):
            env = re.search(r"hutch/([\w-]+)", request.results[0])[1]
            return Call(name, environment_source=source, environment_id=env, **arguments)

        return turn

    edit = {"target_file": "src/app.py", "search_text": "hello", "replace_text": "hello, world"}
    return [
        Call("environment_create", environment_source=source, title="Greet"),
        in_environment("environment_file_edit", **edit),
        in_environment("environment_run_cmd", command="python3 src/app.py | grep world"),
        REPLY,
    ]


@pytest.fixture
def offline(tmp_path):
    """A network with nothing but loopback."""
    with Namespaces(tmp_path, "net") as namespaces:
        namespaces.run("ip", "link", "set", "lo", "up")
        yield namespaces


@pytest.mark.root
@pytest.mark.slow
@pytest.mark.parametrize(
    ("prepare", "own_tools"),
    [
        (codex, {"exec_command", "shell", "shell_command"}),
        (opencode, {"bash", "edit", "write", "apply_patch"}),
        (gemini, {"run_shell_command", "write_file", "replace"}),
    ],
    ids=["codex", "opencode", "gemini"],
)
def test_an_agent_does_a_task(prepare, own_tools, own_home, offline, repo, project, cli, tmp_path):
    agent, home = prepare.__name__, tmp_path / "user"
    write(repo.path / ("GEMINI.md" if agent == "gemini" else "CLAUDE.md"), "Indent with tabs.\n")

    with offline.in_network(lambda: ScriptedModel(*script(str(repo.path)))) as model:
        argv, variables = prepare(home, model)
        path = f"{Path(shutil.which('node')).parent}:{os.defpath}"
        cli("setup", agent, env={"HOME": str(home), "CODEX_HOME": "", "PATH": path})
        start = partial(
            subprocess.run,
            offline.command(["env", f"--chdir={repo.path}", *argv]),
            env={"HOME": str(home), "PATH": path, **variables},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=300,
        )
        done = start()
        first, last = model.requests[0], model.requests[-1]
        if agent == "codex":  # It goes on after Hutch has been uninstalled.
            config = repo.path / ".codex/config.toml"
            config.write_text(re.sub("command = .*", 'command = "gone"', config.read_text()))
            assert start().returncode == 0

    assert done.returncode == 0 and REPLY in done.stdout, done.stdout + done.stderr
    assert "Start a task with `environment_create`" in first.text
    assert agent == "codex" or "Indent with tabs." in first.text
    assert not own_tools & set(first.tools)
    assert "hello, world" in last.results[-1]
    (env,) = project.environments()
    assert '+print("hello, world")' in cli("diff", env.id).stdout
    assert repo.read("src/app.py") == 'print("hello")\n'
    steps = env.log()
    assert all(agent in step.actor_name for step in steps)
    if agent != "opencode":  # It has no hooks.
        assert [step.kind for step in steps] == ["create", "model", "edit", "command", "model"]
        assert (steps[1].model.prompt, steps[-1].model.reply) == (PROMPT, REPLY)
