import json

import pytest


@pytest.fixture
def leave(repo):
    """Leave in the repository what container-use does for an environment."""

    def leave(id, title, config=None, start="main"):
        repo.git("switch", "--quiet", "--detach", start)
        repo.git("commit", "--allow-empty", "-m", f"Create environment {id}: {title}")
        repo.write("src/app.py", f"work of {id}\n")
        (repo.path / "README.md").unlink()
        tip = repo.commit("Rewrite the app")
        if config is not None:
            state = {"title": f"{title}, retitled", "container": "opaque", "config": config}
            repo.git("notes", "--ref=container-use-state", "add", "-m", json.dumps(state), tip)
        repo.git("update-ref", f"refs/remotes/container-use/{id}", tip)
        repo.git("switch", "--quiet", "main")
        return tip

    return leave


def test_branch_title_and_config_come_over(repo, cli, project, leave):
    config = {"base_image": "host", "setup_commands": ["echo up >/set"], "env": ["A=a && b"]}
    tip = leave("fancy-mallard", "Fix it", config)
    repo.write("later.txt", "the user went on")
    repo.commit()

    listed = [{"id": "fancy-mallard", "title": "Fix it, retitled"}]
    assert cli("migrate", "--dry-run", "--json").json() == listed
    assert cli("migrate").stdout == "fancy-mallard\n"

    env = project.get("fancy-mallard")
    assert env.inspect().title == "Fix it, retitled"
    assert env.run('cat /set src/app.py; echo "$A"').stdout == "up\nwork of fancy-mallard\na && b\n"
    assert {each.path for each in env.changes().files} == {"README.md", "src/app.py"}
    assert (cli("migrate").stdout, len(project.list())) == ("", 1)
    assert cli("migrate", "--json").json() == []
    env.merge()
    assert tip in repo.git("rev-list", "HEAD")
    assert repo.read("later.txt") == "the user went on"
    assert tip in repo.git("rev-parse", "container-use/fancy-mallard")


def test_one_from_another_branch_and_without_a_note_keeps_its_start(repo, cli, project, leave):
    repo.git("switch", "--quiet", "--create", "feature")
    repo.write("feature.txt", "the user's")
    start = repo.commit()
    leave("plain-otter", "No note", start="feature")

    cli("migrate", "plain-otter")

    details = project.get("plain-otter").inspect()
    assert (details.title, details.base_commit) == ("No note", start)
    repo.git("update-ref", "-d", "refs/remotes/container-use/plain-otter")
    assert "src/app.py" in [each.path for each in project.get("plain-otter").changes().files]


def test_secrets_need_a_yes_and_one_failure_stops_no_other(cli, project, leave):
    leave("a-secret", "S", {"base_image": "host", "secrets": ["KEY=cmd://echo long-enough"]})
    leave("b-broken", "B", {"base_image": "host", "setup_commands": ["false"]})
    leave("c-plain", "P", {"base_image": "host"})

    done = cli("migrate", check=False)

    assert (done.returncode, done.stdout) == (1, "c-plain\n")
    assert "secrets.KEY" in done.stderr
    assert cli("migrate", "a-secret", "--yes").stdout == "a-secret\n"
    assert {each.id for each in project.list()} == {"a-secret", "c-plain"}
