import json
import subprocess
import zlib

import pytest

from hutch.core.record_format import folder_of
from hutch.core.records import MOST_LISTED, Caller, ModelTurn, NetworkAttempt, Process, Query
from hutch.errors import InvalidInput, NotFound
from hutch.records.stored import StoredRecords
from hutch.records.text import render_step
from hutch.sdk.project import context_of
from tests.support.commands import HUTCH
from tests.support.sample_records import CONTROLS, HOSTILE, step


def test_a_step_shows_who_did_what_and_why(agent, cli):
    script = "echo new > a.txt; mkdir /etc/x; echo 1 > /etc/x/y; /bin/true; echo oops >&2; exit 3"
    agent.run(script, explanation="Try it")

    text = cli("log", agent.id, "-p").stdout
    for part in (script, "Try it", "agent test-agent", "| oops", "exit code 3", "A a.txt", "+new"):
        assert part in text
    assert "A /etc/x/y" in text and "sh, mkdir, true" in text

    created, ran = cli("log", agent.id, "--json").json()
    assert (created["step"], created["kind"]) == (0, "create")
    assert ran["files"] == [{"path": "a.txt", "change": "added"}]
    assert {"argv": ["/bin/true"]} in ran["processes"]
    assert (ran["exit_code"], ran["network"], ran["queries"], ran["model"]) == (3, [], [], None)


def test_filters(env, agent, cli):
    env.write("docs/a.md", "a")
    agent.run("echo needle; false")
    agent.run("touch b.py")

    def shown(*options, name=env.id):
        return [each["step"] for each in cli("log", name, "--json", *options).json()]

    assert shown("--failed") == shown("--grep", "NEEDLE") == [2]
    assert shown("--path", "docs") == shown("--kind", "write") == [1]
    assert shown("--actor", "agent", "--path", "*.py") == shown("-n", "1") == [3]
    assert shown("--from", "1", name=f"{env.id}@2") == [1, 2]
    assert shown("--refused") == []


def test_one_step_is_shown_with_all_its_output(env, cli):
    env.run("seq 20000; echo warning >&2")

    assert "| 10000\n" not in cli("log", env.id).stdout
    assert "| 10000\n" in cli("log", env.id, "--step", "1").stdout
    assert env.output(1).stderr == "warning\n"


def test_following_ends_with_the_environment(env, repo):
    argv = [HUTCH, "log", env.id, "--follow", "--json"]
    with subprocess.Popen(argv, cwd=repo.path, stdout=subprocess.PIPE) as follower:
        try:
            assert json.loads(follower.stdout.readline())["step"] == 0
            env.run("echo later")
            assert json.loads(follower.stdout.readline())["output"] == "later\n"
            env.delete()
            assert follower.wait(60) == 0
        finally:
            follower.kill()


@pytest.mark.parametrize("squash", [False, True])
def test_the_log_of_merged_work_outlives_its_environment(env, repo, cli, squash):
    env.run("echo kept | tee kept.txt", explanation="Keep this")
    env.merge(squash=squash)
    env.delete()
    repo.git("gc", "--quiet", "--prune=now")

    text = cli("log", env.id, "-p").stdout
    assert "Keep this" in text and "+kept" in text


def test_a_damaged_or_newer_record_is_named_and_the_rest_is_read(env, repo, project):
    for word in ("one", "two", "three"):
        env.run(f"echo {word}")
    env.diff()
    lines = ["commit refs/heads/bad", "committer T <test@example.com> 0 +0000", "data 0"]
    lines.append(f"from {env.inspect().record}")
    for number, text in ((1, '{"step": 1, "ki'), (2, '{"format": 99}')):
        lines += [f"M 100644 inline {folder_of(number)}/step.json", f"data {len(text)}", text]
    repo.git("fast-import", "--quiet", input="\n".join(lines) + "\n")

    text = StoredRecords(context_of(project), env.id, repo.git("rev-parse", "bad")).log_text()

    assert "record of step 1 is damaged" in text
    assert "record of step 2 has format 99" in text
    assert "| three" in text


