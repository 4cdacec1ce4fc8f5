"""The names, arguments and keys that container-use's users rely on."""

import json

import pytest
from jsonschema import Draft202012Validator

RANGE = "should_read_entire_file start_line_one_indexed_inclusive end_line_one_indexed_inclusive"
# For each tool, its required arguments and its optional ones.
CONTAINER_USE = {
    "open": ("", ""),
    "create": ("title", "from_git_ref"),
    "update_metadata": ("", "title"),
    "config": ("config", ""),
    "list": ("", ""),
    "run_cmd": ("", "command shell background use_entrypoint ports"),
    "file_read": ("target_file", RANGE),
    "file_list": ("path", ""),
    "file_write": ("target_file contents", ""),
    "file_edit": ("target_file", "search_text replace_text which_match"),
    "file_delete": ("target_file", ""),
    "add_service": ("name image", "command ports envs"),
    "checkpoint": ("destination", ""),
    "log": ("", "patch"),
    "diff": ("", ""),
}


@pytest.mark.parametrize("single_tenant", [False, True])
def test_the_tools_take_container_uses_arguments(serve, single_tenant):
    schemas = {tool.name: tool.input_schema for tool in serve(single_tenant=single_tenant).tools()}

    for name, (required, optional) in CONTAINER_USE.items():
        schema, shared = schemas[f"environment_{name}"], {"environment_source", "environment_id"}
        if name in ("create", "list"):
            shared = {"environment_source"}
        elif single_tenant and name not in ("open", "log", "diff"):
            shared = set()
        assert set(schema.get("required", [])) == {*required.split(), *shared}
        assert set(schema["properties"]) >= {"explanation", *optional.split()}
    assert ("allow_replace" in schemas["environment_create"]["properties"]) == single_tenant


def test_the_list_is_small_and_flat(agent):
    tools = [tool.model_dump(by_alias=True, exclude_none=True) for tool in agent.tools()]

    assert len(json.dumps(tools)) < 24_000
    assert len(agent.client.instructions) < 2000
    for tool in tools:
        Draft202012Validator.check_schema(tool["inputSchema"])
        assert tool["inputSchema"]["type"] == "object" and tool["description"]
        assert not any(word in json.dumps(tool) for word in ("$ref", "anyOf"))


def test_an_environment_is_described_with_the_same_keys(agent, repo):
    repo.configure('instructions = "Test first."\n[env]\nTZ = "UTC"', trust=False)

    made = agent.json("create", title="Fix it", wait_for_previous=True, from_git_ref=None)

    name = made["id"]
    assert made == {
        "id": name,
        "title": "Fix it",
        "config": {"workdir": "/workdir", "base_image": "host", "env": ["TZ=UTC"]},
        "remote_ref": f"hutch/{name}",
        "checkout_command_to_share_with_user": f"hutch checkout {name}",
        "log_command_to_share_with_user": f"hutch log {name}",
        "diff_command_to_share_with_user": f"hutch diff {name}",
        "instructions": "Test first.",
    }
    assert agent.json("open", name) == made
    renamed = json.loads(agent.call("update_metadata", name, title="New").splitlines()[1])
    assert renamed["title"] == "New"
    (listed,) = agent.json("list")
    assert listed.items() >= renamed.items() and {"status", "work"} <= listed.keys()
    assert '"title":"New"' in agent.call("update_metadata", name, title="")


def test_uncommitted_work_is_named_or_brought_along(agent, repo):
    repo.write("draft.txt", "mine\n")

    left_out = agent.call("create", title="Clean")
    brought = agent.create(dirty=True)

    assert "\n\nCRITICAL:" in left_out and "?? draft.txt" in left_out
    assert agent.call("file_read", brought, target_file="draft.txt") == "mine\n"


def test_single_tenant_keeps_one_current_environment(serve, project):
    agent = serve(single_tenant=True)
    agent.source = None
    assert "no environment is open" in agent.error("run_cmd", command="true")

    first = agent.create()
    agent.call("file_write", target_file="a", contents="first")
    assert "allow_replace" in agent.error("create", title="Again")
    second = agent.create(allow_replace=True)

    assert "a" not in agent.call("file_list", path=".").split()
    assert agent.call("file_read", first, target_file="a") == "first"
    agent.call("open", first)
    assert "+first" in agent.call("diff")
    assert {summary.id for summary in project.list()} == {first, second}


def test_bad_calls_get_one_clear_answer(call, agent, project):
    for tool, arguments, complaint in [
        ("run_cmd", {"command": ["ls"]}, "got `array` - at `command`"),
        ("run_cmd", {"background": True, "ports": ["http"]}, "ports[0]"),
        ("run_cmd", {"background": True, "ports": [70_000]}, "65535"),
        ("run_cmd", {"timeout": -1}, "timeout"),
        ("config", {"config": {"setup_commands": [1]}}, "config.setup_commands[0]"),
        ("config", {"config": {"envs": ["NO_VALUE"]}}, "NAME=VALUE"),
        ("file_write", {"target_file": "a"}, "missing `contents`"),
        ("file_edit", {"target_file": "README.md", "search_text": "", "replace_text": ""}, "empty"),
        ("file_read", {"target_file": "absent"}, "absent"),
        ("rewind", {"step": 99}, "99"),
        ("run_command", {}, "Did you mean environment_run_cmd?"),
    ]:
        assert complaint in call.error(tool, **arguments)
    assert "there is no environment 'nobody'" in agent.error("open", "nobody")
    assert "no-such-ref" in agent.error("create", title="x", from_git_ref="no-such-ref")
    assert [summary.step for summary in project.list()] == [0]
