"""A check judges what a merge would land, and gives the agent nothing that it lacks."""

import signal
import subprocess
from contextlib import closing

import pytest

import hutch
from hutch.client.config.narrowing import narrowed_to
from hutch.core.checks import check_state
from hutch.core.config import Config, Database, Files, Limits, Network
from hutch.core.notices import notice_text
from hutch.core.records import Caller
from hutch.errors import ChecksFailed, ChecksNotRun, Conflict, NotFound, OverBudget, Paused
from hutch.functions.invocation import Invocation
from hutch.sdk.comparison import compare
from hutch.sdk.project import context_of
from hutch.tools.toolbox import Toolbox
from tests.support import eventually
from tests.support.commands import HUTCH

AGENT = Caller("agent", "some-agent")
RUN_TESTS = '[checks]\ntest = "for t in test-*; do sh -e $t || exit 1; done"\nlint = "true"\n'


@pytest.fixture
def tested(repo):
    repo.write("lib", "old() { :; }\n")
    repo.write("test-lib", ". ./lib\n")
    repo.configure(RUN_TESTS)
    return repo


def statuses(results):
    return [each.status for each in results]


def state(env, repo):
    now, head = env.inspect(), repo.git("rev-parse", "HEAD")
    return check_state(now.last_check, now.commit, head, env.project.config().checks)


def on_worker(project):
    """Temporary environments too."""
    return sorted(each.name for each in project.home.glob(f"worker/environments/{project.id}/*"))


def test_only_what_would_land_is_there(tested, project):
    env = project.create()
    env.run("echo 1 >data.log; touch /usr/local/by-hand; echo 'cat data.log' >test-data")
    env.run("touch gone.log")
    env.run("rm gone.log")
    tested.write("README.md", "uncommitted\n")
    tested.write("untracked", "")

    test, lint = env.check()
    absent = env.check({"a": "test ! -e /usr/local/by-hand -a ! -e untracked && cat README.md"})

    assert (test.status, lint.status) == ("failed", "passed") and "data.log" in test.output
    assert "git ignores: data.log. " in test.notes[0] and not lint.notes
    assert [(each.passed, each.output) for each in absent] == [(True, "# Sample\n")]
    assert on_worker(project) == [env.id]


def test_tracked_files_that_a_check_or_install_rewrites_are_named(repo, project, cli):
    repo.write("lock", "stale\n")
    repo.configure('install = ["echo new >lock"]\n[checks]\nfix = "echo >>README.md; touch out"')
    env = project.create()
    env.write("lock", "stale again\n")

    with closing(Toolbox.of(env.acting_as(AGENT))) as tools:
        told = tools.call("environment_check", {}).text
    merged = cli("merge", "--check", env.id).stderr  # This one reuses the install.

    for text in (told, merged):
        assert (
            "`install` changed tracked files, and those changes will not be merged: lock." in text
        )
        assert "The check fix changed tracked" in text and "merged: README.md. " in text
    assert "passed" in (table := cli("list").stdout) and "stale" not in table


def test_a_changed_config_is_parsed_and_not_tried(repo, project):
    repo.configure('[checks]\ntest = "true"')
    env, name = project.create(), ".hutch/config.toml"
    for wrong in ("install = [", "install = 1"):
        env.write(name, f"{wrong}\n")
        with pytest.raises(ChecksNotRun, match=f"merged config is not valid: {name}, line 1"):
            env.merge(check=True)
    env.write(name, 'install = ["exit 1"]\n' + repo.read(name))

    (untried,) = env.check()
    env.apply([name])
    (tried,) = env.check()

    assert untried.passed and f"`hutch apply {env.id} -- {name}`" in untried.notes[0]
    assert "`exit 1` failed" in tried.problem and not tried.notes


def test_a_checks_advice_fits_a_check(repo, project):
    fetch = "curl -sf http://refused.test"
    repo.configure(f"[checks]\nfetch = '{fetch}'\n[network]\nallow = ['other.test']")
    env = project.create()
    assert "`network.allow`" in env.check()[0].notes[-1]
    env.write("README.md", "agent\n")
    repo.write("README.md", "user\n")
    repo.commit()
    env.sync()

    problem = env.check()[0].problem

    assert "conflict markers in 1 file: README.md" in problem
    assert "--allow-markers" not in problem and "Nothing was changed" not in problem


