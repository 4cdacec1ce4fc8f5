import pytest
from markdown_it import MarkdownIt

from hutch.core.records import ModelTurn
from hutch.errors import AlreadyExists, InvalidInput
from hutch.sdk.activity import record_model_turn
from tests.support.forges import GitHub, GitLab
from tests.support.sample_records import CONTROLS, HOSTILE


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


def test_text_from_inside_is_only_ever_code(online, site):
    record_model_turn(online, ModelTurn(prompt=HOSTILE))
    online.write(HOSTILE.replace("/", "")[:60], "x", explanation=HOSTILE)
    online.run(["sh", "-c", f"curl {site.url('api.test')} {site.url('other.test')}", HOSTILE])

    description = online.pull_request(dry_run=True).description

    blocks = MarkdownIt().parse(description)
    tokens = [*blocks, *(child for block in blocks for child in block.children or ())]
    assert not [token for token in tokens if "html" in token.type or token.type == "image"]
    prose = "".join(token.content for token in tokens if token.type == "text")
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
