"""Secrets: fetched on the user's side, and kept out of all that is stored."""

import base64
import os
import select
import shutil
import subprocess
import sys
import termios

import keyring
import pytest
from keyring.backend import KeyringBackend

from hutch.client.host.secrets import resolve
from hutch.core.config import Secret
from hutch.errors import InvalidInput, Refused, Unavailable
from hutch.worker.gateway.certificate_authority import Authority
from tests.support import eventually
from tests.support.homes import open_folder
from tests.support.mcp_client import connect
from tests.support.repos import small_repo
from tests.support.sites import Site, authority

VALUE = "s3cr3t-" + "value-91f4c2d7"
BOUND = {"TOKEN": Secret(source="env://TEST_TOKEN", hosts=("api.test",))}
PLAIN = {"TOKEN": Secret(source="env://TEST_TOKEN")}


@pytest.fixture(autouse=True)
def token(monkeypatch):
    monkeypatch.setenv("TEST_TOKEN", VALUE)


def stored_anywhere(home, repo):
    """In a file of the state folder, or in a git object there or in the user's repository."""
    places = subprocess.run(
        ["grep", "-rlsF", "-D", "skip", VALUE, home], capture_output=True
    ).stdout
    for objects in (repo.path / ".git/objects", *home.glob("worker/hist*/**/objects")):
        dump = ["git", "-c", "safe.directory=*", "cat-file", "--batch-all-objects", "--batch"]
        variables = os.environ | {"GIT_OBJECT_DIRECTORY": str(objects)}
        listed = subprocess.run(dump, cwd=repo.path, env=variables, capture_output=True, check=True)
        places += bytes(objects) * (VALUE.encode() in listed.stdout)
    return places


def test_a_bound_secret_reaches_its_host_and_never_the_environment(
    own_home, repo, bounded, secure_web
):
    env = bounded("api.test", "other.test", secrets=BOUND)
    url = secure_web.url("api.test", "/echo")
    result = env.run(
        f"""set -e
        curl -fsSi -H "Authorization: Bearer $TOKEN" -d "body $TOKEN" {url}?query=$TOKEN | base64
        curl -fsS -u "me:$TOKEN" -d a {url} > /dev/null
        python3 -c 'import os, urllib.request as r
r.urlopen(r.Request("{url}", b"a", {{"X-Key": os.environ["TOKEN"]}}))'
        node -e 'fetch("{url}", {{headers: {{Cookie: "k=" + process.env.TOKEN}}}})'
        curl -fsS -H "Authorization: $TOKEN" {secure_web.url("other.test")} > /dev/null"""
    )
    assert result.stderr == ""
    placeholder = env.run("printf %s $TOKEN").stdout
    bearer, basic, python, node, other = secure_web.seen
    assert bearer.headers["authorization"] == f"Bearer {VALUE}"
    assert base64.b64decode(basic.headers["authorization"][6:]) == f"me:{VALUE}".encode()
    assert (python.headers["x-key"], node.headers["cookie"]) == (VALUE, f"k={VALUE}")
    assert other.headers["authorization"] == placeholder != VALUE
    assert (bearer.target, bearer.body) == (
        f"/echo?query={placeholder}",
        f"body {placeholder}".encode(),
    )
    assert f"X-Echo: Bearer {placeholder}" in base64.b64decode(result.stdout).decode()

    everything = env.run("(env; cat /proc/*/environ /.hutch/gateway/*) | base64").stdout
    assert VALUE.encode() not in base64.b64decode(everything)
    assert not stored_anywhere(own_home, repo)


def test_a_bound_secret_that_a_response_echoes_stays_outside(bounded, secure_web):
    def in_chunks(handler, seen):
        handler.reply(b"", headers={"Content-Length": None, "Transfer-Encoding": "chunked"})
        for each in (*f"<{seen.headers['k']}>", ""):
            handler.wfile.write(b"%x\r\n%b\r\n" % (len(each), each.encode()))

    secure_web.routes["chunks"] = in_chunks
    secure_web.routes["binary"] = lambda handler, seen: handler.reply(
        f"[{seen.headers['k']}]".encode(), headers={"Content-Type": "application/octet-stream"}
    )
    paths = ("/echo", "/chunks", "/binary", "/echo")
    urls = " ".join(secure_web.url("api.test", path) for path in paths)
    script = f'curl -fsS --compressed -H "K: $TOKEN" -u "me:$TOKEN" {urls} | rev'
    result = bounded("api.test", secrets=BOUND).run(script)

    shown, mask = result.stdout.strip()[::-1], "*" * len(VALUE)
    assert (shown.count(f'"{mask}"'), shown.count(f"<{mask}>"), result.stderr) == (2, 1, "")
    assert f"[{mask}]" in shown and "held a bound secret" in result.step.notes[0]
    assert secure_web.seen[0].headers["authorization"][6:] not in shown
    assert secure_web.seen[0].headers["accept-encoding"] == "identity"