def test_a_notice_leaves_out_gits_and_pythons_own_files(env):
    env.run("mkdir /etc/__pycache__; touch /etc/__pycache__/a.pyc /etc/own b; git add b")

    assert "Changed: b (added), /etc/own (added)." in notice_text(env.log()[-1])


def test_a_result_is_recorded_and_goes_stale(tested, project):
    env = project.create()
    env.write("test-call", ". ./lib; type old >/dev/null\n")
    before, spent = env.inspect(), env.budget().spent
    assert statuses(env.check({"lint": "true"}) + env.check({"test": "exit 1"})) == [
        "passed",
        "failed",
    ]
    assert state(env, tested) is None

    env.check()

    after, recorded = env.inspect(), env.log()[-1]
    assert state(env, tested) == "passed"
    assert (after.commit, after.status, env.budget().spent) == (before.commit, "idle", spent)
    assert (recorded.kind, recorded.details["checks"]["test"]) == ("check", "passed")
    assert "check test, lint: passed" in env.log_text()
    tested.write(".hutch/config.toml", RUN_TESTS + 'more = "true"\n')
    assert state(env, tested) == "stale"
    tested.git("checkout", ".")
    tested.trust()
    tested.write("lib", "new() { :; }\n")
    tested.commit()
    assert state(env, tested) == "stale"
    assert statuses(env.check()) == ["failed", "passed"] and state(env, tested) == "failed"
    assert statuses(env.check(step=0)) == ["passed"] * 2 and state(env, tested) == "failed"
    env.write("more", "")
    assert state(env, tested) == "stale"


@pytest.mark.parametrize("how", [{}, {"squash": True}, {"rebase": True}])
def test_merge_lands_the_tree_that_passed(repo, project, how):
    repo.git("config", "filter.upper.clean", "tr a-z A-Z")
    repo.write(".gitattributes", "*.up filter=upper\n")
    repo.configure('[checks]\ntree = "git rev-parse HEAD^{tree}; cat a.up"')
    env = project.create()
    env.run("echo a >a.up; git add -A; git commit -qm Own; echo b >b")
    repo.write("mine", "")
    repo.commit()
    repo.write("README.md", "uncommitted\n")

    result = env.merge(check=True, **how)

    assert result.checks[0].output.split() == [repo.git("rev-parse", "HEAD^{tree}"), "A"]
    assert repo.read("README.md") == "uncommitted\n"
    (winner,) = compare([env], {})
    assert (winner.merged, winner.files, winner.added) == (True, ["a.up", "b"], 2)


def test_nothing_slips_in_during_the_checks(tested, project):
    env = project.create()
    env.write("first", "")

    def merge_while(action, **options):
        def progress(line):
            if line.endswith(": true"):
                action()

        with hutch.open(tested.path, progress=progress) as watched:
            return watched.get(env.id).merge(check=True, **options)

    with pytest.raises(Conflict, match="your branch changed"):
        merge_while(lambda: (tested.write("mine", ""), tested.commit()))
    with pytest.raises(Conflict, match="now on hotfix, not on main"):
        merge_while(lambda: tested.git("switch", "-C", "hotfix"))
    hook = tested.write(".git/hooks/pre-merge-commit", "#!/bin/sh\ngit rm -q --cached lib\n")
    hook.chmod(0o755)
    with pytest.raises(Conflict, match="a hook changed lib"):
        env.merge(check=True, hooks=True)
    assert tested.git("status", "--short") == "" and not (tested.path / "first").exists()

    result = merge_while(lambda: env.write("test-late", "false\n"))

    assert [each.path for each in result.files] == ["first"]
    assert "neither checked nor merged" in result.notes[-1]
    with pytest.raises(ChecksFailed, match="fail a check"):
        env.merge(check=True)


