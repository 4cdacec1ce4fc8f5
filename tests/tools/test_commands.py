import json
import re
from urllib.parse import urlsplit

import pytest
from mcp.types import Implementation

from hutch.core.records import Caller
from hutch.integrations.agents.allowed_repositories import AllowedRepositories
from hutch.integrations.agents.rules import RULES
from hutch.tools.session import Session
from hutch.tools.toolbox import Toolbox
from tests.support import eventually
from tests.support.web import fetch


def test_a_result_has_both_streams_and_the_status(serve, project):
    agent = serve(client={"client_info": Implementation(name="some-agent", version="1")})
    name = agent.create()
    script = r"printf 'out \377\n'; echo err >&2; cat; touch kept; exit 3"

    text = agent.call("run_cmd", name, command=script, explanation="Try it")

    assert text.startswith("out \ufffd\nstderr: err\n\n")
    assert "exit code 3" in text and "/workdir" in text and f"hutch/{name}" in text
    assert "exit code" not in agent.call("run_cmd", name, command="test -e kept")
    assert agent.call("run_cmd", name, command="true") == f"Step 3: no new commit on hutch/{name}."
    assert "Endpoints" not in agent.call("run_cmd", name, command="true", background=True)
    step = project.get(name).step(1)
    assert (step.actor, step.actor_name, step.explanation) == ("agent", "some-agent", "Try it")


def test_a_result_names_what_changed_and_what_is_ignored(call):
    def run(command):
        return call("run_cmd", command=command).split("\n")[1:]

    rules = "*.json\nout/\n__pycache__/\n.venv/\nnode_modules/\n"
    call("file_write", target_file=".gitignore", contents=rules)
    assert run("touch a b") == ["Changed: a (new), b (new)"]
    noise = "x/__pycache__ .venv/lib node_modules/p"
    assert run(f"mkdir -p empty {noise}; for d in {noise}; do touch $d/{{1..9}}.json; done") == []
    changed, ignored = run("echo x > a; rm b; mkdir -p out/o; touch data.json out/1 out/o/2 /tmp/t")
    assert changed == "Changed: a, b (deleted)"
    assert "not handed over to the user: data.json, out/ (2 files). " in ignored
    assert run("git add -f data.json; rm -r out") == ["Changed: data.json (new)"]
    changed, ignored = run("touch {10..29} {10..29}.json")
    assert changed.endswith("19 (new) and 10 more") and "17.json, and 12 more. " in ignored

    for path in ("new.json", "node_modules/p/1.json"):
        assert f"user: {path}. " in call("file_write", target_file=path, contents="a")
        edit = {"search_text": "a", "replace_text": "b"}
        assert f"user: {path}. " in call("file_edit", target_file=path, **edit)
    for path in ("data.json", "/tmp/t.json"):
        assert "Ignored" not in call("file_write", target_file=path, contents="a")


def test_a_server_whose_environment_is_deleted_says_one_thing(serve, project):
    project.create(name="fix")
    other = project.create(name="fix-too")
    agent = serve(single_tenant=True, given=["fix"])
    agent.call("run_cmd", command="true")
    project.get("fix").delete()

    calls = {"run_cmd": {"command": "true"}, "file_read": {"target_file": "a"}, "diff": {}}
    (text,) = {agent.error(tool, **arguments) for tool, arguments in calls.items()}
    assert "fix was deleted" in text and "call environment_create" in text
    assert other.inspect().step == 0
    agent.call("create", title="Again")
    assert "Step 1" in agent.call("run_cmd", command="true")


@pytest.mark.parametrize("mode", [{}, {"single_tenant": True}, {"own": True}])
def test_a_server_names_only_the_tools_that_it_offers(mode, repo):
    tools = Toolbox(Session(AllowedRepositories(repo.path), caller=Caller(), **mode)).tools
    named = set(re.findall(r"environment_[a-z_]+", f"{RULES} {tools}"))
    assert named - {"environment_id", "environment_source"} == {each.name for each in tools}


def test_a_timeout_keeps_the_output_so_far(call):
    text = call("run_cmd", command="echo begun; sleep 600 | cat", timeout=1)

    assert text.startswith("begun\n") and "timed out: exit code 124" in text


def test_long_output_is_cut_and_can_be_paged(call):
    text = call("run_cmd", command="seq 9000 | sed 's/$/é/'; exit 2")

    assert len(text.encode()) < 11_000 and "9000é\n" in text and "exit code 2" in text
    whole = ""
    while gap := re.search(r"\n\[\.\.\. .*output=(\d+), offset=(\d+) \.\.\.\]", text):
        whole += text[: gap.start()]
        text = call("more", output=int(gap[1]), offset=int(gap[2]))
    assert (whole + text).startswith("".join(f"{number}é\n" for number in range(1, 9001)))