def test_a_bound_secret_goes_only_to_a_verified_server(bounded, web, secure_web):
    env = bounded("api.test", secrets=BOUND)
    curl = 'curl -sk -H "Authorization: $TOKEN"'
    with Site(tls=Authority()) as impostor:
        result = env.run(f"{curl} {impostor.url('api.test')}")
        assert "Hutch could not reach" in result.stdout and impostor.seen == []
    assert "without TLS" in env.run(f"{curl} {web.url('api.test')}").step.notes[0]
    assert web.seen[0].headers["authorization"].startswith("hutch_placeholder_")
    env.run(f"{curl} -H 'Host: ads.test' {secure_web.url('api.test')}")
    env.run(f"{curl} -X TRACE {secure_web.url('api.test')}")
    assert secure_web.seen == []


def test_it_all_works_without_root(ordinary_user, secure_web):
    repo = ordinary_user.repo("bounded")
    repo.write("company.pem", authority().certificate.decode())
    repo.write(
        ".hutch/config.toml",
        """network = { allow = ["api.test"], hosts = { "api.test" = "127.0.0.1" } }
        secrets.TOKEN = { from = "env://TEST_TOKEN", hosts = ["api.test"] }""",
    )
    urls = " ".join(secure_web.url(host) for host in ("api.test", "other.test"))
    script = f"""export TEST_TOKEN={VALUE} SSL_CERT_FILE=$PWD/company.pem; hutch=$0
        $hutch trust --yes >&2; $hutch exec $($hutch create) -c 'curl -sH "K: $TOKEN" {urls}; :'"""
    ordinary_user.run(["sh", "-ec", script, ordinary_user.hutch], cwd=repo.path)
    assert [each.headers["k"] for each in secure_web.seen] == [VALUE]


def test_a_value_of_several_lines_is_caught_when_echoed_without_quotes(bounded, monkeypatch):
    monkeypatch.setenv("TEST_TOKEN", f"id\t{VALUE}\nsecond  line")
    result = bounded(secrets=PLAIN).run("echo $TOKEN | tee copy.txt")
    assert result.stdout == "***\n"
    assert "copy.txt (contains a secret)" in " ".join(result.step.notes)


def test_plain_http_is_an_explicit_choice(bounded, web):
    secret = Secret(source="env://TEST_TOKEN", hosts=("http://api.test",))
    bounded("api.test", secrets={"TOKEN": secret}).run(f'curl -H "K: $TOKEN" {web.url("api.test")}')
    assert web.seen[0].headers["k"] == VALUE


def test_git_clones_and_pushes_with_a_bound_secret(bounded, secure_web, tmp_path):
    served = small_repo(tmp_path / "served" / "app")
    secure_web.serve_git(tmp_path / "served")
    backend, login = secure_web.routes["git"], base64.b64encode(f"x:{VALUE}".encode()).decode()
    secure_web.routes["git"] = lambda handler, seen: (
        backend(handler, seen)
        if seen.headers.get("authorization") == f"Basic {login}"
        else handler.reply(b"", 401, {"WWW-Authenticate": "Basic"})
    )
    result = bounded("api.test", secrets=BOUND).run(
        f"""set -e; git clone -q {secure_web.url("x:$TOKEN@api.test", "/git/app")} /tmp/app
        cd /tmp/app; head -c 3000000 /dev/urandom > large; git add large
        git -c user.name=Test -c user.email=test@example.com commit -qm Large
        git push -q origin HEAD:pushed; git rev-parse HEAD"""
    )
    assert result.stdout.strip() == served.git("rev-parse", "pushed").strip(), result.stderr


def test_a_plain_secret_is_usable_and_scrubbed(own_home, repo, bounded):
    env = bounded(secrets=PLAIN)
    result = env.run(
        """printf %s "$TOKEN" | wc -c; /bin/echo "$TOKEN" >&2
        printf %s "$TOKEN" | head -c 5; sleep 0.2; printf %s "$TOKEN" | tail -c +6"""
    )
    assert (result.stdout, result.stderr) == (f"{len(VALUE)}\n***", "***\n")
    assert not stored_anywhere(own_home, repo)

    step = env.run('echo "key=$TOKEN" > leak.txt; echo fine > kept.txt').step
    assert [each.path for each in step.files] == ["kept.txt"]
    assert "leak.txt" in step.notes[0]
    assert all(b"leak.txt" in line for line in stored_anywhere(own_home, repo).splitlines())