def test_a_check_that_cannot_run_says_why_and_merges_nothing(repo, project, cli):
    env = project.create()
    env.run("echo agent >README.md; touch breaks")
    with pytest.raises(NotFound, match="no checks"):
        env.merge(check=True)
    repo.configure('[checks]\ntest = "no-such-program"')
    (missing,) = env.check()
    repo.configure('install = ["test ! -e breaks"]\n[checks]\ntest = "true"')
    with pytest.raises(ChecksNotRun, match="install command `test ! -e breaks` failed"):
        env.merge(check=True)
    repo.write("README.md", "user\n")
    head = repo.commit()

    checked, merged = (cli(*it, env.id, check=False) for it in (["check"], ["merge", "--check"]))

    assert (missing.status, missing.passed) == ("not run", False)
    assert "no-such-program" in missing.problem
    assert (checked.returncode, merged.returncode) == (3, 3)
    assert "not run  test" in checked.stdout and "README.md" in merged.stderr
    assert (repo.git("rev-parse", "HEAD"), repo.git("status", "--short")) == (head, "")
    assert state(env, repo) is None and on_worker(project) == [env.id]


def test_an_agents_check_reaches_no_more_than_the_agent(repo, project, tmp_path, monkeypatch):
    monkeypatch.setenv("OLD", "an-old-secret-value")
    monkeypatch.setenv("NEW", "a-new-secret-value")
    look = "cat private .env /mnt/x/file other; echo ${#OLD} ${#NEW}"
    common = f"[checks]\nlook = '{look}; exit 1'\n[secrets.OLD]\nfrom = 'env://OLD'\n"
    repo.write("private", "hidden text\n")
    repo.write(".gitignore", ".env\n")
    repo.write(".env", "included text\n")
    (tmp_path / "file").write_text("mounted text\n")
    repo.configure(f"{common}[files]\nhidden = ['private']\n[network]\nmode = 'off'")
    env = project.create()
    repo.git("switch", "-qc", "unshown")
    repo.write("other", "other text\n")
    repo.configure(
        f"{common}[secrets.NEW]\nfrom = 'env://NEW'\n[files]\ninclude = ['.env']\n"
        f"[[mounts]]\nfrom = '{tmp_path}'\nto = '/mnt/x'"
    )

    with closing(Toolbox.of(env.acting_as(AGENT))) as tools:
        seen = tools.call("environment_check", {}).text
        unknown = tools.call("environment_check", {"names": ["nope"]})

    assert seen.count("No such file") == 4 and " text" not in seen
    assert "19 0" in seen
    assert "network, files, mounts, secrets" in seen
    assert unknown.is_error and "There are: look" in unknown.text


def test_included_files_and_hidden_ones_are_as_in_a_new_environment(repo, project):
    repo.write("private", "first\n")
    repo.write("settings.log", "included\n")
    files = "[files]\nhidden = ['private']\ninclude = ['*.log']"
    repo.configure(f"[checks]\nlook = 'cat *.log work; git log -p --all; ls'\n{files}")
    env = project.create()
    env.run("echo changed >settings.log; echo work >work")
    repo.write("private", "second\n")
    repo.commit()

    (look,) = env.merge(check=True).checks

    assert look.output.startswith("included\nwork\n") and not look.notes
    assert "first" not in look.output and "second" not in look.output
    assert repo.git("show", "HEAD:private") == "second"


def test_a_newer_config_grants_nothing_that_the_environment_lacks():
    own = Config(
        network=Network(mode="allow", allow=("*.corp.example", "10.0.0.0/8", "old.example")),
        files=Files(hidden=("!b", "*")),
        databases={"main": Database(url="env://URL")},
    )
    newer = Config(
        network=Network(
            mode="allow",
            allow=("db.corp.example", "10.0.0.5", "new.example", "old.example"),
            hosts={"db.corp.example": "10.0.0.5"},
            ssh_agent=True,
        ),
        files=Files(hidden=("*", "!b", "!c")),
        databases={"main": Database(url="env://URL", allow=("delete",))},
        limits=Limits(processes=10**6),
    )

    narrowed = narrowed_to(newer, own)

    assert narrowed.network == Network(
        mode="allow", allow=("db.corp.example", "old.example"), untrusted=("db.corp.example",)
    )
    assert (narrowed.files.hidden, narrowed.databases) == (("!c", "!b", "*"), {})
    assert narrowed.limits.untrusted == ("processes",)
    assert narrowed_to(own, own) == own