def test_a_flood_says_how_much_was_dropped(call):
    text = call("run_cmd", command="echo head; yes | head -c 40M; echo tail")

    assert text.startswith("head\ny\n") and "y\ntail\n" in text and len(text) < 11_000
    assert re.search(r"[\d,]+ bytes of output were dropped", text)


def test_progress_is_sent_and_cancelling_ends_the_command(agent, call, project):
    heard = []

    async def progress(done, total, message):
        heard.append(message)

    script = "touch kept; echo compiling; sleep 600"
    pending = agent.begin("run_cmd", call.id, command=script, progress=progress)
    eventually(lambda: "compiling" in heard)
    pending.cancel()

    assert "kept" in call("run_cmd", command="ls")
    assert project.get(call.id).step(1).ended_by == "cancel"


def test_a_command_that_outlasts_the_client_is_picked_up_again(serve):
    impatient = serve(patience=0.3)
    name = impatient.create()
    script = "until test -e go; do sleep 0.05; done; echo late; exit 4"

    process = re.search(r'name="(.+?)"', impatient.call("run_cmd", name, command=script))[1]

    agent = serve()
    assert f"{process} (running)" in agent.call("processes", name)
    agent.call("file_write", name, target_file="go", contents="")
    text = agent.call("processes", name, action="wait", name=process)
    assert text.startswith("late\n") and "exit code 4" in text


def test_a_background_server_is_reached_from_both_sides(call):
    text = call("run_cmd", command="python3 -m http.server 3000", background=True, ports=[3000.0])
    endpoint = json.loads(re.search(r"\{.*\}", text)[0])["3000"]
    process = re.search(r"background as (\S+)\.", text)[1]
    call("file_write", target_file="later.txt", contents="fresh")

    assert endpoint["environment_internal"] == "tcp://localhost:3000"
    assert (
        eventually(lambda: fetch(urlsplit(endpoint["host_external"]).port, "/later.txt")) == "fresh"
    )
    assert "GET /later.txt" in call("processes", action="logs", name=process)
    assert "(stopped" in call("processes", action="stop", name=process)


def test_config_keeps_the_workspace_and_what_is_not_given(call):
    call("file_write", target_file="work", contents="kept")
    call("config", config={"envs": ["A=1=2"]})

    text = call("config", config={"setup_commands": ["true && echo ready >/ready"]})

    report, _, described = text.rpartition("\n\n")
    assert report.startswith("SUCCESS:") and f"hutch config import {call.id}" in report
    assert json.loads(described)["config"]["env"] == ["A=1=2"]
    assert call("run_cmd", command="cat /ready work; echo $A").startswith("ready\nkept1=2\n")


def test_an_agent_cannot_name_the_users_files(call, busybox_tar, tmp_path):
    call.error("config", config={"base_image": f"rootfs:{busybox_tar}"})
    call.error("add_service", name="db", image=f"rootfs:{busybox_tar}")
    call.error("checkpoint", destination=f"oci:{tmp_path / 'image'}")

    assert not (tmp_path / "image").exists()


def test_a_checkpoint_serves_as_an_image_and_as_a_service(agent, repo, registry, busybox_tar):
    repo.configure(f'image = "rootfs:{busybox_tar}"\n[network]\nallow = ["{registry}"]')
    first, second = agent.create(), agent.create()
    agent.call("file_write", first, target_file="/srv/index.html", contents="served\n")

    pushed = agent.call("checkpoint", first, destination=f"{registry}/{first}:v1")

    image = re.search(r'"(\S+@sha256:\w{64})"', pushed)[1]
    service = {"name": "web", "image": image, "command": "httpd -f -p $PORT -h /srv"}
    added = agent.call("add_service", second, **service, ports=[80], envs=["PORT=80"])
    described = json.loads(added.partition(": ")[2])
    assert described["config"] == service | {"exposed_ports": [80], "env": ["PORT=80"]}
    assert fetch(urlsplit(described["endpoints"]["80"]["host_external"]).port) == "served\n"
    assert agent.call("run_cmd", second, command="wget -qO- web").startswith("served\n")
    assert "web" in agent.error("add_service", second, **service)
    rebuilt = agent.call("config", second, config={"base_image": image})
    assert json.loads(rebuilt.rpartition("\n")[2])["services"][0]["config"]["name"] == "web"
    assert agent.call("file_read", second, target_file="/srv/index.html") == "served\n"
    agent.call("processes", second, action="stop", name="web")
