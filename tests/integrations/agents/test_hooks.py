import json

import pytest

from hutch.integrations.agents.hooks import record_hook_event
from hutch.tools.descriptions import introduce


@pytest.fixture
def send(repo):
    def send(event, **fields):
        common = {"hook_event_name": event, "session_id": str(repo.path), "cwd": str(repo.path)}
        record_hook_event("claude", json.dumps(common | fields).encode())

    return send


def conversation(env):
    return [step.model.prompt or step.model.reply for step in env.log() if step.model]


def test_prompts_and_replies_stand_beside_the_steps(env, project, send):
    bystander = project.create()

    send("UserPromptSubmit", prompt="Fix it")
    send("PostToolUse", tool_input={}, tool_response=[{"type": "text", "text": introduce(env)}])
    send("Stop", last_assistant_message="Fixed")
    send("UserPromptSubmit", prompt="Test it")
    send("Stop", last_assistant_message="Tested")

    assert conversation(env) == ["Fix it", "Fixed", "Test it", "Tested"]
    assert env.log()[-1].actor_name == "claude"
    assert conversation(bystander) == []


def test_an_environment_that_was_never_opened_is_found_in_the_transcript(env, send, tmp_path):
    transcript = tmp_path / "transcript.jsonl"
    transcript.write_text(json.dumps({"arguments": json.dumps({"environment_id": env.id})}))

    send("UserPromptSubmit", prompt="Go on")
    send("Stop", last_assistant_message="Done", transcript_path=str(transcript))

    assert conversation(env) == ["Go on", "Done"]


def test_a_hook_never_gets_in_the_agents_way(cli):
    done = cli("hook", "claude", input="not JSON")

    assert done.stdout == "" and "not recorded" in done.stderr
