import os

import pytest
from msgspec.structs import replace

from hutch.core.config import Config, Mount, Secret
from hutch.core.records import NetworkAttempt, Process, Query
from hutch.errors import NotFound, Untrusted
from hutch.records.effects import outside_writes
from hutch.records.replay.initial_state import authorized_config, with_recorded_shell
from hutch.sdk.environment import connection_of
from tests.support import eventually
from tests.support.commands import HUTCH, run_command
from tests.support.sample_records import step


def test_every_kind_of_step_comes_out_the_same(env, project):
    env.write("a.txt", "one\n")
    env.edit("a.txt", "one", "two")
    env.run('cat > in.txt; echo "$X $PWD" >> in.txt', input="typed\n", env={"X": "x"}, cwd="src")
    env.run(["cp", "a.txt", "/etc/b.txt"])
    env.run("touch half; exit 7")
    env.run("echo undone > a.txt")
    env.rewind(5)
    env.delete_file("README.md")
    env.run("sleep 60", timeout=0.2)
    env.configure(env={"Y": "y"})
    fork = env.fork()
    fork.run("echo $Y > y.txt")

    result = fork.replay(name="again")

    assert result.first_difference is None, result
    assert [each.exit_code for each in result.steps if each.exit_code] == [7, 124]
    again = project.get("again")
    assert again.read("src/in.txt") == "typed\nx /workdir/src\n"
    assert again.diff() == fork.diff()


def test_the_first_difference_is_reported_and_nothing_is_left(env, project, cli):
    env.run("echo same > a")
    env.run("date +%N > /etc/stamp")
    env.run("date +%N > b")

    done = cli("replay", env.id, check=False)

    assert done.returncode == 1
    assert "/etc/stamp differs" in done.stdout and "Step 2 is the first" in done.stdout
    assert "b differs" not in done.stdout
    assert [each.id for each in project.list()] == [env.id]
    assert env.replay(keep_going=True).steps[-1].differences == ["b differs"]
    assert cli("replay", f"{env.id}@1", "--json").json()["first_difference"] is None


def test_it_starts_from_the_recorded_commit_and_config(project, repo):
    repo.configure('[env]\nWORD = "old"', trust=False)
    env = project.create()
    env.run("echo $WORD | cat - README.md > out")
    repo.write("README.md", "newer\n")
    repo.configure('[env]\nWORD = "new"', trust=False)

    assert env.replay().first_difference is None


def test_on_a_newer_commit_edits_are_merged_and_failures_found(project, repo):
    repo.write("list", "1\n2\n3\n4\n5\n")
    repo.commit()
    env = project.create()
    env.edit("list", "1", "one")
    env.run("test ! -e obstacle")
    repo.write("list", "1\n2\n3\n4\nfive\n")
    repo.commit()

    assert env.replay(on_ref="main", name="newer").first_difference is None
    assert project.get("newer").read("list") == "one\n2\n3\n4\nfive\n"

    repo.write("obstacle", "")
    repo.write("list", "uno\n2\n3\n4\n5\n")
    repo.commit()
    assert [each.differences for each in env.replay(on_ref="main", keep_going=True).steps] == [
        ["list conflicts with the newer commit"],
        ["recorded: exit code 0; now: exit code 1"],
    ]
    with pytest.raises(NotFound):
        env.replay(on_ref="nowhere")


def test_a_write_to_the_outside_is_repeated_only_after_a_yes(online, site, cli):
    online.run(f"curl -so got {site.url('api.test', '/read')}")
    online.run(f"curl -so sent -d x {site.url('api.test', '/write')}")
    online.run("test -s sent")
    questions = []

    result = online.replay(confirm=lambda question: questions.append(question))

    assert site.targets == ["/read", "/write", "/read"]
    assert len(questions) == 1 and "Step 2" in questions[0]
    assert [each.how for each in result.steps] == ["ran", "applied", "ran"]
    assert result.first_difference is None

    assert "With --yes" in cli("replay", online.id).stderr
    online.replay(confirm=lambda question: True)
    assert site.targets.count("/write") == 2


def test_a_host_is_refused_until_the_step_that_allowed_it(online, site):
    fetch = f"curl -fso page {site.url('other.test')}"
    assert online.run(fetch).exit_code != 0
    online.allow(f"other.test:{site.port}")
    assert online.run(fetch).exit_code == 0

    assert online.replay().first_difference is None
    assert len(site.seen) == 2


