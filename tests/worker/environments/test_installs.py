"""Sharing the result of `install`, and running it again in a living environment."""

import json
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from hutch.core.records import Actor, Caller
from hutch.errors import Conflict, Refused, SetupFailed, Untrusted

STAMP = "cat /proc/sys/kernel/random/uuid > /stamp"


def configure(repo, *install, more=""):
    text = f'install = {json.dumps([STAMP, *install])}\ninstall_inputs = ["deps"]\n{more}'
    repo.configure(text)
    commit(repo, "deps", "one\n")


def commit(repo, path, text):
    repo.write(path, text)
    repo.commit()


def stamp(env):
    return env.read("/stamp")


def test_one_install_serves_every_commit_with_its_inputs(repo, project):
    configure(repo, "sleep 0.3; echo locked >> deps")
    with ThreadPoolExecutor(3) as pool:
        first, *others = pool.map(lambda _: project.create(), range(3))
    commit(repo, "src/app.py", "new\n")
    others.append(later := project.create())
    assert {stamp(env) for env in others} == {stamp(first)}
    assert later.run("cat src/app.py; git status --short").stdout == "new\n M deps\n"
    steps = [next(env.steps()) for env in (first, *others)]
    assert sum(step.details.get("install_reused", False) for step in steps) == 3
    assert all([each.path for each in step.files] == ["deps"] for step in steps)
    assert all(step.other_files == steps[0].other_files for step in steps)

    first.run("echo mine > /stamp")
    first.delete(force=True)
    assert stamp(project.create()) == stamp(later)
    fresh = project.create(fresh=True)
    assert stamp(later) != stamp(fresh) == stamp(project.create())
    commit(repo, "deps", "two\n")
    assert stamp(project.create()) != stamp(fresh)


@pytest.mark.parametrize(
    ("command", "path"),
    [
        ("cp -r src /copy", "src/added.py"),
        ("mkdir src/__pycache__; echo code > src/__pycache__/app.x.pyc", "src/app.py"),
        ("touch README.md", "README.md"),
        ("mkdir made; touch made/file", "made"),
        ("git config a.b c", "README.md"),
    ],
)
def test_a_result_never_holds_the_source_of_another_commit(repo, project, command, path):
    configure(repo, f"{command} || true")
    first = project.create()
    commit(repo, path, "changed\n")
    second = project.create()
    assert stamp(second) != stamp(first)
    assert second.read(path) == "changed\n"


def test_an_agents_code_uses_results_and_gives_none_to_other_trees(repo, project):
    configure(repo)
    agent = project.create(name="agent")
    agent.write("README.md", "edited\n")
    agent.changes()
    branched = project.create(from_ref="hutch/agent")
    assert stamp(branched) == stamp(agent)
    assert next(branched.steps()).other_files == next(agent.steps()).other_files
    agent.write("deps", "two\n")
    agent.changes()
    branched = project.create(from_ref="hutch/agent")
    commit(repo, "deps", "two\n")
    checked = project.create(temporary=True)
    commit(repo, "src/app.py", "new\n")
    assert len({stamp(branched), stamp(checked), stamp(project.create())}) == 3


def test_a_check_reuses_the_install_of_the_users_branch(repo, project):
    configure(repo, more='checks.stamp = "cat /stamp"')
    env = project.create()
    env.write("src/app.py", "edited\n")
    (result,) = env.check()
    assert result.output == stamp(env)


def test_a_result_with_a_secret_or_an_included_file_is_not_kept(repo, project, monkeypatch):
    monkeypatch.setenv("TOKEN", "a-long-secret-value")
    secret = 'secrets.TOKEN.from = "env://TOKEN"'
    for command, more, is_shared in [
        ("mkdir /node_modules; echo $TOKEN > /node_modules/rc", secret, False),
        ("test -n $TOKEN", secret, True),
        ("cp local.txt /copy", 'files.include = ["local.txt"]', False),
    ]:
        repo.write(".gitignore", "local.txt\n")
        repo.write("local.txt", "private\n")
        configure(repo, command, more=more)
        assert (stamp(project.create()) == stamp(project.create())) == is_shared


