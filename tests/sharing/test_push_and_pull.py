import json
from functools import partial

import pytest

import hutch
from hutch.errors import AlreadyExists, Conflict, Damaged, InvalidInput, NotFound, Untrusted
from hutch.sdk.project import context_of
from hutch.sdk.records import awaiting_trust
from tests.support.commands import run_hutch
from tests.support.repos import Repo


@pytest.fixture
def colleague(remote, tmp_path):
    """Another clone, which shares no object and no environment with `repo`."""
    clone = Repo(tmp_path / "colleague")
    clone.git("remote", "add", "origin", f"file://{remote.path}")
    clone.git("pull", "--quiet", "origin", "main")
    with hutch.open(clone.path) as opened:
        yield opened


def trusted(project, name, **options):
    env = project.pull(name, **options)
    (pulled,) = awaiting_trust(project)
    pulled.trust()
    return env


def test_what_is_pulled_can_be_read_but_runs_only_after_trust(
    repo, project, cli, colleague, monkeypatch
):
    monkeypatch.setenv("SHARED_TOKEN", "token-of-the-sender")
    repo.configure('[secrets.TOKEN]\nfrom = "env://SHARED_TOKEN"')
    env = project.create("Shared work", name="shared")
    env.write("src/new.py", "new\n", explanation="Add a file")
    env.run(
        "echo $TOKEN; echo built > out.log; echo x > /etc/tool; rm README.md; ln -s src link",
        env={"A": "b c"},
    )
    cli("push", "shared")
    theirs = partial(run_hutch, cwd=colleague.root, env={"SHARED_TOKEN": "other-token"})

    assert theirs("pull", "sha").stdout == "shared\n"

    log = theirs("log", "shared", "-p").stdout
    assert "Add a file" in log and "token-of-the-sender" not in log
    assert "+new" in theirs("diff", "shared").stdout
    for words in (["exec", "shared", "-c", "true"], ["replay", "shared"], ["fork", "shared"]):
        assert "hutch trust" in theirs(*words, check=False).stderr
    asked = theirs("trust", check=False)
    assert asked.returncode == 1
    assert "env://SHARED_TOKEN" in asked.stdout and "echo x > /etc/tool" in asked.stdout
    assert "ln -s src link (variables: 'A=b c')\n" in asked.stdout
    (listed,) = theirs("trust", "--json", check=False).json()["pulled"]
    assert listed["id"] == "shared" and listed["description"] in asked.stdout

    theirs("trust", "--yes")

    script = "cat out.log /etc/tool link/new.py; test ! -e README.md && test ${TOKEN%-*} = other"
    assert theirs("exec", "shared", "-c", script).stdout == "built\nx\nnew\n"
    kinds = [each["kind"] for each in theirs("log", "shared", "--json").json()]
    assert kinds == ["create", "write", "command", "pull", "command"]
    assert theirs("replay", "shared", "--json").json()["first_difference"] is None
    assert awaiting_trust(colleague) == []


def test_the_workspace_is_the_pushed_one_even_if_a_replay_differs(repo, project, colleague):
    repo.configure('user = "1234"')
    env = project.create()
    env.run("date +%N > stamp")
    env.push()

    pulled = trusted(colleague, env.id)

    assert pulled.read("stamp") == env.read("stamp")
    assert pulled.replay().steps[0].differences == ["stamp differs"]
    assert pulled.run("stat -c %u stamp .").stdout.split() == ["1234", "1234"]


def test_the_last_step_before_a_pull_is_replayed_from_its_record(env, colleague):
    env.write("last", "written")
    env.push()

    trusted(colleague, env.id).replay(name="again")

    assert colleague.get("again").read("last") == "written"


def test_a_checkpoint_brings_what_no_replay_could(project, colleague, busybox_tar, registry):
    env = project.create(image=f"rootfs:{busybox_tar}")
    env.run("head -c 20 /dev/urandom | tee /etc/random random.log > random; rm README.md")
    env.run("echo '*.late' >> .gitignore; cp random random.late")
    env.push(checkpoint=f"{registry}/shared:one")

    pulled = trusted(colleague, env.id)

    for path in ("/etc/random", "random.log", "random", "random.late"):
        assert pulled.read_bytes(path) == env.read_bytes(path)
    assert pulled.run("test -e README.md").exit_code == 1