def test_a_writable_mount_is_read_only_without_a_yes(project, home):
    (folder := home.with_name("replay-mount")).mkdir()
    folder.chmod(0o777)
    env = project.create(config=Config(mounts=(Mount(source=str(folder), to="/d", writable=True),)))
    env.run("echo line >> /d/file")

    result = env.replay()

    assert (folder / "file").read_text() == "line\n"
    assert result.first_difference == 1 and "read-only" in result.notes[0]


def test_background_commands_are_started_waited_for_and_stopped(env):
    env.start("sleep 600", name="server")
    env.run("grep -qa 600 /proc/[0-9]*/cmdline")
    env.stop("server")
    env.start("sleep 0.2; date +%N > built; exit 4", name="build")
    eventually(lambda: env.log()[-1].exit_code == 4)

    result = env.replay()

    assert [each.differences for each in result.steps if each.differences] == [["built differs"]]
    assert result.steps[-1].exit_code == 4


def test_a_terminal_visit_is_applied_as_its_files(env, repo):
    visit = f"{HUTCH} terminal {env.id} -- sh -c 'date +%N > typed'"
    run_command(["script", "-qec", visit, "/dev/null"], cwd=repo.path)
    env.run("cp typed copy")

    result = env.replay()

    assert result.first_difference is None
    assert any("terminal visit" in note for each in result.steps for note in each.notes)


def test_a_changed_tool_of_the_host_image_is_named(repo, home, monkeypatch, cli):
    (tools := home.with_name("replay-tools") / "bin").mkdir(parents=True)
    monkeypatch.setenv("PATH", f"{tools}:{os.environ['PATH']}")
    (tool := tools / "greet").write_text("#!/bin/sh\necho one\n")
    tool.chmod(0o755)
    cli("create", "--name", "e")
    cli("exec", "e", "-c", "greet > out")
    tool.write_text("#!/bin/sh\necho two\n")

    result = cli("replay", "e", "--json", check=False).json()

    assert result["first_difference"] == 1
    assert any("greet" in note for note in result["notes"])


def test_a_record_cannot_ask_for_a_secret_that_was_not_granted(env):
    asking = replace(env.inspect().config, secrets={"KEY": Secret(source="env://HOME")})

    with pytest.raises(Untrusted, match=r"secrets\.KEY"):
        authorized_config(connection_of(env), asking)


@pytest.mark.parametrize(
    ("script", "asks"),
    [
        ("apt-get update && apt-get install -y jq 2>&1 | tail -3", False),
        ("python3 -m pip install -r requirements.txt", False),
        ("curl -fsSL https://a.test/x.tgz | tar xz", False),
        ("git clone https://a.test/r", False),
        ("git commit -m x; git push", True),
        ("curl -sX DELETE https://a.test/x", True),
        ("pip install x && python upload.py", True),
        ('echo "$(python upload.py)"', True),
        ("npm publish", True),
        (". .venv/bin/activate && pip install x", False),
        ("source release.sh", True),
        ("curl --config upload.conf", True),
        ("wget -e post_data=x https://a.test", True),
    ],
)
def test_an_encrypted_connection_is_a_write_unless_the_command_only_downloads(script, asks):
    record = step(1, script, network=[NetworkAttempt("a.test", 443, True)])

    assert bool(outside_writes(record)) == asks


@pytest.mark.parametrize(
    ("script", "started"),
    [("git p", ["git", "send-pack"]), ("npm ci", ["/usr/bin/curl", "-d", "x", "https://a.test"])],
)
def test_what_a_download_starts_can_make_it_a_write(script, started):
    network = [NetworkAttempt("a.test", 443, True)]

    assert not outside_writes(step(1, script, network=network))
    assert outside_writes(step(1, script, network=network, processes=[Process(started)]))


def test_a_command_that_held_a_secret_is_not_run_with_the_mask(project, monkeypatch):
    monkeypatch.setenv("REPLAY_KEY", "a-secret-value")
    env = project.create(config=Config(secrets={"KEY": Secret(source="env://REPLAY_KEY")}))
    env.run("rm -rf a-secret-value; touch done")

    (repeated,) = env.replay(name="again").steps

    assert repeated.how == "applied" and "secret" in repeated.notes[0]
    assert project.get("again").run("test -e done -a -e README.md").exit_code == 0


def test_only_statements_that_ran_and_change_data_are_writes():
    queries = [Query("d", "select 1", True), Query("d", "drop table t", False)]
    assert not outside_writes(step(1, "psql", queries=queries))
    assert outside_writes(step(1, "psql", queries=[Query("d", "insert into t values (1)", True)]))


