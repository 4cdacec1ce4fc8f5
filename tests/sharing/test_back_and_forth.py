"""Two people, each with a clone and a state folder, hand one environment to and fro."""

import random
from dataclasses import dataclass, field
from functools import partial

import pytest

import hutch
from hutch.core.config import Config, Files, Mount
from hutch.errors import Conflict, Refused, Untrusted
from hutch.sdk.records import awaiting_trust
from tests.sharing.test_secrets import KEY, everything_in
from tests.support.homes import scratch_home
from tests.support.repos import Repo


@pytest.fixture(scope="module")
def other_home():
    with scratch_home() as folder:
        yield folder


@pytest.fixture
def other(remote, other_home, tmp_path, monkeypatch):
    clone = Repo(tmp_path / "other")
    clone.git("remote", "add", "origin", f"file://{remote.path}")
    clone.git("pull", "--quiet", "origin", "main")
    with monkeypatch.context() as patch:
        patch.setenv("HUTCH_HOME", str(other_home))
        opened = hutch.open(clone.path)
    with opened:
        yield opened


def take(project):
    env = project.pull("e")
    for pulled in awaiting_trust(project):
        pulled.trust()
    return env


@dataclass
class Person:
    """The oracle: a step is a file's name, and `.log` files are ignored by git."""

    project: hutch.Project
    steps: list[str] = field(default_factory=list)


def has_commit(steps):
    return any(not name.endswith(".log") for name in steps)


def test_seeded_work_pushes_and_pulls(repo, project, remote, other):
    repo.write(".git/info/exclude", ".env\n")
    repo.write(".env", f"API_KEY={KEY}\n")
    mine = project.create(name="e", config=Config(files=Files(include=(".env",))))
    mine.run("cat .env")
    mine.push()
    take(other)
    people, pushed, seen = [Person(project), Person(other)], [], set()
    rng = random.Random(560953)
    for number in range(18):
        person = rng.choice(people)
        env, action = person.project.get("e"), rng.choice(["work", "push", "pull"])
        ours = [name for name in person.steps if name not in pushed]
        theirs = [name for name in pushed if name not in person.steps]
        diverged = has_commit(ours) and has_commit(theirs)
        seen.add((action, "diverged" if diverged else (bool(ours), bool(theirs))))
        if action == "work":
            person.steps.append(name := f"n{number}" + rng.choice([".txt", ".log"]))
            env.run(f"echo {name} >> {name}; cat .env", explanation=name)
        elif diverged:
            with pytest.raises(Conflict, match="diverged"):
                env.push() if action == "push" else person.project.pull("e")
            assert [it.explanation for it in env.log() if it.explanation] == person.steps
            env.delete(force=True)
            take(person.project)
            person.steps = list(pushed)
        elif action == "push" and theirs:
            with pytest.raises(Conflict, match="lacks"):
                env.push()
        elif action == "push":
            before = remote.git("rev-parse", "refs/hutch/shared/e/records")
            env.push()
            remote.git("merge-base", "--is-ancestor", before, "refs/hutch/shared/e/records")
            pushed += ours
        else:
            take(person.project)
            person.steps += theirs
        env = person.project.get("e")
        log, names = env.log(), [it.name for it in env.list_files() if it.name.startswith("n")]
        assert [it.step for it in log] == list(range(len(log)))
        assert [it.explanation for it in log if it.explanation] == person.steps
        assert {it: env.read(it) for it in names} == {it: f"{it}\n" for it in person.steps}
        assert {it.path for it in env.changes().files} == {it for it in names if has_commit([it])}
    assert {("push", "diverged"), ("pull", "diverged"), ("pull", (True, True))} <= seen
    assert KEY not in everything_in(remote)


def test_a_pull_keeps_what_is_the_receivers_and_waits_for_trust(project, other, cli, tmp_path):
    (data := tmp_path / "data").mkdir()
    mounts = (Mount(source=str(data), to="/d", writable=True),)
    mine = project.create(name="e", config=Config(mounts=mounts))
    mine.run("mkdir old; echo 1 > old/tracked")
    mine.push()
    theirs = take(other)
    theirs.run("rm old/tracked; rm -f z*.log; echo x > /etc/tool; echo once >> /d/log")
    theirs.write("undone", "")
    theirs.rewind(theirs.inspect().step - 1)
    theirs.run("echo '!a.log' >> .gitignore; echo theirs > a.log")
    theirs.set_budget(steps=900)
    theirs.push()
    for name in ("old/my.log", "a.log", "z.log"):
        mine.write(name, "mine")

    mine.start("sleep 600", name="server")
    with pytest.raises(Refused, match="running"):
        project.pull("e")
    mine.stop("server")
    with pytest.raises(Conflict, match=r"overwrite.*a\.log"):
        project.pull("e")
    assert not awaiting_trust(project)
    mine.run("mv a.log b.log")
    before = mine.inspect().step
    assert "moved forward by 5 steps" in cli("pull", "e").stderr

    assert [each.path for each in mine.changes().files] == [".gitignore", "a.log"]
    assert mine.read("old/my.log") == "mine"
    check = partial(mine.check, {"any": "true"})
    for operation in (lambda: mine.run("true"), mine.fork, mine.replay, mine.push, check):
        with pytest.raises(Untrusted):
            operation()
    assert mine.fork(before).run("cat old/tracked").stdout == "1\n"
    (stale,) = awaiting_trust(project)
    assert "/etc/tool" in stale.describe() and "mkdir old" not in stale.describe()
    theirs.run("echo y >> /etc/tool")
    theirs.push()
    project.pull("e")
    with pytest.raises(Conflict, match="shown"):
        stale.trust()

    said = cli("trust", "--yes").stderr
    assert "also changed your z.log" in said and f"e@{before}" in said
    script = "cat /etc/tool a.log old/* b.log; test ! -e undone && echo mine >> /d/log"
    assert mine.run(script).stdout == "x\ny\ntheirs\nminemine"
    assert (data / "log").read_text() == "once\nmine\n"
    assert mine.inspect().config.budget.steps == 900
    rewind = next(each for each in mine.log() if each.kind == "rewind")
    assert rewind.details["step"] == rewind.step - 2
    project.pull("e")
    assert not awaiting_trust(project)


def test_a_rewind_past_a_sync_goes_forward(repo, project, other):
    mine = project.create(name="e")
    mine.write("one", "1")
    repo.write("later", "later")
    repo.commit("Later")
    mine.sync()
    mine.push()
    theirs = take(other)
    mine.rewind(1)
    mine.push()
    with pytest.raises(Conflict, match=r"rewind to step 1\) that e lacks"):
        theirs.push()

    take(other)

    assert theirs.run("cat one later").stdout == "1"
    assert theirs.inspect().commit == mine.inspect().commit


def test_a_mended_install_is_mended_for_whoever_pulls(project, remote, other):
    config = Config(install=("true", "test -f /needed"))
    mine = project.create(name="e", config=config, keep_failed=True)
    mine.push()
    assert "/needed" in take(other).inspect().install_failure
    mine.run("touch /needed")
    mine.install()
    mine.push()
    theirs = take(other)
    assert theirs.inspect().install_failure is None
    theirs.delete(force=True)
    assert take(other).inspect().install_failure is None
