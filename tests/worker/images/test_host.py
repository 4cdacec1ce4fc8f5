import hashlib
import os
import shutil

import pytest

import hutch
from hutch.client.images.resolve import provide_image
from hutch.errors import Refused
from hutch.sdk.project import context_of
from hutch.wire.messages.images import ProvideHostImage
from hutch.worker.images.packaged_defaults import packaged_defaults
from hutch.worker.images.toolchains import Toolchains


def program(path, says="ran"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\necho {says}\n")
    path.chmod(0o755)
    return path


def note(path, text="private"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.fixture
def user(tmp_path, monkeypatch):
    """A home with each kind of toolchain, and something private beside each."""
    home = tmp_path / "user"
    for version in ("3.9.1", "3.12.2", "3.12.10"):
        program(home / f".pyenv/versions/{version}/bin/snake", version)
        (home / f".pyenv/versions/{version}/lib").mkdir()
    program(home / ".pyenv/shims/snake", "shim")
    note(home / ".pyenv/version", "3.9.1\n")
    node = home / ".nvm/versions/node/v22.1.0"
    program(node / "lib/node_modules/knot.js", "nvm")
    (node / "bin").mkdir()
    (node / "bin/knot").symlink_to("../lib/node_modules/knot.js")
    note(node / "etc/npmrc")
    program(home / ".cargo/bin/rustup", '"$(cat $RUSTUP_HOME/toolchains/stable/name)"')
    note(home / ".cargo/credentials.toml")
    note(home / ".rustup/toolchains/stable/name", "rustup")
    program(home / ".local/bin/uv", '"$(ls $UV_PYTHON_INSTALL_DIR)"')
    program(home / ".local/share/uv/python/cpython-3.13/bin/python")
    tool = home / ".local/share/uv/tools/lint"
    (tool / "lib").mkdir(parents=True)
    (home / ".local/bin/lint").symlink_to(program(tool / "bin/lint", "tool"))
    for path in (".local/bin/.env", ".local/share/keyring", ".ssh/key", "app/lib/db", "app/.git/x"):
        note(home / path)
    program(home / "app/bin/serve", "app")
    folders = [".pyenv/shims", node / "bin", ".cargo/bin", ".local/bin", "app/bin", "."]
    monkeypatch.setenv("PATH", ":".join([*(str(home / each) for each in folders), os.defpath]))
    monkeypatch.setenv("HOME", str(home))
    for name in ("PYENV_VERSION", "RUSTUP_HOME", "UV_PYTHON_INSTALL_DIR"):
        monkeypatch.delenv(name, raising=False)
    return home


def test_the_users_tools_run_and_their_data_is_absent(env, user, project):
    env = project.create()

    ran = env.run("snake; knot; rustup; uv; lint; serve; echo $HOME").stdout.split()

    assert ran == ["3.9.1", "nvm", "rustup", "cpython-3.13", "tool", "app", "/root"]
    assert env.run(f"grep -rl private {user}").stdout == ""
    assert env.run(f"touch {user}/.rustup/toolchains/new").exit_code == 1


def test_the_projects_version_file_picks_the_interpreter(env, user, repo, project):
    repo.write(".python-version", "3.12\n")

    assert project.create().run("snake").stdout == "3.12.10\n"


def test_the_id_changes_with_the_tools_and_only_then(env, user, project):
    first = provide_image(context_of(project), "local", None)
    assert provide_image(context_of(project), "local", "host") == first

    program(user / ".local/bin/new")

    assert provide_image(context_of(project), "local", None) != first


def test_a_repository_among_the_tools_stays_out():
    request = ProvideHostImage(search_path=(), home="/none", repository="/usr/share/misc")

    binds = Toolchains(request).binds

    assert "/usr/bin" in binds
    assert not {"/usr", "/usr/share", "/usr/share/misc"} & set(binds)


def test_this_machines_compilers_and_interpreters_work(env):
    scripts = {
        "gcc": "echo 'int main(){}' >a.c && cc a.c && ./a.out",
        "python3": "python3 -m venv --without-pip v && v/bin/python -c 'import ssl, sqlite3'",
        "git": "git status",
        "npm": "npm --version && node -e 'os.userInfo()'",
        "cargo": "cargo new -q /tmp/app && cd /tmp/app && cargo run -q --offline",
    }
    for tool, script in scripts.items():
        if tool in ("python3", "git") or shutil.which(tool):
            result = env.run(script)
            assert result.exit_code == 0, result.stderr


def test_installing_a_system_package_says_what_is_needed(env):
    result = env.run("apt-get install -y vim")

    assert result.exit_code == 1
    assert "need an OCI image" in result.stderr


def test_other_runners_refuse_the_host_image_and_mounts_by_name(repo):
    from hutch.client.config import check_mounts
    from hutch.core.config import Config, Mount

    with hutch.open(repo.path) as project, pytest.raises(Refused, match=r"host image.*docker"):
        provide_image(context_of(project), "docker", "host")
    with pytest.raises(Refused, match=r"mount of /data.*docker"):
        check_mounts(Config(mounts=(Mount(source="/data", to="/data"),)), "docker")


def test_only_public_files_that_a_package_shipped_count_as_defaults(tmp_path):
    names = ("same", "edited", "shut", "closed/same", "link", "gone", "dropped")
    for name in (*names[:4], "dropped", "unlisted"):
        note(tmp_path / "etc" / name, "edited" if name == "edited" else "shipped")
    (tmp_path / "etc/shut").chmod(0o640)
    (tmp_path / "etc/closed").chmod(0o750)
    (tmp_path / "etc/link").symlink_to("same")
    digest = hashlib.md5((tmp_path / "etc/same").read_bytes()).hexdigest()
    lines = "".join(f" /etc/{name} {digest}\n" for name in names).removesuffix("\n")
    assert list(packaged_defaults(tmp_path)) == []
    note(tmp_path / "var/lib/dpkg/status", f"Package: a\nConffiles:\n{lines} obsolete\n")

    assert [path for path, *_ in packaged_defaults(tmp_path)] == ["/etc/same"]


def test_etc_has_no_account_key_or_login_of_this_machine(env):
    private = "/etc/ssh/*key* /etc/ssl/private /etc/machine-id /etc/pip.conf /etc/npmrc /etc/apt"
    assert env.run(f"ls -d {private} /etc/subuid /etc/gitconfig").stdout == ""
    assert env.run("cut -d: -f2 /etc/shadow /etc/gshadow | sort -u").stdout == "*\n"
    assert env.run("awk -F: '$3 > 99 && $3 < 65534' /etc/passwd").stdout == ""
    assert env.run("test -s /etc/adduser.conf -a -s /etc/skel/.bashrc").exit_code == 0