def test_secrets_are_fetched_again_after_a_restart(own_home, bounded, cli, monkeypatch):
    env = bounded(secrets=PLAIN)
    fork = env.fork()
    cli("worker", "stop")
    monkeypatch.delenv("TEST_TOKEN")
    with pytest.raises(Unavailable, match="secret TOKEN from env://TEST_TOKEN"):
        fork.run("true")
    monkeypatch.setenv("TEST_TOKEN", "rotated-token")
    assert fork.run('printf %s "$TOKEN" | rev').stdout == "rotated-token"[::-1]


def test_a_missing_secret_is_named_and_leaves_nothing(project, bounded, monkeypatch):
    monkeypatch.delenv("TEST_TOKEN")
    with pytest.raises(
        Unavailable, match="TOKEN from env://TEST_TOKEN: TEST_TOKEN is not"
    ) as error:
        bounded(secrets=PLAIN)
    assert "MCP client" in error.value.hint
    assert project.list() == []


def test_an_mcp_client_that_does_not_pass_a_secret_on_is_told(project, repo, monkeypatch):
    repo.configure('[secrets.TOKEN]\nfrom = "env://TEST_TOKEN"')
    monkeypatch.delenv("TEST_TOKEN")
    with connect(repo.path) as agent:
        said = agent.error("create", title="A test")
    assert "TOKEN from env://TEST_TOKEN" in said and "MCP client" in said
    assert project.list() == []


def test_files_and_commands_start_at_the_repository(tmp_path):
    (tmp_path / "key").write_text("two\nlines\n")
    assert resolve("KEY", "file://key", tmp_path) == "two\nlines"
    assert resolve("KEY", "cmd://head -1 key | tr a-z A-Z", tmp_path) == "TWO"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("file://missing", "No such file"),
        ("cmd://echo locked >&2; exit 3", "status 3: locked"),
        ("cmd://true", "it is empty"),
        ("cmd://printf '\\377'", "not text"),
    ],
)
def test_a_source_that_fails_says_why(source, message, tmp_path):
    with pytest.raises(Unavailable, match=message):
        resolve("KEY", source, tmp_path)


def test_a_value_in_place_of_a_reference_is_not_repeated():
    with pytest.raises(InvalidInput) as raised:
        resolve("KEY", VALUE)
    assert VALUE not in str(raised.value)


@pytest.mark.parametrize(
    ("source", "call"),
    [
        ("op://dev/api key/token", "op|read|--no-newline|op://dev/api key/token"),
        ("vault://kv/apps/a.b#token", "vault|kv|get|-format=table|-field=token|--|kv/apps/a.b"),
        (
            "vault://credentials.github",
            "vault|kv|get|-format=table|-field=github|--|secret/credentials",
        ),
    ],
)
def test_managers_are_called_as_their_manuals_say(source, call, tmp_path, monkeypatch):
    program = tmp_path / call.partition("|")[0]
    program.write_text('#!/bin/sh\nIFS="|"; printf %s "${0##*/}|$*"\n')
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("VAULT_PATH_PREFIX", raising=False)
    assert resolve("KEY", source) == call
    program.unlink()
    with pytest.raises(Unavailable, match="is not on PATH"):
        resolve("KEY", source)


def test_the_keyring_is_asked_by_service_and_user(monkeypatch):
    class InMemory(KeyringBackend):
        priority = 1
        set_password = None

        def get_password(self, service, user):
            return {("api/v1", "me"): VALUE}.get((service, user))

    monkeypatch.setattr(keyring.core, "_keyring_backend", InMemory())
    assert resolve("KEY", "keyring://api/v1/me") == VALUE
    with pytest.raises(Unavailable, match="no such entry"):
        resolve("KEY", "keyring://api/you")


@pytest.mark.slow
def test_the_real_pass(repo, cli, monkeypatch):
    with open_folder("pass") as folder:
        (folder / "gpg").mkdir(0o700)
        monkeypatch.setenv("GNUPGHOME", str(folder / "gpg"))
        monkeypatch.setenv("PASSWORD_STORE_DIR", str(folder / "store"))
        try:
            subprocess.run(
                "gpg --batch --passphrase '' --quick-generate-key test@example.com future-default"
                " && pass init test@example.com && pass insert -m dev/api",
                shell=True,
                input=f"{VALUE}\nuser: me\n".encode(),
                check=True,
            )
            repo.configure('[secrets.TOKEN]\nfrom = "pass://dev/api"\n')
            name = cli("create").stdout.strip()
            shown = cli("exec", name, "-c", 'echo "$TOKEN"; printf %s "$TOKEN" | rev').stdout
            assert shown == f"***\n{VALUE[::-1]}"
            for source, message in (("dev/none", "not in the password store"), ("dev", "a folder")):
                with pytest.raises(Unavailable, match=message):
                    resolve("KEY", f"pass://{source}")
        finally:
            subprocess.run(["gpgconf", "--kill", "gpg-agent"], check=False)


