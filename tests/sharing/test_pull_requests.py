import os

import pytest
from markdown_it import MarkdownIt

import hutch
from hutch.core.records import ModelTurn
from hutch.errors import AlreadyExists, InvalidInput, Refused
from hutch.sdk.activity import record_model_turn
from tests.support.forges import GitHub, GitLab
from tests.support.sample_records import CONTROLS, HOSTILE
from tests.support.tools import tool


@pytest.mark.slow
@pytest.mark.parametrize("kind", [GitHub, GitLab])
def test_the_real_program_opens_and_updates_a_request(kind, repo, remote, project, cli, site):
    repo.configure('[checks]\nthere = "test -e a.txt"', trust=False)
    forge = kind(site, repo.path.with_name("forge"))
    # Git goes to the bare repository, and the forge's program sees the address.
    repo.git("remote", "set-url", "origin", forge.address)
    repo.git("remote", "add", "forge", forge.address.removesuffix(".git"))
    repo.git("config", f"url.{remote.path}.insteadOf", forge.address)
    repo.git("push", "--quiet", "origin", "main")
    env = project.create("--Add two files", name="e")
    env.write("a.txt", "a", explanation="Add the first")
    env.write("b.txt", "b", explanation="Add the second")

    assert cli("pr", "e", env=forge.variables).stdout == f"{forge.url}\n"

    (request,) = forge.requests
    assert [request[key] for key in ("title", "branch", "base")] == [
        "--Add two files",
        "hutch-e",
        "main",
    ]
    assert "Add the first" in request["description"]
    assert "passed: `there`" in request["description"]
    assert remote.git("log", "--format=%s", "main..hutch-e") == "--Add two files"
    assert remote.git("diff", "--name-only", "main", "hutch-e") == "a.txt\nb.txt"

    env.delete_file("a.txt")
    done = cli("pr", "e", env=forge.variables)
    assert done.stdout == f"{forge.url}\n" and "the check there fails" in done.stderr
    assert len(forge.requests) == 1 and "**failed**: `there`" in request["description"]
    assert remote.git("diff", "--name-only", "main", "hutch-e") == "b.txt"

    remote.git("update-ref", "refs/heads/main", "hutch-e")
    repo.git("pull", "--quiet", "origin", "main")
    forge.merged.append(forge.requests.pop())
    env.run("echo c > c.txt; git add c.txt; git commit -m 'Add c'")
    for text in ("First", "Second"):
        env.run(f"echo {text} > c.txt; git commit -m {text} c.txt")
        cli("pr", "e", "--commits", "--no-checks", "--body", text, env=forge.variables)
        assert [each["description"] for each in forge.requests] == [text]
    assert "**failed**: `there`" in request["description"]
    assert remote.git("log", "--format=%s", "main..hutch-e") == "Second\nFirst\nAdd c"
    assert remote.git("diff", "--name-only", "main...hutch-e") == "c.txt"
    env.delete(force=True)
    assert repo.git("for-each-ref", "refs/hutch/proposed") == ""


@pytest.mark.slow
def test_an_ssh_alias_is_resolved_and_a_configured_hook_runs_only_if_asked(
    repo, remote, env, cli, site, tmp_path
):
    forge, ran = GitHub(site, repo.path.with_name("forge")), tmp_path / "ran"
    (tmp_path / "ssh").write_text("Host work\n  HostName github.localhost\n")
    repo.git("config", "core.sshCommand", f"ssh -F {tmp_path}/ssh")
    repo.git("remote", "set-url", "origin", "work:team/sample.git")
    repo.git("config", f"url.{remote.path}.insteadOf", "work:team/sample.git")
    env.write("a.txt", "a")
    repo.git("config", "hook.a=b.command", f"touch {ran} #")
    for event in ("pre-push", "reference-transaction", "post-index-change"):
        repo.git("config", "--add", "hook.a=b.event", event)
    variables = forge.variables | {"PATH": f"{tool('git').parent}:{os.environ['PATH']}"}

    assert cli("pr", env.id, env=variables).stdout == f"{forge.url}\n"
    assert not ran.exists()
    assert {seen.headers["host"] for seen in site.seen} == {"api.github.localhost"}
    cli("pr", env.id, "--hooks", "--title", "Other", env=variables)
    assert ran.exists()


