"""`hutch review` without a browser."""

import re
import stat
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from hutch.core.config import Config, Network
from hutch.review.api import Api
from hutch.review.colours import Colours
from hutch.sdk.changes import interdiff
from hutch.sdk.refusals import refused_hosts
from tests.support import eventually
from tests.support.browser import serving
from tests.support.cache import CHECKOUT
from tests.support.sites import Site

PAGE = CHECKOUT / "src/hutch/review/page"


def test_only_the_page_itself_gets_in(repo, env, cli, tmp_path):
    browser = tmp_path / "browser"
    browser.write_text(f'#!/bin/sh\necho "$@" > {tmp_path}/new; mv {tmp_path}/new {tmp_path}/argv')
    browser.chmod(0o755)
    with serving(repo.path, env.id[:-1], browser=browser) as served:
        own = {"Authorization": f"Bearer {served.token}"}

        def status(body="{}", **headers):
            return served.request("/api/session", body, **headers)[0]

        assert served.call("session")["chosen"] == [env.id]
        assert status(**own, Origin=f"http://127.0.0.1:{served.port}") == 200
        assert status(**own, Host="localhost:9", Origin="http://localhost:9") == 200
        assert status() == status(Authorization="Bearer é") == 401
        assert status(Cookie=f"token={served.token}") == 401
        for origin in ("null", "http://127.0.0.1:1", f"http://localhost:{served.port}"):
            assert status(**own, Origin=origin) == 403
        for host in ("example.com", "localhost.example.com", ""):
            assert status(**own, Host=host) == served.request("/", Host=host)[0] == 403
        for body in ("", "[", '{"more": 1}', b"\xff", "[" * 100_000):
            assert status(body, **own) == 400
        assert served.call("notes", env="../x")["kind"] == "NotFound"
        assert served.call("file", view="gone", index=0, is_asked_for=False)["kind"] == "NotFound"
        assert served.request("/../api.py")[0] == 404
        _, headers, _ = served.request("/")
        assert "default-src 'none'" in headers["Content-Security-Policy"]
        assert "Set-Cookie" not in headers

        eventually((tmp_path / "argv").exists)
        argv = (tmp_path / "argv").read_text().strip()
        redirect = Path(urlsplit(argv).path)
        assert served.token not in argv and served.address in redirect.read_text()
        assert stat.S_IMODE(redirect.stat().st_mode) == 0o600

        taken = cli("review", "--port", served.port, check=False)
        assert taken.returncode == 1 and f"cannot listen on port {served.port}" in taken.stderr
    assert not redirect.exists()


def test_a_choice_takes_those_files_and_no_others(repo, project):
    repo.write("thing", "a file that becomes a folder\n")
    repo.write("old.txt", "".join(f"{number}\n" for number in range(30)))
    repo.commit()
    env = project.create()
    env.run("rm thing; mkdir thing; echo x > thing/new; mv old.txt new.txt; echo > '*'; echo 1 > a")
    env.write("crlf.txt", "one\r\ntwo\r\n")
    with serving(repo.path) as served:
        view = served.call("open_changes", env=env.id, step=None)
        index = {path: at for at, (path, *_) in enumerate(view["files"])}
        chosen = [index[path] for path in ("thing", "new.txt", "*")]
        assert (
            served.call("apply", into="main", view=view["id"], files=[], hunks=[]).get("files", [])
            == []
        )

        served.call("apply", into="main", view=view["id"], files=chosen, hunks=[])

        staged = repo.git("status", "--short").split("\n")
        assert sorted(staged) == ["A  *", "D  thing", "R  old.txt -> new.txt"]
        assert served.call("file", view=view["id"], index=index["crlf.txt"], is_asked_for=False)[
            "is_crlf"
        ]
        part = served.call("open_range", env=env.id, after=1, last=2)
        assert [path for path, *_ in part["files"]] == ["crlf.txt"]
        assert (
            served.call("apply", into="main", view=part["id"], files=None, hunks=[])["kind"]
            == "InvalidInput"
        )


