"""Users, `su`, `sudo`, owners and capabilities, with Hutch run by root and by an ordinary user."""

import json
import re
import tarfile
import textwrap
from pathlib import Path

import pytest

from hutch.errors import InvalidInput
from tests.support import images
from tests.support.cache import cached, run
from tests.support.sites import Site


class Machine:
    """One person's repository, and the newest environment in it."""

    def __init__(self, repo, give):
        self.repo, self.give = repo, give

    def create(self, config=""):
        self.repo.configure(textwrap.dedent(config))
        self.id = self.repo.cli("create").stdout.strip()

    def run(self, script, **options):
        return self.repo.cli("exec", self.id, "-c", textwrap.dedent(script), **options)

    def lines(self, script):
        return self.run("set -e\n" + textwrap.dedent(script)).stdout.splitlines()


AS_ORDINARY_USER = [pytest.mark.slow, pytest.mark.xdist_group("with-ordinary_user")]


@pytest.fixture(params=["own", pytest.param("ordinary", marks=AS_ORDINARY_USER)])
def machine(request):
    if request.param == "own":
        return Machine(request.getfixturevalue("repo"), lambda path: path)
    user = request.getfixturevalue("ordinary_user")
    return Machine(user.repo(), user.give)


@pytest.fixture(scope="session")
def sudo_tar():
    """Busybox with Debian's sudo, which `dev` may use and `guest` may not."""

    def unpack(path):
        path.mkdir()
        run("apt-get", "download", "sudo", cwd=path)
        run("dpkg", "--extract", next(path.glob("*.deb")), path)

    def make(path):
        package = cached("sudo", unpack)
        programs = [package / "usr/bin/sudo", *package.glob("usr/libexec/sudo/*.so*")]
        permit = next(Path("/usr/lib").glob("*/security/pam_permit.so"))
        libraries = re.findall(r"(/\S+) \(0x", run("ldd", *programs, permit))
        accounts = "dev:x:1000:1000::/home/dev:/bin/sh\nguest:x:1001:1001::/:/bin/sh\n"
        rules = "".join(f"{kind} required {permit}\n" for kind in ("auth", "account", "session"))
        with tarfile.open(path, "w", dereference=True) as archive:
            images._add_busybox(archive, images.PASSWD + accounts, images.GROUP)
            for file in programs:
                images._add(archive, str(file.relative_to(package)), file.read_bytes(), 0o4755)
            for file in {*libraries, str(permit)}:
                archive.add(file)
            images._add(archive, "etc/pam.d/other", rules.encode())
            sudoers = b"dev ALL=(ALL:ALL) NOPASSWD: ALL\n@includedir /etc/sudoers.d\n"
            images._add(archive, "etc/sudoers", sudoers, 0o440)

    return cached("sudo.tar", make)


def test_a_numeric_user_has_a_name_and_a_home(machine):
    machine.create("""
        user = "1000:1000"
        setup = ['d=$(python3 -m site --user-site); mkdir -p $d; echo "print(1)" > $d/early.py']
        install = ["echo kept > ~/installed"]
    """)
    assert machine.lines("""
        id; echo $USER $HOME $NPM_CONFIG_PREFIX; getent passwd 1000 | cut -d: -f6; cat ~/installed
        mkdir -p ~/.local/bin; echo 'echo mine' > ~/.local/bin/tool; chmod +x ~/.local/bin/tool
        tool; python3 -m early; git status --short
    """) == [
        "uid=1000(user1000) gid=1000(user1000) groups=1000(user1000)",
        "user1000 /home/user1000 /home/user1000/.local",
        *("/home/user1000", "kept", "mine", "1"),
    ]
    refused = machine.run("sudo id", check=False)
    assert refused.stdout == "" and "--user root" in refused.stderr
    assert "not permitted" in machine.run("chown 0 README.md", check=False).stderr
    assert "chown" in machine.run("chown 339315 README.md", check=False).stderr


@pytest.mark.parametrize(
    ("user", "setup", "home"),
    [
        ("dev", "mkdir /home/dev; useradd dev", "/home/dev"),
        ("dev", "useradd -d /srv/dev dev", "/srv/dev"),
        ("dev", "useradd -d /etc dev", "/home/dev"),
        ("_apt", "true", "/home/_apt"),
        ("7000", "useradd user7000", "/home/user7000_"),
    ],
)
def test_a_user_from_setup_has_a_home_of_its_own(repo, project, user, setup, home):
    repo.configure(f'user = "{user}"\nsetup = ["{setup}"]', trust=False)
    script = "touch ~/x && echo $HOME && getent passwd $(id -u) | cut -d: -f6; stat -c %u /etc"
    assert project.create().run(script).stdout.split() == [home, home, "0"]


