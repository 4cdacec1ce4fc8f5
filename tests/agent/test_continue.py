"""Going on with a conversation, and what the loop tells a model before it starts."""

import os
import re
import signal

import pytest

import hutch
from hutch.agent.context_window import UNANSWERED
from hutch.agent.conversation import Conversation
from hutch.agent.instructions import read_agents_file
from hutch.agent.transcript import Listener
from hutch.core.config import Config, Model, Secret
from hutch.errors import Cancelled, Error, InvalidInput, NotFound
from hutch.functions.scope import Scope
from hutch.integrations.agents.rules import with_rules
from tests.agent.test_run import Gate
from tests.support import eventually
from tests.support.scripted_model import Call, Fail, Say

SECRET = 's3cr3t-"value"-0123456789'


def echo(word):
    return Call("run_cmd", command=f"echo {word} | tr a-z A-Z")


@pytest.fixture
def ask(model, settings):
    """Sends one prompt in a new `Conversation`, and returns the model's last request."""

    def ask(env, prompt, *turns, **options):
        model.play(*turns)
        with Conversation(env, **{"model": settings, "resume": True} | options) as chat:
            chat.send(prompt)
        return model.requests[-1]

    return ask


def first_lines(request):
    return [each.split("\n")[0] for each in request.results]


def test_a_conversation_goes_on_in_forks_after_rewinds_and_with_other_models(env, model, ask):
    with pytest.raises(NotFound, match=f"no conversation to continue\n.*run --env {env.id} PROMPT"):
        ask(env, "Go on")
    ask(env, "Forgotten", "Forget it.", resume=False)
    live = ask(env, "First", Say("Look.", [echo("a"), echo("b")]), "Which?", resume=False)
    asked = env.inspect().step
    assert f"run --env {env.id} --continue" in env.say("Use tabs").notes[0]
    env.comment([hutch.Comment("README.md", 1, "Say more")])
    fork = env.fork()
    fork.write("README.md", "Above\n# Sample\n")

    second = ask(env, "Second", echo("c"), "Done.")
    assert second.body["messages"][:2] == live.body["messages"][:2]
    assert second.results[:2] == live.results and first_lines(second) == ["A", "B", "C"]
    assert re.search(r"(?s)First.*Look\..*Which\?.*says: Use tabs.*Second", second.text)
    assert "Forgotten" not in second.text and "README.md:1\n> # Sample\nSay more" in second.text

    other = Model(name="other", provider="anthropic", base_url=model.url)
    forked = ask(fork, "Elsewhere", model=other)
    assert (forked.api, first_lines(forked)) == ("anthropic", ["A", "B"])
    assert "Done." not in forked.text and "README.md:1 (now at line 2)" in forked.text
    assert ask(fork, "Again").text.count("says: Use tabs") == 1

    assert first_lines(ask(env.fork(asked - 1), "In the middle")) == ["A", "B"]
    env.rewind(asked - 1)
    rewound = ask(env, "Third")
    assert first_lines(rewound) == ["A", "B"] and "Which?" not in rewound.text
    env.rewind(asked - 3)
    assert ask(env, "Fourth").results == [UNANSWERED] * 2
    env.rewind(0)
    with pytest.raises(NotFound):
        ask(env, "Fifth")


def test_an_interrupted_run_keeps_its_results_and_no_secret(project, home, model, ask, monkeypatch):
    monkeypatch.setenv("TOKEN", SECRET)
    env = project.create(config=Config(secrets={"TOKEN": Secret(source="env://TOKEN")}))
    env.run("printenv TOKEN > /tmp/token")
    with pytest.raises(Error):
        read = Call("file_read", target_file="/tmp/token")
        ask(env, f"Use {SECRET}", read, Fail(400), resume=False)
    (saved,) = home.rglob(f"{env.id}/unanswered.json")
    assert "0123456789" not in saved.read_text()
    assert first_lines(ask(env.fork(), "In a fork")) == ["***"]

    class Interrupt(Listener):
        def answered(self, *_):
            raise Cancelled("interrupted")

    with pytest.raises(Cancelled):
        ask(env, "More", [echo("a"), echo("b")], listener=Interrupt())
    ask(env, "Go on")
    last = ask(env, "And on")
    assert first_lines(last) == ["***", UNANSWERED, UNANSWERED]
    assert "Use ***" in last.text and "0123456789" not in last.text