def test_a_secret_that_env_expands_is_never_reused(repo, project, monkeypatch):
    more = """
        setup = ["echo $URL >/set-up"]
        secrets.TOKEN.from = "env://TOKEN"
        env.URL = "https://me:$TOKEN@example.com"
    """
    configure(repo, "echo $URL >/installed", more=more)
    for value in ("the-first-long-value", "another-much-longer-one"):
        monkeypatch.setenv("TOKEN", value)
        env = project.create()
        assert env.run('grep -lx "$URL" /set-up /installed').stdout == "/set-up\n/installed\n"
        assert value not in repr(env.step(0))

    monkeypatch.setenv("SHOP", "postgres://me@127.0.0.1:1/shop")
    for database in ("", 'databases.shop.url = "env://SHOP"'):
        repo.configure(f'setup = ["echo $URL >/set-up"]\nenv.URL = "$SHOP_URL"\n{database}')
        assert project.create().read("/set-up").startswith("postgres" if database else "$SHOP_URL")


def test_the_data_of_services_comes_along(repo, project, busybox_tar):
    service = f"""
        [services.db]
        image = "rootfs:{busybox_tar}"
        ports = [7000, 7001]
        command = "touch /d; nc -ll -p 7000 -e sh -c 'head -1 >> /d' & nc -ll -p 7001 -e cat /d"
    """
    configure(repo, "exec 3<>/dev/tcp/db/7000; cat /stamp >&3; cat <&3", more=service)
    first, second = project.create(), project.create()
    assert second.run("cat < /dev/tcp/db/7001").stdout == stamp(first)
    repo.configure(f'{service}env.NEW = "1"')
    second.apply_config()
    assert second.run("cat < /dev/tcp/db/7001").stdout == stamp(first)
    repo.configure("")
    second.apply_config()
    assert second.inspect().config.services == {}
    first.delete(force=True)


def test_a_new_script_on_the_path_outdates_only_what_names_it(repo, project, tmp_path, monkeypatch):
    (folder := tmp_path / "scripts").mkdir()
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    repo.configure(f'setup = ["optional; {STAMP}-setup"]\ninstall = ["{STAMP}"]')

    def stamps_with(name):
        (folder / name).write_text("#!/bin/sh\n")
        (folder / name).chmod(0o755)
        return project.create().run(f"{name} && cat /stamp-setup /stamp").stdout.split()

    first = stamps_with("one")
    assert stamps_with("unrelated") == first
    assert len({*first, *stamps_with("optional")}) == 4


def test_a_sync_that_changes_the_inputs_installs_again(repo, project):
    configure(repo, "! grep -q broken deps && cp deps /installed")
    env = project.create()
    first = stamp(env)
    commit(repo, "README.md", "new\n")
    env.sync()
    assert stamp(env) == first
    commit(repo, "deps", "two\n")
    (synced,) = env.sync()
    assert env.read("/installed") == "two\n"
    assert env.sync() == []
    env.rewind(synced.step)
    env.sync()
    assert env.read("/installed") == "two\n"

    commit(repo, "deps", "broken\n")
    for attempt in (env.sync, env.sync, project.create, project.create):
        with pytest.raises(SetupFailed, match="grep -q broken"):
            attempt()
    assert env.read("deps") == "broken\n"
    env.write("deps", "mine\n")
    commit(repo, "deps", "theirs\n")
    assert "to run `install`" in env.sync()[0].notes[-1]
    assert env.read("/installed") == "two\n"
    env.write("deps", "both\n")
    env.sync()
    assert env.read("/installed") == "both\n"


