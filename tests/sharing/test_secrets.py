"""What a hand-over takes along: no secret, and nothing of the user's own without a yes."""

import subprocess

import pytest

from hutch.core.config import Config, Files
from hutch.errors import Refused

KEY = "sk-live-" + "91f4c2d7e6b5"


def everything_in(repository):
    dump = ("git", "cat-file", "--batch-all-objects", "--batch")
    return subprocess.check_output(dump, cwd=repository.path).decode(errors="replace")


@pytest.fixture
def with_dotenv(repo, project, remote):
    repo.write(".git/info/exclude", ".env\n")
    repo.write(".env.example", "DEV_TOKEN=not-secret-123\n")
    repo.commit("Add an example")
    repo.write(".env", f"API_KEY={KEY}\nDEV_TOKEN=not-secret-123\nHOST=localhost\n")
    config = Config(files=Files(include=(".env",)), env={"HEADER": f"Bearer {KEY}"})
    return project.create(f"Try {KEY}", name="a", config=config)


def test_an_included_key_is_masked_in_what_leaves(with_dotenv, remote):
    env = with_dotenv
    assert KEY in env.run("cat .env").stdout
    env.run(f"echo localhost not-secret-123 > notes; : {KEY}")

    assert "1 commit of yours" in env.push().notes[0]
    env.run("cat .env; touch more")
    env.push()

    pushed = everything_in(remote)
    assert KEY not in pushed and "API_KEY=***" in pushed and "HOST=localhost" in pushed
    request = env.pull_request(dry_run=True, checks=False)
    assert KEY not in env.report() + request.title + request.description
    assert KEY in env.output(1).stdout


def test_a_copy_of_an_included_key_stops_each_hand_over(with_dotenv, repo, remote, cli):
    env, head = with_dotenv, repo.git("rev-parse", "HEAD")
    env.run("cat .env; cp .env env.bak; echo fine > other; git add -A; git commit -qm Copy")
    assert KEY not in env.report()
    for hand_over in (env.push, env.merge, env.apply, env.pull_request):
        with pytest.raises(Refused, match=r"API_KEY from \.env in env\.bak"):
            hand_over()
    assert KEY not in everything_in(remote)
    assert (repo.git("rev-parse", "HEAD"), repo.git("status", "--porcelain")) == (head, "")
    assert [each.path for each in env.apply(["other"]).files] == ["other"]

    env.run("echo API_KEY= > env.bak")
    with pytest.raises(Refused, match=r"env\.bak"):
        env.push()
    with pytest.raises(Refused, match="holds a secret"):
        env.merge(rebase=True)
    assert "squashed" in env.merge().notes[0]
    assert KEY not in repo.git("log", "-p", "-m")

    cli("push", "a", "--allow-secrets")
    assert everything_in(remote).count(KEY) == 1


def test_push_names_uncommitted_files_and_messages_and_needs_a_yes(repo, project, remote, cli):
    repo.write("private.txt", "my private note\n")
    env = project.create(name="a", dirty=True)
    env.say("Between us")

    refused = cli("push", "a", check=False)
    assert refused.returncode and "--yes" in refused.stderr
    assert "uncommitted file private.txt" in refused.stderr and "Between us" in refused.stderr
    with pytest.raises(Refused):
        env.push(confirm=lambda question: False)
    assert "my private note" not in everything_in(remote)

    assert "private.txt" in cli("push", "a", "--yes").stderr
    assert "my private note" in everything_in(remote)


def test_a_secret_in_uncommitted_work_stops_a_push_but_no_merge(repo, project, remote):
    repo.configure('[secrets.TOKEN]\nfrom = "file://token.txt"')
    repo.write("token.txt", KEY)
    env = project.create(dirty=True)
    env.write("new", "new\n")
    with pytest.raises(Refused, match=r"own uncommitted .* TOKEN in token\.txt") as refused:
        env.push(confirm=lambda question: True)
    assert "hutch fork" not in str(refused.value)
    assert [each.path for each in env.merge().files] == ["new"]


def test_a_key_added_to_an_included_file_counts_too(with_dotenv, remote):
    env, added, written = with_dotenv, "nk_" + "Zt5Yu8Io2Pa4Sd6F", "nk_" + "Qw3Er7Ty1Ui9Op5A"
    env.run(f"echo NEW_API_KEY={added} >> .env; touch same-step")
    env.run("cat .env; echo x > x.txt")
    env.write(".env", f"NEW_API_KEY={written}\n")
    env.run("cat .env; touch more")
    env.push()
    pushed = everything_in(remote)
    assert "NEW_API_KEY=***" in pushed
    assert not any(each in pushed for each in (KEY, added, written))

    fork = env.fork()
    fork.run("cp .env copy")
    with pytest.raises(Refused, match=r"NEW_API_KEY from \.env in copy"):
        fork.push()


def test_a_rotated_secret_stays_a_secret(own_home, repo, project, remote, cli, tmp_path):
    other = "ot_" + "Lk8Jh2Gf6Ds4Az0X"
    (tmp_path / "token").write_text(KEY)
    (tmp_path / "other").write_text(other)
    repo.configure(
        'setup = ["echo login $OTHER > /etc/login"]\n'
        f'[secrets.TOKEN]\nfrom = "file://{tmp_path}/token"\n'
        f'[secrets.OTHER]\nfrom = "file://{tmp_path}/other"'
    )
    project.create(name="a").run("echo $TOKEN > t.txt; echo $TOKEN | base64 > /var/encoded")
    cli("worker", "stop")
    (tmp_path / "token").write_text("sk-live-" + "0a1b2c3d4e5f")
    (tmp_path / "other").write_text("ot_" + "Mn1Bv5Cx9Za3Sd7F")

    cli("fork", "a", "--name", "b")
    for name in "ab":
        script = "cat t.txt /etc/login /var/encoded; echo >> t.txt; cp /etc/login .; touch fine"
        assert cli("exec", name, "-c", script).stdout == "***\nlogin ***\n***\n"
        cli("push", name)
    cli("merge", "a")
    assert project.create().run('grep -c "$OTHER" /etc/login; cat /etc/login').stdout == (
        "1\nlogin ***\n"
    )

    assert "fine" in repo.git("ls-files")
    stored = "".join(each.read_text() for each in own_home.rglob("environment.json"))
    assert "secret_places" in stored
    for text in (everything_in(remote), everything_in(repo), stored):
        assert KEY not in text and other not in text