def test_a_program_that_cannot_resume_is_refused_by_name(env, ask):
    ask(env, "First", resume=False)
    with pytest.raises(InvalidInput, match="by Hutch's loop, whose conversation codex cannot"):
        hutch.run_agent(env, "codex", "Go on", resume=True)
    hutch.run_agent(env, "/bin/true", "Go")
    assert f"run --env {env.id} PROMPT" in env.say("More").notes[0]
    for agent in ("true", None):
        with pytest.raises(InvalidInput, match="true cannot resume"):
            hutch.detach(env, "Go on", agent=agent, resume=True)


def test_a_killed_run_goes_on_and_every_run_ends_with_the_checks(
    own_home, cli, repo, project, model, monkeypatch
):
    monkeypatch.setenv("OPENAI_BASE_URL", model.base_url)
    env = project.create(config=Config(checks={"note": "test -e note"}))
    repo.write(".hutch/config.toml", 'image = "host"\n[checks]\nnote = "test -e note"\n')
    gate = Gate("Never heard.")
    model.play(echo("a"), gate)
    hutch.detach(env, "First", model="mine")
    assert gate.reached.wait(120)
    with pytest.raises(Error, match="still at work"):
        hutch.detach(env, "Go on", resume=True)
    os.kill(cli("worker", "status", "--json").json()["pid"], signal.SIGKILL)
    eventually(lambda: env.inspect().status == "paused")
    gate.open.set()

    said = cli("run", "--env", env.id, "--continue", "Second").stderr
    assert (model.requests[-1].model, first_lines(model.requests[-1])) == ("mine", ["A"])
    assert "- note: `test -e note`" in model.requests[-1].text
    assert "failed  note" in said and f"--env {env.id} --continue" in said

    model.play(Call("run_cmd", command="touch note"))
    hutch.detach(env, "Third", resume=True)
    assert env.wait() == "finished"
    assert re.search("(?s)First.*Second\\n.*Third", model.requests[-1].text)
    assert [step.exit_code for step in env.steps() if step.kind == "check"] == [1, 0]


def test_the_prompt_has_agents_md_and_names_only_offered_tools(env, ask, tmp_path):
    env.write("AGENTS.md", with_rules(tmp_path, "Use tabs, café.\n", "codex", wanted=True))
    for scope in (Scope(), Scope(deps=True, stdlib=True, host=True)):
        request = ask(env, "Go", resume=False, scope=scope)
        assert "Use tabs, café." in request.text and "need not commit" in request.text
        assert set(re.findall(r"environment_[a-z_]+", request.text)) == set(request.tools)

    def read():
        return read_agents_file(env, 1 << 20, notices.append).partition("\n\n")[2]

    notices = []
    for encoding in ("utf-16", "cp1252"):
        env.write("AGENTS.md", "Tabs,\r\ncafé.\r\n".encode(encoding))
        assert read() == "" and "it is not UTF-8" in notices.pop()
    env.write("AGENTS.md", "Tabs,\r\ncafé.\r\n".encode("utf-8-sig"))
    assert read() == "Tabs,\ncafé."
    env.run("mv AGENTS.md CLAUDE.md; ln -s CLAUDE.md Agents.md")
    assert (read(), notices) == ("Tabs,\ncafé.", [])
    env.write("CLAUDE.md", "x" + "é" * 100_000)
    assert 32_000 < len(read().encode()) < 33_000 and "Only the first" in notices[-1]
    env.delete_file("CLAUDE.md")
    assert read() == "" and "Agents.md was not read" in notices[-1]