def test_a_mounted_home_keeps_its_owner(repo, project, tmp_path):
    (folder := tmp_path / "mounted").mkdir()
    owner = folder.stat().st_uid
    mount = f'[[mounts]]\nfrom = "{folder}"\nto = "/home/user1000"\nwritable = true'
    repo.configure(f'user = "1000"\n{mount}')
    assert project.create().run("id -un").stdout == "user1000\n"
    assert folder.stat().st_uid == owner


def test_root_on_the_host_image(machine):
    machine.create()
    assert machine.lines("""
        su nobody -c 'id -un'
        adduser --disabled-password --gecos '' alice >&2; adduser alice sudo >&2
        su - alice -c 'touch x; pwd; ls .bashrc; id -Gn | grep -o sudo'
        echo alice:word | chpasswd; runuser -u alice -- id -un
        sudo id -un; sudo -EH -ualice A='a b' sh -c 'echo $(id -un) $HOME $A'
        sudo --user=alice -i pwd; echo piped | sudo -n -- tee /etc/new; sudo -v
        sudo sh -c 'exit 3' || echo $?; sudo -u none id 2>&1 || sudo -Z 2>&1 | grep -o 'option -Z'
        cp /usr/bin/grep /tmp/grep; setcap cap_net_bind_service=ep /tmp/grep
    """) == [
        *("nobody", "/home/alice", ".bashrc", "sudo", "alice", "root", "alice /home/alice a b"),
        *("/home/alice", "piped", "3", "sudo: unknown user none", "option -Z"),
    ]
    assert machine.lines("""
        getcap /tmp/grep; su alice -c '/tmp/grep CapEff /proc/self/status'
        su alice -c 'sudo id -u' 2>/dev/null || echo refused
    """) == ["/tmp/grep cap_net_bind_service=ep", "CapEff:\t0000000000000400", "refused"]
    assert "nosuid" in machine.run("findmnt -no OPTIONS -T /usr/bin/su").stdout

    unpacked = machine.run("""
        set -e; cd /tmp; echo text > large; echo text > small
        tar cf a.tar --owner=:339315 --group=:4000000000 large; tar rf a.tar --owner=:12 small
        rm large small; tar xf a.tar; chgrp 34 small; chown 56 small; stat -c %u:%g large small
    """)
    assert unpacked.stdout.split() == ["0:0", "56:34"]
    assert "kept their owner" in unpacked.stderr and "--no-same-owner" in unpacked.stderr
    assert machine.run("chgrp 35 /tmp/small; chown 57 /tmp/small").stderr == ""


def test_localhost_has_both_addresses(machine):
    machine.create()
    program = """
        import socket
        for address in ("::1", "127.0.0.1"):
            family = socket.AF_INET6 if ":" in address else socket.AF_INET
            with socket.create_server((address, 0), family=family) as server:
                for name in ("localhost", "app.localhost", "a.b.localhost."):
                    socket.create_connection((name, server.getsockname()[1])).close()
        for name in ("localhost", "app.localhost"):
            for flags in (0, socket.AI_ADDRCONFIG):
                found = socket.getaddrinfo(name, 1, type=socket.SOCK_STREAM, flags=flags)
                print(*(each[4][0] for each in found))
    """
    ran = machine.repo.cli("exec", machine.id, "--", "python3", "-c", textwrap.dedent(program))
    assert (ran.stdout.splitlines(), ran.stderr) == (["127.0.0.1 ::1"] * 4, "")
    assert machine.lines("ip -6 route show default") == []


def test_sudo_for_root_in_an_image_without_it(repo, project, busybox_tar, tmp_path):
    repo.configure(f'image = "rootfs:{busybox_tar}"')
    env = project.create()
    assert env.run("sudo id -un; sudo -u nobody echo -n 'a  b'").stdout == "root\na  b"
    env.checkpoint(f"oci:{tmp_path}/saved")
    blobs = sorted((tmp_path / "saved/blobs/sha256").iterdir(), key=lambda p: p.stat().st_size)
    with tarfile.open(blobs[-1]) as layer:
        assert not {"usr/local/bin/sudo", "etc/sudoers.d/hutch"} & set(layer.getnames())
    env.run("printf '#!/bin/sh\\necho installed' > /usr/bin/sudo; chmod +x /usr/bin/sudo")
    assert env.run("sudo id").stdout == "installed\n"