@pytest.mark.slow
def test_pass_asks_for_its_passphrase_on_the_terminal(monkeypatch):
    with open_folder("pinentry") as folder:
        (folder / "gpg").mkdir(0o700)
        (folder / "gpg/gpg-agent.conf").write_text(
            f"pinentry-program {shutil.which('pinentry-curses')}\ns2k-count 65536\n"
        )
        monkeypatch.setenv("GNUPGHOME", str(folder / "gpg"))
        monkeypatch.setenv("PASSWORD_STORE_DIR", str(folder / "store"))
        monkeypatch.setenv("TERM", "xterm")
        monkeypatch.delenv("GPG_TTY", raising=False)
        ours, theirs = os.openpty()
        termios.tcsetwinsize(ours, (24, 80))
        try:
            subprocess.run(
                "gpg --batch --passphrase open --quick-generate-key test@example.com future-default"
                " && pass init test@example.com && pass insert -m api && gpgconf --kill gpg-agent",
                shell=True,
                input=VALUE.encode(),
                check=True,
            )
            code = "from hutch.client.host.secrets import *; print(resolve('K', 'pass://api'))"
            argv, screen = [sys.executable, "-c", code], b""
            with subprocess.Popen(argv, stdin=theirs, stdout=subprocess.PIPE) as asking:
                while b"Passphrase:" not in screen and asking.poll() is None:
                    screen += os.read(ours, 4096) if select.select([ours], [], [], 0.1)[0] else b""
                os.write(ours, b"open\r")
                assert asking.stdout.read() == f"{VALUE}\n".encode()
        finally:
            subprocess.run(["gpgconf", "--kill", "gpg-agent"], check=False)
            os.close(ours)
            os.close(theirs)


@pytest.mark.slow
def test_the_ssh_agent_signs_only_where_it_was_granted(bounded, monkeypatch):
    with open_folder("agent") as folder:
        monkeypatch.setenv("SSH_AUTH_SOCK", str(folder / "socket"))
        agent = subprocess.Popen(["ssh-agent", "-D", "-a", folder / "socket"])
        try:
            eventually((folder / "socket").exists)
            add = "ssh-keygen -qt ed25519 -N '' -C test-key -f key && ssh-add -q key"
            subprocess.run(add, shell=True, cwd=folder, check=True)
            env = bounded(ssh_agent=True)
            signed = env.run("ssh-add -L > /tmp/key.pub && ssh-add -T /tmp/key.pub", timeout=60)
            assert signed.exit_code == 0, signed.stderr
            assert env.run("ssh-add -D").exit_code
            assert "test-key" in env.fork().run("ssh-add -l").stdout
            assert (
                bounded().run("SSH_AUTH_SOCK=/.hutch/gateway/ssh-agent.sock ssh-add -l").exit_code
            )
        finally:
            agent.terminate()
            agent.wait()


@pytest.mark.parametrize("user", [None, ""])
def test_writing_back_what_was_read_loses_no_secret(own_home, bounded, cli, user):
    env = bounded(secrets=PLAIN)
    env.run(r'printf "a=$TOKEN\nb=$TOKEN\ndebug=0\n" | tee app.cfg other.cfg >/tmp/app.cfg')
    read = env.read("app.cfg")
    cli("worker", "stop")

    for path in ("app.cfg", "/tmp/app.cfg"):
        for lossy in (read, read.replace("a=", "renamed="), read.replace("***", VALUE, 1)):
            with pytest.raises(Refused, match="holds a secret"):
                env.write(path, lossy, user=user)
    env.edit("app.cfg", "debug=0", "debug=1")
    assert env.run('grep -c "$TOKEN" app.cfg').stdout == "2\n"

    allowed = {
        "app.cfg": f"{VALUE}\n***\n{VALUE}\n",
        "other.cfg": "no secret\n",
        "new.md": "***\n",
        "README.md": "***\n",
    }
    for path, contents in allowed.items():
        env.write(path, contents, user=user)
        assert env.read(path) == contents.replace(VALUE, "***")
