import itertools
import json
import re

import pytest

from hutch import Model, Output, Scope, Service
from hutch.errors import InvalidInput, NotFound, Refused
from hutch.functions.for_models import call_json, describe_bindings
from hutch.tools.toolbox import Toolbox
from tests.support.mcp_client import connect
from tests.support.scripted_model import Call, ScriptedModel

SWITCHES = ("deps", "stdlib", "host")


def says(*names, text):
    return "".join(f"@function\ndef {name}() -> str:\n    return {text!r}\n" for name in names)


@pytest.fixture
def layered(module):
    module(says("lint", "own", "diff", text="project"))
    module(says("lint", "install", "spell", "twin", text="style"), "style")
    module(says("twin", text="other"), "other")


def test_a_name_resolves_through_the_layers_in_order(shell, layered):
    assert shell("lint; install; .deps | lint; .deps lint") == "project\nstyle\nstyle\nstyle\n"
    assert shell("style | lint; other.twin; project.diff") == "style\nother\nproject\n"
    assert shell("e=$(create); $e | .deps | style | twin; diff") == "style\n"
    assert "neither a Python nor a Node project" in shell.error("$e | .stdlib | lint")
    assert "Call style.twin or other.twin." in shell.error("twin")
    assert "spell" in shell(".deps") and "create" not in shell(".deps")


def test_every_listed_address_reaches_its_function(scoped, layered):
    everything = scoped(deps=True, stdlib=True, host=True)

    for listed in everything.functions():
        if listed.receiver in (None, "Environment"):
            assert everything.find(listed.address).implementation is listed.implementation


def test_a_name_outside_the_scope_gets_its_layer(scoped, layered):
    low = scoped()

    for name, layer in {"spell": "deps", "create": "stdlib", "merge": "host"}.items():
        with pytest.raises(Refused, match=f"--{layer}"):
            low.find(name)
    with pytest.raises(NotFound, match=r"`spell` \(deps layer, needs --deps\)"):
        low.find("spel")


def test_the_scope_is_enforced_at_the_call(scoped, layered, tmp_path):
    everything, low = scoped(deps=True, stdlib=True, host=True), scoped()
    (tmp_path / "private").write_text("private")

    for name in ("spell", "list", "copy_in"):
        with pytest.raises(Refused):
            low.call(everything.find(name))
    assert everything.call("copy_in", {"source": str(tmp_path / "private"), "path": "x"}).files


@pytest.mark.parametrize(
    "script",
    [
        "changes | apply",
        "merge",
        "checkout",
        "copy-in README.md x",
        "copy-out README.md {}/out",
        "create --dirty",
        "create --image rootfs:{}/x.tar",
        "configure --image oci:{}",
        "configure --image dockerfile:{}/Dockerfile",
        "add-service db docker-archive:{}/x.tar",
        "checkpoint oci:{}/out",
        "checkpoint {}/out.tar",
    ],
)
def test_no_preset_reaches_the_users_machine(shell, script, tmp_path):
    assert "--host" in shell.error(script.format(tmp_path))
    assert not list(tmp_path.glob("out*"))


def test_with_host_the_changes_can_be_applied(open_shell, repo):
    open_shell(Scope(host=True))("write new.txt hello; changes | apply")

    assert repo.read("new.txt") == "hello"


def test_a_caller_deletes_only_what_it_made(shell, env, project):
    assert "hutch delete" in shell.error(f"get {env.id} | delete --force")
    shell("fork | delete --force")

    assert [each.id for each in project.list()] == [env.id]


def test_the_options_set_the_scope(cli, layered):
    def layers(*flags):
        return {each["layer"] for each in cli("functions", "--json", *flags).json()}

    assert layers() == layers("--access", "low") == {"object"}
    assert layers("--access", "medium") == {"object", "deps"}
    assert layers("--access", "high") == {"object", "deps", "stdlib"}
    assert layers("--stdlib", "--host") == {"object", "stdlib", "host"}
    assert cli("shell", "-c", "spell; list").stdout == "style\n"
    assert "--stdlib" in cli("shell", "--deps", "-c", "list", check=False).stderr


def test_inputs_and_typed_outputs(scoped, env):
    other = env.fork()
    other.write("answer.txt", "42")
    outputs = {"count": Output(int, "How many"), "proof": Output("File")}
    bound = scoped(inputs={"other": other, "hint": "look"}, outputs=outputs)

    bindings = describe_bindings(bound.state.scope)
    assert "$other, Environment" in bindings and "count: int. How many" in bindings
    assert call_json(bound, "input", {"name": "hint"}) == "look"
    assert call_json(bound, "file", {"on": "$other", "path": "answer.txt"}).startswith("$1 ")
    assert call_json(bound, "read", {"on": "$1"}) == "42"
    for wrong in ("42", True, 4.5, None):
        with pytest.raises(InvalidInput, match="is int"):
            call_json(bound, "set_output", {"name": "count", "value": wrong})
    call_json(bound, "set_output", {"name": "count", "value": 42})
    assert bound.state.missing_outputs() == ["proof"]
    call_json(bound, "set_output", {"name": "proof", "value": "$1"})
    assert bound.state.outputs["count"] == 42 and bound.state.outputs["proof"].env is other


