"""Runners that are misnamed, missing, silent or wrong. A script stands in for `ssh`."""

import shlex
import sys
from pathlib import Path

import pytest

from hutch.client.git.ref_stamps import remember_shared, take_stamp
from hutch.client.runners.bundle import DESCRIBE
from hutch.client.runners.catalog import RunnerCatalog, RunnerSettings
from hutch.core.runner_names import runner_of
from hutch.errors import InvalidInput
from hutch.sdk.project import context_of
from hutch.wire.messages.base import PROTOCOL
from tests.support import eventually
from tests.support.runners import share_bundles

FALSE_WORKER = shlex.join([sys.executable, str(Path(__file__).with_name("false_worker.py"))])


@pytest.fixture
def fake_ssh(own_home, tmp_path, monkeypatch):
    """Makes `ssh://fake` a runner that was added, and that now does what the script says."""

    def fake_ssh(script):
        (tmp_path / "ssh").write_text(script)
        monkeypatch.setenv("HUTCH_SSH", f"sh {tmp_path}/ssh")
        RunnerCatalog(own_home).save(RunnerSettings(name="ssh://fake"))

    return fake_ssh


@pytest.mark.parametrize(
    "name",
    [
        *("local", "podman", "ssh://box", "ssh://me@box.example:2222", "ssh://[::1]"),
        *("kubernetes://prod/agents", "kubernetes://arn:aws:eks:eu:1:cluster/prod/agents"),
    ],
)
def test_names_of_runners(name):
    assert runner_of(name) == name


@pytest.mark.parametrize(
    "name",
    [
        *("", "dockr", "docker#1", "ssh://", "ssh://-oProxyCommand=x", "ssh://a b", "ssh://a\n"),
        *(
            "ssh://-me@box",
            "kubernetes://prod",
            "kubernetes://prod/Agents",
            "kubernetes://a/b#x",
            3,
        ),
    ],
)
def test_what_names_no_runner(name):
    with pytest.raises(InvalidInput, match="is not a runner"):
        runner_of(name)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["create", "--on", "cloud"], "A runner is local, docker"),
        (["runner", "add", "docker", "--workers=2"], "--workers is not for docker"),
        (["runner", "add", "docker", "--base-image=a\nRUN b"], "--base-image cannot be"),
        (["runner", "add", "kubernetes://a/b", "--workers=0"], "--workers cannot be 0"),
        (["runner", "add", "kubernetes://a/b", "--memory=32GB"], "Write it like 512Mi or 32Gi"),
        (["runner", "remove", "kubernetes://a/b#1", "--force"], "a/b#1 is one worker"),
        (["runner", "check", "ssh://unknown"], "`hutch runner add ssh://unknown` adds it"),
        (["runner", "remove", "local"], "cannot be removed"),
    ],
)
def test_a_wrong_call_says_what_to_do(cli, args, message):
    refused = cli(*args, check=False)

    assert refused.returncode == 1
    assert message in refused.stderr


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("no-such-ssh", "needs the program `no-such-ssh`"),
        ("sh -c 'exec sleep 600'", "no answer within 1 s"),
        ("sh -c 'printf \"\\033[2Jdown\" >&2; exit 255'", "runner ssh://fake: \\x1b[2Jdown"),
        (
            """sh -c 'echo "$0"' '{"system":"linux","machine":"x","python":[3,9],"glibc":""}'""",
            "3.9",
        ),
        ("echo", "its Python answered"),
        ("'", "HUTCH_SSH is not a command"),
    ],
)
def test_a_runner_that_cannot_be_added_is_not_kept(home, cli, command, message):
    variables = {"HUTCH_SSH": command, "HUTCH_RUNNER_SECONDS": "1" if "sleep" in command else "60"}

    refused = cli("runner", "add", "ssh://fake", env=variables, check=False)

    assert refused.returncode == 1
    assert message in refused.stderr
    assert RunnerCatalog(home).all() == []


def test_a_silent_runner_holds_up_nothing_else(fake_ssh, cli, monkeypatch):
    name = cli("create").stdout.strip()
    fake_ssh("exec cat >/dev/null")
    monkeypatch.setenv("HUTCH_RUNNER_SECONDS", "3600")

    listed = cli("list")

    assert name in listed.stdout
    assert "ssh://fake: no answer" in listed.stderr
    assert cli("exec", name, "--", "echo", "hello").stdout == "hello\n"


def test_a_dead_runner_is_shown_and_can_be_forgotten(fake_ssh, cli):
    fake_ssh("echo No route to host >&2; exit 255")

    assert cli("list").stderr.count("ssh://fake: ") == 1
    assert "No route to host" in cli("runner", "list", "--json").json()[1]["error"]
    assert cli("runner", "check", check=False).returncode == 1
    assert "--keep" in cli("runner", "remove", "ssh://fake", check=False).stderr
    cli("runner", "remove", "ssh://fake", "--keep")
    assert [each["name"] for each in cli("runner", "list", "--json").json()] == ["local"]


@pytest.mark.slow
def test_adding_a_server_that_lacks_a_need_says_so(own_home, fake_ssh, cli, tmp_path):
    share_bundles(own_home)
    worker = f"exec {FALSE_WORKER} none {tmp_path}/heard {PROTOCOL}"
    python = shlex.join([sys.executable, "-c", DESCRIBE])
    fake_ssh(f'case "$*" in *libc_ver*) {python};; *relay*) {worker};; esac')

    added = cli("runner", "add", "ssh://fake", check=False)

    assert added.returncode == 1
    assert "runtime: no crun\nOn the server: Install it" in added.stderr
    assert "`hutch worker stop --on ssh://fake`" in added.stderr
    assert "is ready" not in added.stderr


def test_a_local_worker_that_never_could_start_hides_nothing(own_home, fake_ssh, cli, tmp_path):
    fake_ssh(f"exec {FALSE_WORKER} none {tmp_path}/heard {PROTOCOL}")
    (own_home / "worker/worker.lock").mkdir(parents=True)

    assert "local" not in cli("list").stderr
    assert "there is no environment" in cli("exec", "typo", "--", "true", check=False).stderr
    assert "worker.lock" in cli("runner", "list", "--json").json()[0]["error"]


def test_a_worker_gets_no_secret_and_moves_no_other_ref(
    own_home, fake_ssh, repo, project, cli, tmp_path, monkeypatch
):
    monkeypatch.setenv("TOKEN", "for-local-use-only")
    repo.configure('secrets.TOKEN.from = "env://TOKEN"')
    main = repo.git("rev-parse", "main")
    heard = tmp_path / "heard"
    fake_ssh(f"exec {FALSE_WORKER} {project.id} {heard} {PROTOCOL}")
    repository = context_of(project).repository
    remember_shared(repository, "false", take_stamp(repository))  # So that `Run` comes first.

    assert cli("exec", "false", "--", "true", check=False).returncode == 125

    eventually(lambda: "cannot name an environment" in (own_home / "link/link.log").read_text())
    assert b"SetAccess" in heard.read_bytes()
    assert b"for-local-use-only" not in heard.read_bytes()
    assert repo.git("for-each-ref") == f"{main} commit\trefs/heads/main"


def test_a_busy_worker_of_another_protocol_is_explained(fake_ssh, cli, tmp_path):
    fake_ssh(f"exec {FALSE_WORKER} none {tmp_path}/heard {PROTOCOL + 1}")

    refused = cli("create", "--on", "ssh://fake", check=False)

    assert "cannot talk to" in refused.stderr
    assert "`hutch worker stop --on ssh://fake`" in refused.stderr
    assert b"StopWorker" not in (tmp_path / "heard").read_bytes()
