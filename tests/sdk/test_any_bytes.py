"""A path or a command takes any bytes. Other text that is not UTF-8 is refused by name."""

import os

import pytest

from hutch.core.exact_command import exact_command
from hutch.errors import InvalidInput, NotFound
from tests.support import eventually

NAME = os.fsdecode(b"caf\xe9")
SHOWN = "caf\\xe9"
EVERY_BYTE = bytes(range(1, 256)) + "é\\xff\\0101%s\n".encode()


@pytest.mark.parametrize("image", ["host", "busybox"])
@pytest.mark.parametrize("beside_a_server", [False, True])
def test_a_command_gets_every_byte(project, busybox_tar, image, beside_a_server):
    env = project.create(image="host" if image == "host" else f"rootfs:{busybox_tar}")
    if beside_a_server:
        env.start("sleep 600")
    env.run(["mkdir", NAME])
    script = 'printf %s "$1$VALUE$PWD" >/out'
    word = os.fsdecode(EVERY_BYTE)

    step = env.run(["sh", "-c", script, "sh", word * 400], env={"VALUE": word}, cwd=NAME).step

    assert env.read_bytes("/out") == EVERY_BYTE * 401 + b"/workdir/caf\xe9"
    assert [each.argv[:3] for each in step.processes] == [["sh", "-c", script]]
    env.stop()


def test_a_warm_container_gets_every_byte(env):
    for _ in range(3):
        env.run(["sh", "-c", 'printf %s "$0" >/out', os.fsdecode(EVERY_BYTE)])
        assert env.read_bytes("/out") == EVERY_BYTE


def test_a_background_command(env):
    process = env.start(f"echo new >{NAME}")

    assert process.command == f"echo new >{SHOWN}"
    eventually(lambda: env.processes()[0].status != "running")
    assert env.read(NAME) == "new\n"


def test_the_file_tools(env):
    path = f"{NAME}/{NAME}"

    assert env.write(path, "one").command == f"write {SHOWN}/{SHOWN}"
    assert env.edit(path, "one", "two").details["path"] == f"/workdir/{SHOWN}/{SHOWN}"
    assert env.read(path) == "two"
    assert [each.name for each in env.list_files(NAME)] == [SHOWN]
    assert [each.text for each in env.search("two", NAME)] == ["two"]
    env.delete_file(path)
    with pytest.raises(NotFound, match=r"caf\\xe9"):
        env.read(path)


def test_the_command_line(repo, cli, tmp_path):
    repo.write(f"old-{NAME}", "committed")
    repo.commit()
    env = cli("create").stdout.strip()
    (tmp_path / NAME).write_text("mine")

    assert cli("exec", env, "--", "echo", NAME, text=False).stdout == b"caf\xe9\n"
    cli("cp", tmp_path / NAME, f"{env}:in-{NAME}")
    cli("exec", env, "-c", f"cp in-{NAME} out-{NAME}")
    cli("cp", f"{env}:out-{NAME}", tmp_path)

    assert (tmp_path / f"out-{NAME}").read_text() == "mine"
    assert f"out-{SHOWN} was made in the environment" in cli("why", env, f"out-{NAME}").stdout
    assert cli("why", env, f"out-{SHOWN}", "--json").json()["exists"]
    assert cli("why", env, f"old-{NAME}", "--json").json()["source"] == "commit"
    assert f"$ cp in-{SHOWN} out-{SHOWN}" in cli("log", env, "--path", f"out-{NAME}").stdout


def test_a_repository_at_such_a_path(repo, cli, tmp_path):
    moved = repo.path.rename(tmp_path / NAME)

    env = cli("create", cwd=moved).stdout.strip()

    assert cli("exec", env, "--", "cat", "README.md", cwd=moved).stdout == "# Sample\n"


def test_a_replay_tells_a_byte_from_its_spelling(env, project):
    env.run(["touch", NAME, SHOWN])
    env.run(f"mkdir d{NAME}")
    env.run('echo "$VALUE" >file', env={"VALUE": NAME}, cwd=f"d{NAME}")

    env.replay(name=f"{env.id}-again")

    copy = project.get(f"{env.id}-again")
    assert copy.read_bytes(NAME) == copy.read_bytes(SHOWN) == b""
    assert copy.read_bytes(f"d{NAME}/file") == b"caf\xe9\n"


def test_a_replay_runs_only_what_the_record_shows(env):
    step = env.run(["echo", NAME]).step

    assert exact_command(step, env.attachment).argv == ["echo", NAME]
    assert exact_command(step, lambda *_: b"rm\0caf\xe9\0").argv == ["echo", SHOWN]


def test_a_secret_beside_such_bytes_is_masked(repo, project, monkeypatch):
    monkeypatch.setenv("TOKEN", "sécret\\value")
    repo.configure('secrets.TOKEN.from = "env://TOKEN"')
    env = project.create()

    step = env.run(["true", f"{NAME}sécret\\value{NAME}"]).step

    assert step.argv == ["true", f"{SHOWN}***{SHOWN}"]
    assert env.attachment(step.step, "command") == b"true\0caf\xe9***caf\xe9\0"


@pytest.mark.parametrize(
    ("args", "named"),
    [
        (["create", NAME], "`title` is not valid UTF-8"),
        (["create", "--name", NAME], "cannot name"),
        (["create", "--image", NAME], "image"),
        (["create", "--image", f"rootfs:/{NAME}"], "image"),
        (["create", "--from", NAME], "caf"),
        (["create", "--on", NAME], "not a runner"),
        (["exec", "ENV", "-m", NAME, "--", "true"], "`explanation` is not valid UTF-8"),
        (["exec", NAME, "--", "true"], "env"),
        (["say", "ENV", NAME], "`text` is not valid UTF-8"),
    ],
    ids=ascii,
)
def test_other_text_is_refused_by_name(env, cli, args, named):
    refused = cli(*(env.id if each == "ENV" else each for each in args), check=False)

    assert refused.returncode
    assert named in refused.stderr
    assert "surrogates" not in refused.stderr


def test_a_surrogate_that_stands_for_no_byte_is_refused(env):
    with pytest.raises(InvalidInput, match=r"`command\.script` is not valid UTF-8"):
        env.run("echo \ud800")