def test_the_worker_names_a_damaged_or_newer_record_too(own_home, env, repo, cli):
    for word in ("one", "two", "three", "four"):
        env.run(f"echo {word}")
    env.diff()
    record = env.inspect().record
    cli("worker", "stop")
    newer = b'{"format": 99}'
    for number, data in ((1, b"torn"), (2, zlib.compress(b"blob %d\0%b" % (len(newer), newer)))):
        blob = repo.git("rev-parse", f"{record}:{folder_of(number)}/step.json")
        (file,) = own_home.rglob(f"objects/{blob[:2]}/{blob[2:]}")
        file.unlink()
        file.write_bytes(data)

    steps = cli("log", env.id, "--json").json()

    assert "record of step 1 is damaged" in steps[1]["explanation"]
    assert "record of step 2 has format 99" in steps[2]["explanation"]
    assert [each["output"] for each in steps[3:]] == ["three\n", "four\n"]
    assert env.run("echo five").stdout == "five\n"


def test_a_step_with_more_files_than_a_record_holds_says_so(env):
    env.run(f"mkdir /many; cd /many; seq {MOST_LISTED + 500} | xargs touch")

    text = env.log_text()
    assert f"{MOST_LISTED + 500:,} other files" in text and "500 more than the record" in text
    assert len(text) < 2000
    listed = {each.path for each in env.step(1).other_files}
    unlisted = next(
        path for n in range(1, MOST_LISTED + 500) if (path := f"/many/{n}") not in listed
    )
    assert [(each.step, each.what) for each in env.why(unlisted).steps] == [(1, "added")]


@pytest.mark.parametrize("folder", ["", "/many/"])
def test_a_path_is_found_beyond_the_files_that_a_record_lists(env, cli, folder):
    env.run(f"mkdir -p {folder}.; cd {folder}.; seq {MOST_LISTED + 50} | xargs touch; touch zz")
    record = env.step(1)
    listed = {each.path for each in (*record.files, *record.other_files)}
    names = (f"{folder}{name}" for name in ("zz", *range(1, MOST_LISTED + 51)))
    unlisted = next(name for name in names if name not in listed)

    def shown(path):
        return [each["step"] for each in cli("log", env.id, "--json", "--path", path).json()]

    assert shown(f"{folder}zz") == shown(unlisted) == [1]
    assert shown(f"{folder}never-written") == []


@pytest.mark.parametrize("script", ["seq 5000", "seq 4999; printf 5000"])
def test_the_lines_that_are_not_shown_are_all_counted(env, cli, script):
    env.run(script)

    assert "| [4,994 more lines]\n     | 4995\n" in cli("log", env.id).stdout


@pytest.mark.parametrize("full", [False, True])
def test_no_field_of_a_record_reaches_the_terminal(full):
    hostile = step(
        1,
        HOSTILE,
        added=[HOSTILE],
        actor=HOSTILE,
        actor_name=HOSTILE,
        explanation=HOSTILE,
        output=HOSTILE,
        ended_by=HOSTILE,
        commit=HOSTILE,
        notes=[HOSTILE],
        omitted={HOSTILE: 1},
        processes=[Process([HOSTILE])] * 2,
        network=[NetworkAttempt(HOSTILE, 1, False, HOSTILE, HOSTILE, HOSTILE)],
        queries=[Query(HOSTILE, HOSTILE, True, HOSTILE)],
        model=ModelTurn(name=HOSTILE, prompt=HOSTILE, reply=HOSTILE),
    )

    text = render_step(hostile, full=full, patch=HOSTILE)

    assert not set(CONTROLS) & set(text)
    assert "document.title" in text


def test_text_from_inside_stays_text_in_every_command(env, cli):
    name = "a\x1b[2J\x9b\u202e.txt"
    env.run(["sh", "-c", 'printf %s "$1" | tee "$0" /etc/"$0"; date +%N > t', name, HOSTILE])

    for words in (["log", "-pv"], ["log", "--json"], ["why", name], ["replay"], ["promote", "-n"]):
        done = cli(words[0], env.id, *words[1:], check=False)
        assert "2J" in done.stdout
        assert not set(CONTROLS) & set(done.stdout + done.stderr), words


def test_an_agent_sees_no_hidden_file_in_a_patch(project, repo):
    repo.configure('[files]\nhidden = ["private/**"]', trust=False)
    env = project.create()
    repo.write("private/key", "top secret\n")
    repo.write("public", "for all\n")
    repo.commit()
    env.sync()

    text = env.acting_as(Caller("agent")).log_text(patch=True)

    assert "+for all" in text and "top secret" not in text


def test_bad_input(env, cli):
    assert "no environment 'nope'" in cli("log", "nope", check=False).stderr
    assert "has no step 9" in cli("log", f"{env.id}@9", check=False).stderr
    with pytest.raises(NotFound):
        env.output(9)
    with pytest.raises(InvalidInput):
        list(env.steps(-1))