@pytest.mark.slow
def test_sudo_makes_root_and_root_stays_in_bounds(machine, sudo_tar, tmp_path):
    (folder := tmp_path / "shared").mkdir()
    (folder / "file").write_text("shared\n")
    machine.repo.write("private/key", "hidden\n")
    machine.create(f"""
        image = "rootfs:{machine.give(sudo_tar)}"
        user = "dev"
        files = {{ read_only = ["README.md"], hidden = ["private/**"] }}
        network = {{ mode = "allow", hosts = {{ "api.test" = "127.0.0.1" }} }}
        limits = {{ disk = "64M", processes = 100 }}
        mounts = [{{ from = {json.dumps(str(machine.give(folder)))}, to = "/shared" }}]
    """)
    kept = machine.run("APT_CONFIG=kept A=lost sudo sh -c 'id -un; echo $APT_CONFIG$A'")
    assert (kept.stdout, kept.stderr) == ("root\nkept\n", "")
    assert machine.lines("sudo -u guest sudo -n id 2>/dev/null || echo refused") == ["refused"]
    status = "sh -c 'grep -E \"^(CapBnd|Seccomp):\" /proc/self/status; ulimit -Hf; ulimit -Hu'"
    assert machine.lines(f"sudo {status}") == machine.lines(status)

    with Site() as site:
        attempts = [
            *("echo x > README.md", "umount README.md", "mount -o remount,rw README.md"),
            *("cat private/key", "echo x > /shared/file", "mount -o remount,rw /shared"),
            *("unshare -Urm true", "mknod /tmp/disk b 8 0", "ip route del default"),
            *("ping -c1 >&2 127.0.0.1", "ulimit -Hf unlimited", "ulimit -Hu 1000"),
            f"wget -qO- {site.url('api.test')}",
        ]
        script = "".join(f"sudo sh -c '{each}' && echo 'allowed: {each}'\n" for each in attempts)
        ran = machine.run(script + "cat README.md /shared/file")
        assert (ran.stdout, site.connections) == ("# Sample\nshared\n", 0)
    assert "api.test" in ran.stderr and "sudo:" not in ran.stderr


def test_a_home_that_holds_the_workspace_is_the_users(repo, project):
    repo.configure('user = "1000"\nworkdir = "/home/user1000/code/app"')
    assert project.create().run("touch ../../x && stat -c %u /home").stdout == "0\n"


def test_a_user_for_one_command(env):
    who = "echo $(id -un) $USER $HOME $(id -Gn); touch ~/x"
    assert env.run(who, user="4321:4321").stdout == "user4321 user4321 /home/user4321 user4321\n"
    assert env.run(who).stdout == "root root /root root\n"
    made = env.run("useradd -G users dev").step
    assert env.run(who, user="dev").stdout == "dev dev /home/dev dev users\n"
    assert env.run("id -un", user="dev").step.files == []
    env.rewind(made.step - 1)
    for unknown in ("dev", "0:none", "70000", "a\nb"):
        with pytest.raises(InvalidInput):
            env.run("true", user=unknown)
    assert env.fork().run("ls ~", user="user4321").stdout == "x\n"


@pytest.mark.slow
def test_daemons_of_several_users_outlive_their_commands(machine):
    machine.create()
    postgres = f"PATH={images.postgres_programs()}:$PATH PGDATA=/var/lib/postgresql/data"
    machine.lines(f"""
        cd /tmp; export {postgres}
        sudo -u postgres initdb --no-sync; su postgres -c 'pg_ctl -l ~/log start'
        tmux new -d 'read word; tty > /tmp/$word; sleep 600'; ssh-agent -a /tmp/agent
    """)
    assert machine.lines("""
        cd /tmp; sudo -u postgres psql -Atc 'select user'
        psql -h localhost -U postgres -Atc 'select 1'
        tmux send-keys typed Enter; until [ -s typed ]; do sleep 0.05; done; cut -c-8 typed
        ssh-keygen -qt ed25519 -N '' -f key; SSH_AUTH_SOCK=agent ssh-add -q key && echo added
    """) == ["postgres", "1", "/dev/pts", "added"]
    listed = machine.repo.cli("ps", machine.id).stdout
    assert all(name in listed for name in ("postgres", "tmux", "ssh-agent"))
    machine.repo.cli("stop", machine.id)
    assert machine.lines("pgrep 'postgres|tmux|ssh-agent' || echo none") == ["none"]


def test_users_and_owners_on_runc(own_home, monkeypatch, project):
    monkeypatch.setenv("HUTCH_RUNTIME", "runc")
    env = project.create()
    made = env.run("""
        set -e; cd /tmp; cp /usr/bin/id .; chown 339315 id; chown 0:0 id; chmod u+s id
        cp /usr/bin/true .; setcap cap_net_raw=ep true; setsid sleep 600 &
    """)
    assert made.exit_code == 0 and any("kept their owner" in note for note in made.step.notes)
    ran = env.run("/tmp/true && /tmp/id -u; id -un; pgrep -cf '^sleep 600'", user="1000")
    assert ran.stdout.split() == ["0", "user1000", "1"]
