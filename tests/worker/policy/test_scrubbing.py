import pytest

from hutch.core.config import Config, Secret, Service
from tests.support import eventually


@pytest.mark.parametrize("value", ["add", "added", "dde"])
def test_a_secret_that_is_part_of_a_fixed_word_leaves_the_record_readable(
    project, monkeypatch, value
):
    monkeypatch.setenv("WORD", value)
    env = project.create(config=Config(secrets={"WORD": Secret(source="env://WORD")}))

    assert env.run("touch new; echo $WORD").stdout == "***\n"

    step = env.log()[-1]
    assert (step.kind, step.actor) == ("command", "user")
    assert [(each.path, each.change) for each in step.files] == [("new", "added")]


def with_secret(project, monkeypatch, value, title="", **config):
    monkeypatch.setenv("WORD", value)
    secrets = {"S": Secret(source="env://WORD")}
    return project.create(title, config=Config(secrets=secrets, **config))


def test_a_secret_with_a_space_is_in_no_record_title_or_message(repo, project, cli, monkeypatch):
    env = with_secret(project, monkeypatch, "one two", "Use one two")
    step = env.run("/bin/echo $S").step
    assert ["/bin/echo", "***", "***"] in [each.argv for each in step.processes]
    assert env.run('echo "$S" | base64; printf %s "$S" | od -An -tx1').stdout == "***\n ***\n"

    env.run(f"touch a; : {'x' * 54} one two and more")
    env.fork(title="Also one two")
    env.fork(title="Cut at one tw…")

    assert sorted(each.title for each in project.list()) == ["Also ***", "Cut at ***…", "Use ***"]
    assert "one two" not in env.report() + cli("log", env.id, "--json").stdout
    assert "one" not in repo.git("log", "--format=%B", "-1", f"hutch/{env.id}")


def test_a_secret_of_one_character_damages_no_field_and_no_file(repo, project, monkeypatch):
    env = with_secret(project, monkeypatch, "1")
    assert env.run("echo $S | tee v$S.txt /tmp/v$S").stdout == "***\n"

    created, step = env.log()
    assert step.commit == env.inspect().commit
    assert created.details["base_commit"] == repo.git("rev-parse", "HEAD").strip()
    assert created.details["image"] == env.inspect().image
    assert [each.path for each in step.files] == ["v1.txt"]
    assert "/tmp/v1" in [each.path for each in step.other_files]
    assert "+1" in env.patch(1)


def test_a_value_that_the_users_file_has_already_does_not_hold_it_back(repo, project, monkeypatch):
    repo.write("compose.yml", "password: postgres\n")
    repo.commit("Add a service")
    env = with_secret(project, monkeypatch, "postgres")
    step = env.run("echo 'port: 5' >> compose.yml; echo $S | base64 > copy").step
    assert [each.path for each in step.files] == ["compose.yml"]
    assert [each.path for each in step.left_out] == ["copy"]


def test_a_restart_does_not_unmask_files(own_home, project, cli, monkeypatch):
    env = with_secret(project, monkeypatch, "s3cr3t-value")
    env.run("echo $S > /tmp/copy")
    cli("worker", "stop")
    assert env.read("/tmp/copy") == "***\n"


def test_a_secret_reaches_only_the_services_and_caches_that_name_it(project, monkeypatch):
    show = "printenv | grep -e ^S= -e ^PASSWORD= | rev; echo end; exec sleep 100"
    services = {
        "plain": Service(image="host", command=show),
        "named": Service(image="host", command=show, env={"PASSWORD": "pw-${S}"}),
    }
    cached = {"caches": ("/cache",), "install": ("mkdir -p /cache; echo $S >> /cache/seen",)}
    env = with_secret(project, monkeypatch, "ab$cd", services=services, **cached)

    def log(name):
        eventually(lambda: "end" in env.logs(name))
        return env.logs(name)

    assert log("plain") == "end\n"
    assert "PASSWORD=pw-ab$cd"[::-1] in log("named")
    assert project.create(config=Config(**cached)).read("/cache/seen") == "\n"