def test_a_merge_takes_no_more_than_was_shown_after_the_checkout_changed(repo, project):
    env = project.create()
    env.run("echo a > a.txt; echo b > b.txt; echo theirs > README.md")
    env.apply(["a.txt"])
    with serving(repo.path) as served:

        def open_changes():
            return served.call("open_changes", env=env.id, step=None)["id"]

        merge = partial(served.call, "merge", into="main", how="squash", message="", check=False)
        view = open_changes()
        repo.git("reset", "--hard")
        assert "a.txt is out of date" in merge(view=view)["message"]
        assert repo.git("status", "--short") == ""

        view = open_changes()
        apply = partial(served.call, "apply", into="main", files=None, hunks=[])
        for switch, name in (("-chotfix", "hotfix"), ("--detach", "a detached HEAD")):
            repo.git("switch", switch)
            for take in (merge, apply):
                assert take(view=view)["message"] == f"your checkout is now on {name}, not on main"
        repo.git("switch", "main")
        assert repo.git("status", "--short") == ""

        repo.write("README.md", "ours\n")
        repo.commit()
        for take, abort in (
            (merge, "git reset --merge"),
            (apply, "git reset --merge"),
            (partial(merge, how="merge"), "git merge --abort"),
        ):
            stopped = take(view=open_changes())
            assert stopped["conflicts"] == "README.md" and abort in stopped["advice"][0]
            assert "kind" in take(view=view), "the second try is only refused"
            repo.git(*abort.split()[1:])


def test_what_is_new_since_a_look_leaves_out_the_users_commits(repo, project):
    repo.write("both.txt", "".join(f"{number}\n" for number in range(30)))
    repo.commit()
    env = project.create()
    look = env.run("echo old > old.txt; sed -i s/^1$/seen/ both.txt").step.step
    repo.write("both.txt", repo.read("both.txt").replace("15", "mine"))
    repo.write("mine.txt", "mine\n")
    repo.commit()
    env.sync()

    def since(step):
        diff = interdiff(env.changes(step), env.changes())
        lines = [it for file in diff.files for hunk in diff.hunks(file.path) for it in hunk.lines]
        return [it.text for it in lines if it.kind != "context"]

    assert since(look) == []
    synced = env.run("sed -i s/^28$/new/ both.txt").step.step
    assert since(look) == ["28", "new"]
    env.rewind(look)
    assert since(synced) == ["new", "28"]

    repo.write("both.txt", repo.read("both.txt").replace("\n1\n", "\nrival\n"))
    repo.commit()
    assert env.sync()[0].details["conflicts"]
    env.write("both.txt", repo.read("both.txt").replace("rival", "settled"))
    assert [it for it in since(look) if it.isalpha()] == ["seen", "rival", "settled"]


def test_only_hosts_that_can_still_be_allowed_are_offered(project):
    with Site() as site:
        hosts = dict.fromkeys(("a.test", "b.test", "denied.test"), "127.0.0.1")
        network = Network(mode="allow", deny=("denied.test",), hosts=hosts)
        env = project.create(config=Config(network=network))
        env.run("; ".join(f"curl {site.url(host)}" for host in hosts))
        assert [it.rule for it in refused_hosts(env)] == [f"{it}.test:{site.port}" for it in "ba"]

        env.allow(refused_hosts(env)[0].rule)

        assert [it.rule for it in refused_hosts(env)] == [f"a.test:{site.port}"]


def test_a_lexer_that_would_never_end_leaves_the_text_plain():
    colours = Colours()
    try:
        endless = "<script>" * 500_000
        assert len(colours.letters("a.html", [endless])[0]) < len(endless)
        assert colours.letters("a.py", ["if 1\n"]) == ["kkpnp"]
        assert colours.letters("no-such.kind", ["if 1\n"]) == [""]
    finally:
        colours.close()


def test_the_page_declares_the_calls_that_the_server_has():
    declared = (PAGE / "types.d.ts").read_text().partition("interface Calls {")[2].split("\n}")[0]

    assert re.findall(r"(?m)^  (\w+):", declared) == [it for it in vars(Api) if it[0] != "_"]


def test_the_wheel_serves_the_page_to_an_ordinary_user(ordinary_user):
    repo = ordinary_user.repo()
    env = repo.cli("create").stdout.strip()
    repo.cli("exec", env, "-c", "echo 'import os' > new.py")

    with serving("/", hutch=ordinary_user.command([ordinary_user.hutch], repo.path)) as served:
        for file in PAGE.iterdir():
            if file.suffix != ".ts":
                path = "/" + file.name.removesuffix("index.html")
                assert served.request(path)[2] == file.read_bytes()
        view = served.call("open_changes", env=env, step=None)["id"]
        (hunk,) = served.call("file", view=view, index=0, is_asked_for=False)["hunks"]
        assert hunk["lines"][0]["spans"][0] == ["import", "k"]
        served.call("merge", into="main", view=view, how="squash", message="", check=False)

    assert repo.read("new.py") == "import os\n"