def test_install_follows_the_users_commits_however_they_arrive(repo, project, cli):
    configure(repo, "cp deps /installed")
    env = project.create()
    for pull, catch_up in [
        ("git pull --no-rebase --no-edit", env.sync),
        ("git pull --rebase", env.apply_config),
    ]:
        commit(repo, "deps", pull)
        env.run(f"echo x >> mine; git add mine; git commit -m mine; {pull}")
        assert catch_up()
        assert env.read("/installed") == pull
        assert env.sync() == []
    commit(repo, "deps", "later\n")
    env.run("git pull --rebase")
    assert "ran `install` again" in cli("sync", env.id).stderr

    commit(repo, "README.md", "no input\n")
    env.run("git pull --rebase; echo own >> deps")
    assert env.sync() == []
    env.run("git reset --hard origin/main~2")
    env.apply_config()
    assert env.read("/installed") == "git pull --rebase"


def test_a_sync_renews_the_copies_that_install_made(repo, project):
    configure(repo, "git config a.b c; mkdir -p /copy; cp -r src $(grep lib deps) /copy")
    for env in (project.create(), project.create()):
        commit(repo, "src/app.py", env.id)
        env.sync()
        assert env.read("/copy/src/app.py") == env.id
    repo.write("lib/more.py", "first\n")
    commit(repo, "deps", "lib\n")
    env.sync()
    commit(repo, "lib/more.py", "second\n")
    env.sync()
    assert env.read("/copy/lib/more.py") == "second\n"
    last = stamp(env)
    commit(repo, "README.md", "not copied\n")
    env.sync()
    assert stamp(env) == last


def test_a_sync_overwrites_no_ignored_file(repo, project):
    commit(repo, ".gitignore", "build/\n")
    env = project.create()
    env.run("mkdir -p build/d; for f in n same f d/x; do echo precious > build/$f; done")
    for path in ("n", "f/x", "d"):
        repo.write(f"build/{path}", "other\n")
    repo.write("build/same", "precious\n")
    repo.git("add", "-f", "build")
    repo.commit()
    for rebase in (False, True):
        with pytest.raises(Conflict, match=r"not in git: build/d/x, build/f, build/n\n"):
            env.sync(rebase=rebase)
    assert env.run("cd build; cat n f d/x; rm -r n f d").stdout == "precious\n" * 3
    env.sync()
    assert env.read("build/n") == "other\n"


def test_an_applied_config_keeps_the_work_and_outlasts_a_rewind(repo, project, cli, monkeypatch):
    monkeypatch.setenv("TOKEN", "a-long-secret-value")
    repo.configure('secrets.TOKEN.from = "env://TOKEN"\nbudget.steps = 1')
    env = project.create()
    env.write("work.txt", "mine\n")
    assert env.apply_config() == []
    config = """
        install = ["echo $NEW > /installed"]
        env.NEW = "yes"
        checks.ok = "true"
        network.mode = "off"
        files.read_only = ["README.md"]
    """
    repo.configure(config, trust=False)
    with pytest.raises(Untrusted):
        env.apply_config()
    repo.configure(config)
    with pytest.raises(Refused, match="only the user"):
        env.acting_as(Caller(Actor.AGENT)).apply_config()
    assert "has the present config" in cli("config", "apply", env.id).stderr
    assert env.run("cat work.txt /installed; echo ${TOKEN-none}").stdout == "mine\nyes\nnone\n"
    fork = env.fork(step=1)
    env.rewind(1)
    for each in (env, fork):
        assert each.run("echo ${TOKEN-none}; echo x >> README.md").stdout == "none\n"
        assert each.read("README.md") == repo.read("README.md")
        assert each.inspect().config.network.mode == "off"

    repo.configure(f'setup = ["touch /set-up"]\n{config}')
    env.apply_config()
    assert env.run("cat /set-up work.txt /installed").stdout == "mine\nyes\n"
    repo.configure(f'files.hidden = ["src"]\n{config}')
    with pytest.raises(Refused, match=r"files\.hidden"):
        env.apply_config()