def test_an_mcp_client_can_ask_the_projects_model(repo, env):
    with ScriptedModel("It is short.") as model, connect(repo.path, "--stdlib") as agent:
        repo.configure(model.config())

        reply = agent.call("call", env.id, name="ask", arguments={"prompt": "Is it short?"})

    assert reply == "It is short."


def test_a_malformed_call_goes_back_as_an_error(env):
    box = Toolbox.of(env)

    for name, arguments, fault in [
        ("run", {}, "needs `command`"),
        ("run", {"command": 5}, "takes str | list[str] for `command`, not int"),
        ("run", {"command": "ls", "privileged": True}, "has no parameter `privileged`"),
        ("read", {"path": "x", "on": "$9"}, "refers to nothing"),
        ("read", {"path": "x", "on": 9}, "is a reference"),
        (".export", {}, "there is no function"),
        ("", {}, "there is no function"),
    ]:
        answer = box.call("environment_call", {"name": name, "arguments": arguments})
        assert answer.is_error and fault in answer.text, answer
    box.close()


@pytest.mark.parametrize("chosen", [*itertools.product((False, True), repeat=3)], ids=str)
def test_the_shell_mcp_and_the_loop_offer_the_same(chosen, layered, repo, env, cli, open_shell):
    """Each lists the same functions, and each lets through the calls of the same layers."""
    switches = dict(zip(SWITCHES, chosen, strict=True))
    flags = [f"--{name}" for name in SWITCHES if switches[name]]
    probes = {"object": "own", "deps": "spell", "stdlib": "list", "host": "merge"}
    allowed = {layer: switches.get(layer, True) for layer in probes}
    listed = cli("functions", "--json", *flags).json()
    expected = sorted(each["address"] for each in listed)
    assert {each["layer"] for each in listed} == {layer for layer in probes if allowed[layer]}

    def in_guide(text):
        return sorted(re.findall(r"^- ([\w.]+)\(", text, re.MULTILINE))

    def let_through(answers):
        return {
            layer: "outside this scope" not in text
            for layer, text in zip(probes, answers, strict=True)
        }

    with connect(repo.path, *flags) as agent:
        assert in_guide(agent.call("functions", env.id)) == expected
        answers = [agent.begin("call", env.id, name=name).result() for name in probes.values()]
        assert let_through(each.content[0].text for each in answers) == allowed

    turn = [Call("functions"), *(Call("environment_call", name=name) for name in probes.values())]
    shell = open_shell(Scope(**switches), env=env)
    with ScriptedModel(turn) as model:
        repo.configure(repo.read(".hutch/config.toml") + model.config())
        shell("> What can you do?")
        guide, *answers = model.requests[-1].results
    assert in_guide(guide) == expected
    assert let_through(answers) == allowed

    shell.session.variables.update(e=env, m=Model(env), s=Service(env, "any"))
    objects = ("$e", "$m", "$s", "run true", "changes", "file x")
    helped = shell("; ".join(f"{each} | .help" for each in objects)).replace("-", "_")
    assert sorted(re.findall(r"^  (\S+)", helped, re.MULTILINE)) == expected
    assert let_through(shell.attempt(name).err for name in probes.values()) == allowed


def test_each_fixed_tool_is_a_function_of_every_scope(scoped, env):
    names = {each.name for each in scoped().functions() if each.receiver == "Environment"}
    renamed = {
        "run_cmd": "run",
        "file_read": "read",
        "file_write": "write",
        "file_edit": "edit",
        "file_delete": "delete_file",
        "file_list": "list_files",
        "update_metadata": "retitle",
        "config": "configure",
    }
    tools = {each.name.removeprefix("environment_") for each in Toolbox.of(env).tools}
    tools -= {"functions", "call", "more"}
    tools.remove("check")  # In the first layer, it would hide a module's own `check`.

    assert {renamed.get(each, each) for each in tools} <= names


def test_only_a_wider_scope_chooses_the_ref_to_sync(scoped):
    assert scoped().call("sync") == scoped(stdlib=True).call("sync", {"ref": "main"}) == []
    with pytest.raises(Refused, match="stdlib"):
        scoped().call("sync", {"ref": "main"})


def test_functions_are_listed_with_their_schemas(cli):
    (run,) = [each for each in cli("functions", "--json").json() if each["name"] == "run"]

    assert (run["layer"], run["on"], run["returns"]) == ("object", "Environment", "Result")
    assert run["parameters"]["required"] == ["command"]
    assert "on_output" not in json.dumps(run["parameters"])
