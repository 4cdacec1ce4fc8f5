"""`nested = true`: sandboxes inside an environment, and what they still cannot do."""

import pytest

pytestmark = pytest.mark.slow

BWRAP = "bwrap --unshare-user --unshare-pid --unshare-net --bind / / --proc /proc --dev /dev"
CHROMIUM = "chromium --headless --disable-gpu --dump-dom 'data:text/html,<p>shown'"


def notes(env, command):
    return " ".join(env.run(command).step.notes)


def test_sandboxes_work_with_the_key_and_name_it_otherwise(repo, project):
    repo.write("app.lock", "locked")
    repo.configure('user = "1000"\nfiles.read_only = ["app.lock"]')
    env = project.create()
    for command in (f"{BWRAP} true", CHROMIUM, "unshare --user true"):
        assert "`nested = true`" in notes(env, command)
    assert "`docker = true`" in notes(env, "docker ps | cat")
    env.write("/tmp/log", "Cannot connect to the Docker daemon")
    assert "`docker = true`" not in notes(env, "cat /tmp/log")

    repo.configure('user = "1000"\nfiles.read_only = ["app.lock"]\nnested = true')
    env.apply_config()

    assert "<p>shown</p>" in env.run(CHROMIUM).stdout
    for user in ("1000", "root"):
        assert env.run(f"{BWRAP} sh -c 'echo $$'", user=user).stdout == "2\n"
    rename = "import os; os.rename('/tmp/src', '/tmp/lib')"
    moved = env.run(f'{BWRAP} --bind /workdir /tmp python3 -c "{rename}"')
    assert [change.path for change in moved.step.files] == ["lib/app.py", "src/app.py"]
    assert moved.step.processes[-1].argv[0] == "python3"
    assert "--unshare-all" in notes(env, "bwrap --unshare-all --bind / / true")
    refused = [
        "mount -t tmpfs none /tmp",
        "ip link add name extra type bridge",
        "unshare -Urm umount app.lock",
        "unshare -Urm mount -o remount,bind,rw app.lock",
        "unshare -Urm mount --bind . /tmp",
        "unshare -Ur --cgroup true",
        "unshare -Ur nsenter --user=/proc/1/ns/user true",
        "docker ps",
    ]
    assert [each for each in refused if env.run(each, user="root").exit_code == 0] == []


def test_a_writable_mount_leaves_namespaces_but_no_mounts(repo, project, tmp_path):
    (tmp_path / "out").mkdir()
    mount = f'{{ from = "{tmp_path}/out", to = "/out", writable = true }}'
    repo.configure(f'nested = true\nuser = "1000"\nmounts = [{mount}]')
    env = project.create()

    assert env.run("unshare -Ur id -u").stdout == "0\n"
    assert "writable mount" in notes(env, f"{BWRAP} true")
