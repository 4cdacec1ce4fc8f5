"""The tutorial and each page's first example run as they are printed. See `pages.py`."""

import pytest

from tests.docs.pages import run_examples
from tests.support.cache import CHECKOUT
from tests.support.scripted_model import Call

# Pages whose first example needs only a git repository.
SELF_CONTAINED = [
    "acp",
    *("agents", "bounds", "cli", "configuration", "container-use", "functions", "git", "images"),
    *("live", "python", "records", "review", "secrets", "security", "shell", "storage"),
    *("checks", "compose", "services", "devcontainers", "ssh"),
]
# Pages that have a test of their own below.
WITH_OWN_TEST = ["ci", "databases", "docker", "models", "tutorial"]
NOT_RUN = {
    "architecture": "it has no example",
    "python-reference": "it has no example",
    "evaluations": "it needs the harnesses; tests/adapters runs its examples",
    "frameworks": "it needs the frameworks; tests/adapters runs its examples",
    "review-page": "it serves until it is stopped; tests/review runs the same command",
    "runners": "it needs an SSH server; tests/client/runners runs the same commands",
    "scaling": "it runs a benchmark",
    "speed": "it runs the benchmarks",
}


def page(name):
    return (CHECKOUT / f"docs/{name}.md").read_text()


def introduction(name):
    return page(name).partition("\n## ")[0]


@pytest.fixture(autouse=True)
def reader(monkeypatch, tmp_path_factory, own_home):
    """The pages' examples are those of a git user named Ada, who has no environments yet."""
    config = tmp_path_factory.mktemp("git") / "config"
    config.write_text("[user]\nname = Ada\nemail = ada@example.com\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(config))


@pytest.fixture
def repo(repo):
    repo.git("config", "--remove-section", "user")
    return repo


def test_no_page_is_overlooked():
    pages = [each.stem for each in CHECKOUT.glob("docs/*.md")]

    assert sorted(pages) == sorted([*SELF_CONTAINED, *WITH_OWN_TEST, *NOT_RUN])


@pytest.mark.slow
def test_the_tutorial(tmp_path):
    run_examples(page("tutorial"), tmp_path)


def test_the_readme(repo):
    readme = (CHECKOUT / "README.md").read_text()

    run_examples(readme.partition("\n## Use\n")[2].partition("\n## ")[0], repo.path)

    assert repo.git("show", "HEAD:greeting.txt") == "hello"
    assert repo.git("show", ":farewell.txt") == "goodbye"


@pytest.mark.parametrize("name", SELF_CONTAINED)
def test_the_first_example(name, repo):
    run_examples(introduction(name), repo.path)


@pytest.mark.slow
def test_the_first_example_of_docker(repo):
    run_examples(introduction("docker"), repo.path)


def test_the_first_example_of_models(repo, model, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", model.base_url)
    monkeypatch.setenv("OPENAI_API_KEY", "test-key")
    model.play(Call("file_write", target_file="fixed", contents=""))

    run_examples(introduction("models"), repo.path)

    assert repo.git("ls-tree", "--name-only", "hutch/fix", "fixed") == "fixed"


def test_the_first_example_of_ci(repo, model, monkeypatch, tmp_path):
    monkeypatch.setenv("JOB", "7")
    repo.git("init", "--quiet", "--bare", tmp_path / "origin")
    repo.git("remote", "add", "origin", tmp_path / "origin")
    repo.configure(f'[checks]\ntest = "test -e fixed"\n{model.config()}', trust=False)
    model.play(Call("file_write", target_file="fixed", contents=""))

    run_examples(introduction("ci"), repo.path)

    assert "Fix the failing test" in repo.read("report.html")
    assert repo.git("ls-remote", "origin", "refs/heads/hutch/ci-7")


def test_the_first_example_of_databases(repo, postgres, monkeypatch):
    monkeypatch.setenv("SHOP_DATABASE", postgres)

    run_examples(introduction("databases"), repo.path)


@pytest.mark.parametrize(
    "block",
    [
        "```console\n$ echo one\ntwo\n```",
        "```console\n$ echo one\n```",
        "```console\n$ false\n$ true\n```",
        "```sh\nfalse\ntrue\n```",
        "```python\nraise SystemExit(1)\n```",
        "No example.",
    ],
)
def test_a_wrong_example_is_noticed(block, tmp_path):
    with pytest.raises(AssertionError):
        run_examples(block, tmp_path)