def test_a_service_is_started_again(project, busybox_tar):
    env = project.create(image=f"rootfs:{busybox_tar}")
    serve = "mkdir /www; echo served > /www/index.html; httpd -f -p 8080 -h /www"
    env.add_service("web", f"rootfs:{busybox_tar}", command=serve, ports=[8080])
    env.run("wget -qO page http://web:8080/")
    env.stop("web")

    result = env.replay(name="again")

    assert result.first_difference is None, result
    again = project.get("again")
    assert again.read("page") == "served\n"
    assert "running" not in {each.status for each in again.processes()}


def test_a_secret_that_is_also_a_word_of_the_config_does_not_stop_a_replay(project):
    secrets = {"PASSWORD": Secret(source="cmd://echo postgres")}
    env = project.create(config=Config(secrets=secrets, env={"DRIVER": "postgres+async"}))
    env.run('printf %s "$DRIVER" | wc -c > length')

    env.replay(name="again")

    assert project.get("again").read("length") == "14\n"


def test_what_a_config_apply_tightened_is_repeated(repo, project):
    repo.write("RO", "")
    repo.write("OLD", "")
    repo.configure("[files]\nread_only = ['OLD']")
    env = project.create()
    repo.configure("[files]\nread_only = ['RO']\n[network]\nallow = ['a.test']")
    env.apply_config()
    assert env.run("echo x >>RO").exit_code == 1

    result = env.replay(name="again")

    assert result.first_difference is None, result
    config = project.get("again").inspect().config
    assert config.files.read_only == ("OLD", "RO")
    assert (config.network.mode, config.network.allow) == ("allow", ("a.test",))


def test_a_step_gets_the_shell_folder_variables_and_user_that_it_had(env, project):
    show = 'echo "${BASH_VERSION:+bash},$PWD,$A,$(id -un)" >>/etc/seen'
    env.run("install -m 666 /dev/null /etc/seen; cd src; export A=kept", persistent=True)
    env.run(show, persistent=True, user="nobody")
    env.run(show, shell="dash")
    env.start("read -r line; echo $line >/etc/typed", name="asks", tty=True)
    env.send_input("asks", "by hand\n")
    eventually(lambda: env.log()[-1].details.get("ended") == "asks")
    env.run(f"cd ..; {show}", persistent=True)

    result = env.replay(name="again")

    assert result.first_difference is None, result
    assert project.get("again").run("cat /etc/seen /etc/typed").stdout.splitlines() == [
        "bash,/workdir/src,kept,nobody",
        ",/workdir,,root",
        "bash,/workdir,kept,root",
        "by hand",
    ]


def test_a_process_left_running_is_stopped_where_it_was(env):
    (name,) = env.run("sleep 600 >/dev/null 2>&1 & echo $! >/tmp/pid").left_running
    env.run("kill -0 $(cat /tmp/pid)")
    env.stop(name)
    assert env.run("kill -0 $(cat /tmp/pid)").exit_code == 1

    assert env.replay().first_difference is None


def test_a_set_up_that_ran_in_sh_does_so_again():
    config = Config(install=("make",))

    def shell(*programs):
        creation = step(0, processes=[Process([each, "-c", "make"]) for each in programs])
        return with_recorded_shell(config, creation).shell

    assert (shell("sh"), shell("bash", "sh"), shell()) == ("sh", None, None)


def test_a_difference_is_found_whatever_the_files_name(env):
    env.run(["sh", "-c", 'date +%N | tee "$0" /etc/"$0" "$1"', os.fsdecode(b"caf\xe9"), r"\xe8"])

    (step,) = env.replay().steps

    assert step.differences == [
        rf"{name} differs" for name in (r"/etc/caf\xe9", r"\xe8", r"caf\xe9")
    ]


def test_an_installers_bookkeeping_is_no_difference_but_a_packages_file_is(env):
    packages = "/srv/site-packages"
    notes = [
        f"{packages}/a-1.dist-info/RECORD",
        f"{packages}/a-1.dist-info/uv_cache.json",
        "/srv/node_modules/.modules.yaml",
        "/root/.local/share/pnpm/store/v3/files/09/0a67-index.json",
        "/root/.cargo/.global-cache",
    ]
    for paths in (notes, [*notes, f"{packages}/a/RECORD"]):
        env.run(f"for p in {' '.join(paths)}; do mkdir -p ${{p%/*}}; date +%N > $p; done")

    steps = env.replay().steps

    assert [each.differences for each in steps] == [[], [f"{packages}/a/RECORD differs"]]