def test_work_goes_back_and_forth_and_none_is_overwritten(env, project, colleague):
    env.write("one", "1")
    env.push()
    theirs = trusted(colleague, env.id)
    theirs.write("two", "2")
    theirs.push()
    env.write("three", "3")

    for attempt in (env.push, partial(project.pull, env.id)):
        with pytest.raises(Conflict, match=r"diverged.*write three.*write two") as refused:
            attempt()
        assert "--name" in refused.value.hint and "--force" in refused.value.hint
    back = project.pull(env.id, name="back")
    assert [each.path for each in back.changes().files] == ["one", "two"]
    assert env.read("three") == "3"
    env.push(force=True)

    unrelated = project.create(name="same-name")
    colleague.create(name="same-name").push()
    with pytest.raises(Conflict, match="another environment"):
        unrelated.push()
    with pytest.raises(AlreadyExists):
        project.pull("same-name")


def test_bad_input(env, project, repo, remote, colleague):
    with pytest.raises(NotFound, match="no environment 'nope'"):
        colleague.pull("nope")
    with pytest.raises(InvalidInput):
        env.push("--receive-pack=false")
    env.push()
    ref = f"refs/hutch/shared/{env.id}/manifest"
    good = json.loads(remote.git("show", f"{ref}:environment.json"))
    for text in ("{", json.dumps(good | {"format": 2}), json.dumps(good | {"commit": "0" * 40})):
        blob = remote.git("hash-object", "-w", "--stdin", input=text)
        tree = remote.git("mktree", input=f"100644 blob {blob}\tenvironment.json\n")
        remote.git("update-ref", ref, remote.git("commit-tree", "-m", "Bad", "-p", ref, tree))
        with pytest.raises(Damaged):
            colleague.pull(env.id)
    assert colleague.list() == [] and not context_of(colleague).repository.refs(
        "refs/hutch/incoming"
    )
    repo.git("remote", "remove", "origin")
    with pytest.raises(NotFound, match="no remote"):
        env.push()


def test_an_untrusted_environment_is_not_passed_on(env, colleague):
    env.write("a", "a")
    env.push()
    pulled = colleague.pull(env.id)

    for operation in (pulled.push, pulled.promote, pulled.pull_request):
        with pytest.raises(Untrusted):
            operation()


def test_an_ordinary_user_replays_promotes_and_hands_over(ordinary_user):
    mine, theirs = ordinary_user.repo("records-mine"), ordinary_user.repo("records-theirs")
    cli = partial(ordinary_user.cli, cwd=mine.path)
    cli("create", "--name", "e")
    cli("exec", "e", "-c", "echo on > /etc/tool.conf; cp /etc/tool.conf copy")

    assert cli("why", "e", "/etc/tool.conf", "--json").json()["source"] == "steps"
    assert cli("replay", "e", "--json").json()["first_difference"] is None
    assert cli("promote", "e", "--json").json()["proof"]["passed"]
    cli("push", "e", "--remote", mine.path)
    cli("pull", "e", "--remote", mine.path, cwd=theirs.path)
    cli("trust", "--yes", cwd=theirs.path)
    assert cli("exec", "e", "-c", "cat /etc/tool.conf copy", cwd=theirs.path).stdout == "on\non\n"


def test_a_step_that_was_rewound_before_the_push_is_named_as_missing(repo, env, colleague):
    env.write("one", "1")
    repo.write("user", "u")
    repo.commit()
    env.sync()
    env.rewind(1)
    env.push()
    theirs = trusted(colleague, env.id)
    assert theirs.read("one") == "1"
    with pytest.raises(NotFound, match=r"step 2 of .* not held here"):
        theirs.changes(step=2)


def test_nothing_stays_of_what_was_pulled_or_synced_and_then_deleted(
    own_home, repo, env, colleague
):
    env.write("one", "1")
    env.push()
    trusted(colleague, env.id).delete(force=True)
    repo.write("user", "u")
    repo.commit()
    env.sync()
    env.delete(force=True)
    hutch.Store().collect()
    assert not any(own_home.glob("worker/history/*/work.git"))
