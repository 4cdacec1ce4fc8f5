"""Projects without a repository."""

import gzip
import os
import re
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

import hutch
from hutch import errors
from hutch.sdk.daemons import daemon_status
from tests.support import eventually
from tests.support.crashes import kill
from tests.support.oci_layouts import Layout, entry, folder, layer

OWNER = """
import hutch, sys
project = hutch.scratch({"image": sys.argv[1], "setup": ["echo >/made"]})
env = project.create(config={"user": "1234"})
env.fork().write("a", "a")
env.run("echo; sleep 600", on_output=lambda *_: print(flush=True))
"""


def traces(home):
    """What the state folder holds, apart from logs and the worker's stock of empty files."""
    patterns = ("scratch/*", "grants/*", "link/projects/*")
    parts = ("cache", "environments", "history", "layers")
    return {
        p for each in (*patterns, *(f"worker/{part}/*" for part in parts)) for p in home.glob(each)
    }


def test_an_images_folder_user_and_variables_are_as_it_has_them(
    home, busybox_tar, tmp_path, monkeypatch
):
    own = {"uid": 1234, "gid": 1234}
    files = [
        *(folder(name, **own) for name in ("app", "app/.git")),
        *(entry(name, b"old\n", **own) for name in ("app/.git/HEAD", "app/kept", "app/task")),
    ]
    base = Path(busybox_tar).read_bytes()
    base = gzip.decompress(base) if base.startswith(b"\x1f\x8b") else base
    layout = Layout(tmp_path / "image")
    layout.tag(layout.image(base, layer(*files), WorkingDir="/app/", User="1234", Env=["A=1"]))
    monkeypatch.chdir(tmp_path)

    with hutch.scratch({"env": {"B": "2"}, "checks": {"done": "test -e /tmp/done"}}) as project:
        env = project.create(image="oci:image", config={"env": {"C": "$A"}})
        shown = env.run("pwd; id -u; echo $A $B $C; ls -A . .git; cat .git/HEAD").stdout.split()
        assert " ".join(shown) == "/app 1234 1 2 1 .: .git kept task .git: HEAD old"
        assert env.diff() == "" and not project.has_checkout
        fork = env.fork()
        fork.run("echo new >task; touch /tmp/done")
        assert "+new" in fork.diff() and env.read("task") == "old\n"
        assert [each.check()[0].passed for each in (env, fork)] == [False, True]
        assert {each.id for each in project.list()} == {env.id, fork.id}
        elsewhere = project.create(image="oci:image", config={"workdir": "/workdir"})
        assert elsewhere.run("touch a; ls -A").stdout == "a\n"
    with pytest.raises(errors.NotFound, match="closed"):
        env.run("true")


def test_config_is_checked_and_stays_within_the_users_bounds(project, busybox_tar):
    file = Path(os.environ["XDG_CONFIG_HOME"], "hutch/config.toml")
    file.parent.mkdir()
    file.write_text('env = {MINE = "1"}\nnetwork.mode = "off"\nlimits.command_seconds = 50\n')
    wanted = {"network": {"mode": "open"}, "limits": {"command_seconds": 99}, "ports": (80,)}

    with hutch.scratch({"image": f"rootfs:{busybox_tar}"}) as scratch:
        for each, variables in ((scratch, {}), (project, {"MINE": "1"})):
            got = each.create(config=wanted).inspect().config
            assert (got.network.mode, got.limits.command_seconds) == ("off", 50)
            assert (got.ports, got.env) == ((80,), variables)
        with pytest.raises(errors.ConfigError, match=r"limits\.memory"):
            scratch.create(config={"limits": {"memory": "lots"}})
    with pytest.raises(errors.InvalidInput):
        hutch.scratch(name="../up")


def test_a_named_one_keeps_its_environments(home, busybox_tar):
    with hutch.scratch(name="kept") as project:
        (env := project.create(image=f"rootfs:{busybox_tar}")).write("a", "a\n")
    with hutch.scratch(name="kept") as project:
        again = project.get(env.id)
        assert "+a" in again.diff()
        again.delete(force=True)
        assert project.list() == []


def test_nothing_is_left_after_the_end_a_kill_or_a_crash(own_home, busybox_tar, monkeypatch):
    image = f"rootfs:{busybox_tar}"
    monkeypatch.setenv("TOKEN", "a-long-enough-secret")
    config = {"image": image, "secrets": {"TOKEN": {"from": "env://TOKEN"}}}
    with hutch.scratch(config) as project:
        project.create()
    before = traces(own_home)
    assert {each.parent.name for each in before} == {"cache", "layers"}  # The image's own.

    with subprocess.Popen([sys.executable, "-c", OWNER, image], stdout=subprocess.PIPE) as owner:
        assert owner.stdout.readline() and traces(own_home) > before
        owner.kill()
    eventually(lambda: traces(own_home) == before)

    for is_used_again in (False, True):
        with hutch.scratch(config) as project:
            (env := project.create()).start("sleep 600")
            kill(daemon_status().worker.pid)
            if is_used_again:
                with pytest.raises(errors.NotFound):
                    env.run("true")
                assert project.create().run("echo a >a").exit_code == 0
        eventually(lambda: traces(own_home) == before)


def test_what_needs_a_repository_is_refused_and_no_message_assumes_one(home, busybox_tar):
    with hutch.scratch({"image": f"rootfs:{busybox_tar}"}) as project:
        env = project.create()
        env.write("a", "work\n")
        for call in (
            *(env.merge, env.apply, env.checkout, env.sync, env.push, env.pull_request),
            *(env.lock_network, env.changes().merge, env.promote().write),
            lambda: project.pull("a"),
        ):
            with pytest.raises(errors.Unavailable, match="copy_out"):
                call()
        assert "+work" in env.diff() and env.lock_network(write=False) == []
        with pytest.raises(errors.UnmergedWork, match="copy_out") as kept:
            env.delete()

        with closing(hutch.Toolbox.of(env)) as tools:
            assert "copy_out" in tools.call("environment_sync", None).text
            said = [str(kept.value), tools.call("environment_check", None).text]
            said.append(tools.call("environment_config", {"config": {"envs": ["A=1"]}}).text)
            env.pause()
            said.append(tools.call("environment_run_cmd", {"command": "true"}).text)
            for wrong in ('{"command": "true"}', ["true"], {1: "true"}):
                result = tools.call("environment_run_cmd", wrong)
                assert result.is_error and "a tool's arguments are" in result.text
        assert "no checks" in said[1] and "SUCCESS" in said[2] and "paused" in said[3]
        assert not re.search(r"[Mm]erge|config\.toml|hutch [a-z]", "\n".join(said))