def test_an_agents_check_obeys_its_pause_and_budget(repo, project):
    install = 'install = ["test ! -e slow || sleep 600"]\n'
    repo.configure(f'{install}[checks]\na = "sleep 0.2"\nb = "true"\n[budget]\nsteps = 50')
    env = project.create()
    agent = env.acting_as(AGENT)

    with closing(Toolbox.of(agent)) as tools:
        begun = tools.call("environment_check", {}, Invocation(patience=0))
        assert "check#1" in begun.text
        assert "passed  b" in tools.call("environment_call", {"name": "check#1"}).text
    assert env.budget().spent.steps == 2
    env.pause()
    with pytest.raises(Paused):
        agent.check()
    env.resume()
    env.write("slow", "")
    env.set_budget(minutes=(env.budget().spent.seconds + 0.5) / 60)
    with pytest.raises(OverBudget):
        agent.check()
    assert on_worker(project) == [env.id]


def test_the_clean_environment_ends_with_its_caller_or_worker(own_home, repo, project):
    repo.configure('[checks]\nslow = "sleep 600"')
    env = project.create()
    env.write("work", "")

    def started(*words):
        process = subprocess.Popen(
            [HUTCH, *words, env.id], cwd=repo.path, stdout=subprocess.PIPE, stderr=subprocess.PIPE
        )
        assert any(b"Checking" in line for line in process.stderr)
        return process

    for words, number in ((["compare"], signal.SIGINT), (["check"], signal.SIGKILL)):
        with started(*words) as process:
            (clean,) = set(on_worker(project)) - {env.id}
            with pytest.raises(NotFound):  # A paused agent could otherwise go on there.
                project.get(clean)
            with pytest.raises(NotFound):
                type(env)(project, clean, env.runner).run("true", shared=True)
            process.send_signal(number)
        eventually(lambda: on_worker(project) == [env.id])
    with started("merge", "--check") as process:
        process.send_signal(signal.SIGINT)
        assert b"was not merged" in process.stderr.read() and process.wait() == 130
    with started("check") as process:
        env.stop()
        assert b"was stopped" in process.stdout.read() and process.wait() == 3
    with started("check") as process:
        repo.cli("worker", "stop")
        assert b"not run" in process.stdout.read() and process.wait() == 3
    assert env.inspect().last_check is None and on_worker(project) == [env.id]


def test_without_a_checkout_the_branch_is_as_it_was_last_sent(tested, project):
    tested.write("unfinished", "")
    env = project.create(dirty=True)
    env.write("test-call", ". ./lib; type old >/dev/null; test ! -e unfinished\n")
    (tested.path / "unfinished").unlink()
    context = context_of(project)
    alone = hutch.Project(project.id, worker=context.workers.connection("local"))
    detached = hutch.Environment(alone, env.id, "local")

    assert statuses(detached.check()) == ["passed"] * 2 and state(env, tested) == "passed"
    tested.write("lib", "new() { :; }\n")
    tested.commit()
    assert "as it was last sent" in detached.check()[0].notes[0] and state(env, tested) == "stale"
    env.run("true")
    assert detached.check()[0].status == "failed" and state(env, tested) == "failed"
    env.write("lib", "other() { :; }\n")
    assert "conflicts with main in lib" in detached.check()[0].problem


def test_a_rebase_names_the_environment_that_the_work_builds_on(repo, project):
    first = project.create(name="first")
    first.write("a", "1\n")
    first.diff()
    second = project.create(name="second", from_ref="hutch/first")
    second.run("echo 2 >b; git add b; git commit -qm 'Add b'")

    with pytest.raises(Conflict, match=r"(?s)builds on the work of first.*`hutch merge first`"):
        second.merge(rebase=True)
    first.merge(squash=True)

    assert [each.path for each in second.merge(rebase=True).files] == ["b"]
    assert repo.git("log", "-1", "--format=%s") == "Add b"
