import os
import shutil
import textwrap
from contextlib import suppress
from pathlib import Path

import pytest

from hutch.errors import NotFound, Refused
from hutch.sdk.project import context_of
from tests.support import eventually
from tests.support.processes import descendants

DOCKERS_CAPABILITIES = 0xA80425FB
NAMESPACES = ("user", "pid", "mnt", "ipc", "uts", "net")

TOUR = textwrap.dedent("""
    set -e
    git mv src lib && git status --short
    python3 -c 'import os; os.rename("lib", "moved")'
    touch owned && chown 12:34 owned && stat -c %u:%g owned
    grep -E '^Seccomp:' /proc/self/status | tr -d '\\t'
""")
TOUR_PRINTS = "R  src/app.py -> lib/app.py\n12:34\nSeccomp:2\n"


def test_a_container_shares_no_namespace_and_has_little_power(env):
    inside = env.run(["readlink", *(f"/proc/self/ns/{name}" for name in NAMESPACES)]).stdout.split()
    assert len(inside) == len(NAMESPACES)
    assert not {os.readlink(f"/proc/self/ns/{name}") for name in NAMESPACES} & set(inside)
    held = int(env.run("grep CapBnd /proc/self/status").stdout.split()[1], 16)
    assert held & ~DOCKERS_CAPABILITIES == 0 and held != DOCKERS_CAPABILITIES


def test_root_inside_is_not_the_machines(project, env):
    env.start("sleep 600")
    owners = set()
    for pid in descendants(context_of(project).workers.status().pid):
        with suppress(OSError):
            owners.add(int(Path(f"/proc/{pid}/status").read_text().partition("Uid:")[2].split()[0]))
    env.stop()
    assert owners and 0 not in owners


@pytest.mark.parametrize(
    "attempt",
    [
        "unshare --user true",
        "mount -t tmpfs none /tmp",
        "mknod /tmp/disk b 8 0",
        "touch /usr/planted",
        "echo x > /proc/sys/kernel/hostname",
        "python3 -c 'import socket; socket.socket(socket.AF_INET, socket.SOCK_RAW, 1)'",
        "python3 -c 'import socket; socket.socket(socket.AF_VSOCK)'",
    ],
)
def test_root_inside_cannot(env, attempt):
    assert env.run(attempt).exit_code not in (0, 127)


def test_environments_touch_neither_each_other_nor_the_checkout(repo, project, env):
    other = project.create()
    env.run("echo mine > README.md; echo mine > /tmp/note")
    assert other.run("cat README.md; test ! -e /tmp/note").stdout == repo.read("README.md")
    assert repo.git("status", "--porcelain") == ""


def test_file_tools_cannot_leave_the_environment(env, tmp_path):
    (outside := tmp_path / "outside").write_text("the user's")
    env.run(f"mkdir -p {tmp_path}; ln -s {outside} link; ln -s ../../../../../../.. up")
    with pytest.raises(NotFound):
        env.read("link")
    for path in ("link", f"up{outside}", f"../../../..{outside}"):
        env.write(path, path)
        assert env.run(["cat", str(outside)]).stdout == path
    env.delete_file(f"up{outside}")
    assert outside.read_text() == "the user's"


@pytest.mark.parametrize("path", ["/proc", "/dev", "/usr", "/.hutch/objects"])
def test_file_tools_cannot_take_away_a_mount_point(env, path):
    with pytest.raises(Refused):
        env.delete_file(path)


def test_the_tour(env):
    assert env.run(TOUR).stdout == TOUR_PRINTS


def test_the_tour_on_runc(own_home, monkeypatch, project):
    monkeypatch.setenv("HUTCH_RUNTIME", "runc")
    env = project.create()
    assert env.run(TOUR).stdout == TOUR_PRINTS
    env.start("sleep 600")
    assert "sleep 600" in env.run("ps ax").stdout


def test_the_tour_as_an_ordinary_user(ordinary_user):
    repo = ordinary_user.repo()
    env = repo.cli("create").stdout.strip()
    assert repo.cli("exec", env, "-c", TOUR).stdout == TOUR_PRINTS
    repo.cli("exec", env, "--background", "--", "sleep", "600")
    assert "sleep 600" in repo.cli("exec", env, "--", "ps", "ax").stdout
    repo.cli("exec", env, "-c", "mkdir shut; touch shut/x; chown -R 7 shut; chmod 0 shut")
    repo.cli("delete", env, "--force")
    find = ["find", ordinary_user.home, "-name", "shut", "-o", "-name", "owned"]
    eventually(lambda: ordinary_user.run(find, check=False).stdout == "")


def test_with_one_id_commands_run_and_doctor_says_what_is_lost(ordinary_user):
    repo = ordinary_user.repo()
    repo.configure("limits.processes = 50", trust=False)
    programs = repo.path.parent / "bin"
    links = [shutil.which("git", path="/usr/bin")]
    ordinary_user.run(["sh", "-c", f"mkdir {programs}; ln -s {' '.join(links)} {programs}"])
    variables = {"HUTCH_HOME": str(repo.path.parent / "state"), "PATH": str(programs)}
    try:
        env = repo.cli("create", env=variables).stdout.strip()
        assert repo.cli("exec", env, "-c", "git mv src lib; id -u", env=variables).stdout == "0\n"
        assert "`chown`, `apt-get`" in repo.cli("doctor", env=variables).stdout
    finally:
        repo.cli("worker", "stop", env=variables)