def test_the_description_has_no_message_and_no_step_that_changed_nothing(env):
    env.run("true", explanation="Look around")
    env.say("Keep this between us")
    env.comment([hutch.Comment("README.md", 1, "Also between us")])
    env.write("a.txt", "a", explanation="Add the file")

    description = env.pull_request(dry_run=True).description

    assert "Add the file" in description
    assert not any(text in description for text in ("between us", "true", "Look around"))
    with pytest.raises(InvalidInput, match="64 KB"):
        env.pull_request(dry_run=True, body="x" * 70_000)


def test_what_lacks_a_clean_filter_is_neither_pushed_nor_checked_out(repo, remote, project):
    repo.git("config", "filter.crypt.clean", "tr a-z n-za-m")
    repo.git("config", "filter.crypt.smudge", "tr a-z n-za-m")
    repo.write(".gitattributes", "*.key filter=crypt\n")
    repo.commit()
    env = project.create()
    env.run("echo plain > a.key; git add a.key; git commit -m Key; echo more > b")

    for refused in (env.push, env.checkout):
        with pytest.raises(Refused, match=r"a\.key"):
            refused()
    for commits in (False, True):
        request = env.pull_request(dry_run=True, commits=commits)
        tip = request.commit
        assert "plain" not in request.description + repo.git("log", tip)
        assert repo.git("cat-file", "blob", f"{tip}{'^' * commits}:a.key") == "cynva"

    repo.git("config", "filter.tidy.clean", "cat")
    repo.write(".gitattributes", "*.key filter=tidy\n")
    repo.commit()
    project.progress = (said := []).append
    env.checkout()
    assert said == ["The branch's commits hold a.key without your clean filter."]


def test_the_files_that_run_by_themselves_are_named(repo, project):
    env = project.create()
    env.run("mkdir -p .github/workflows; touch .github/workflows/ci.yml .envrc plain")

    assert sorted(env.pull_request(dry_run=True).autorun) == [".envrc", ".github/workflows/ci.yml"]
    said = repo.cli("pr", env.id, "--dry-run").stderr
    assert "Runs on your machine or in CI" in said and ".envrc" in said


def test_text_from_inside_is_only_ever_code(online, site):
    record_model_turn(online, ModelTurn(prompt="between us"))
    online.write(HOSTILE.replace("/", "")[:60], "x", explanation=HOSTILE)
    online.run(["sh", "-c", f"curl {site.url('api.test')} {site.url('other.test')}", HOSTILE])

    description = online.pull_request(dry_run=True).description

    blocks = MarkdownIt().parse(description)
    tokens = [*blocks, *(child for block in blocks for child in block.children or ())]
    assert not [token for token in tokens if "html" in token.type or token.type == "image"]
    prose = "".join(token.content for token in tokens if token.type == "text")
    assert "between us" not in description
    assert "@" not in prose and "script" not in prose
    assert not set(CONTROLS) & set(description) and "\n/" not in description
    assert f"`api.test:{site.port}`\n" in description
    assert f"`other.test:{site.port}` (refused)" in description


def test_the_users_uncommitted_work_is_not_published(repo, project):
    repo.write("private.txt", "unfinished")
    env = project.create(dirty=True)
    env.write("a.txt", "a")

    commit = env.pull_request(dry_run=True).commit

    assert repo.git("diff", "--name-only", "main", commit) == "a.txt"


def test_after_a_sync_the_commit_stands_on_the_newer_one(repo, env):
    env.write("a.txt", "a")
    repo.write("newer.txt", "")
    newer = repo.commit()
    env.sync()

    assert repo.git("rev-parse", f"{env.pull_request(dry_run=True).commit}^") == newer


@pytest.mark.slow
def test_no_branch_of_anybody_else_is_replaced(repo, remote, env):
    with pytest.raises(InvalidInput, match="no changes"):
        env.pull_request()
    env.write("a.txt", "a")
    repo.git("push", "--quiet", "origin", "main:theirs")

    with pytest.raises(AlreadyExists):
        env.pull_request(branch="theirs")
    with pytest.raises(InvalidInput):
        env.pull_request(branch="a..b")
    assert remote.git("rev-parse", "theirs") == repo.git("rev-parse", "main")
