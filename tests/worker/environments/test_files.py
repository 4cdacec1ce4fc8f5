import pytest

from hutch.errors import InvalidInput, NotFound
from hutch.sdk.project import context_of


def test_everything_is_there_after_the_worker_restarts(own_home, project, env):
    env.run("echo a > /etc/own; mkdir .venv; echo b > .venv/x; ln -s /etc/own link; rm README.md")
    listing = "ls -lAR --time-style=full-iso src .venv link /etc/own; ls"
    before = env.run(listing).stdout
    context_of(project).workers.stop()
    assert env.run(listing).stdout == before
    assert env.read("link") == "a\n"


def test_a_second_make_does_nothing(env):
    env.write("Makefile", "out: src/app.py\n\tcp $< $@\n")
    assert "cp" in env.run("make").stdout
    for number in range(30):  # Enough for the layers to be merged.
        env.write(f"filler/{number}", "")
    assert "up to date" in env.run("make").stdout
    assert env.run("gzip out").exit_code == 0


def test_an_old_folder_is_renamed_with_its_modes_and_times(env):
    env.run("mkdir -p a/b/c; echo x > a/b/c/f; chmod 750 a/b; touch -d 2001-01-01 a/b/c/f a/b")
    look = "cd {}; find . -mindepth 1 -printf '%p %m %T@\\n' | sort"
    before = env.run(look.format("a")).stdout
    assert env.run(["python3", "-c", "import os; os.rename('a', '/tmp/z')"]).exit_code == 0
    assert env.run(look.format("/tmp/z")).stdout == before
    assert "a" not in [entry.name for entry in env.list_files()]


def test_file_tools_and_commands_are_one_user(env):
    env.write("new/run.sh", "echo ran")
    assert env.run("chmod +x new/run.sh; ./new/run.sh; stat -c %u new/run.sh").stdout == "ran\n0\n"
    env.edit("/workdir/new/run.sh", "ran", "edited")
    assert env.run("./new/run.sh").stdout == "edited\n"
    assert env.read("new/run.sh", step=1) == "echo ran"


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda env: env.read("missing"), NotFound, "no file missing"),
        (lambda env: env.read("src"), InvalidInput, "is a folder"),
        (lambda env: env.read("pipe"), InvalidInput, "not a regular file"),
        (lambda env: env.write("pipe", "x"), InvalidInput, "not a regular file"),
        (lambda env: env.write("README.md/x", ""), InvalidInput, "below a file"),
        (lambda env: env.write("", ""), InvalidInput, "not a path"),
        (lambda env: env.edit("README.md", "absent", ""), NotFound, "was not found"),
        (lambda env: env.edit("README.md", "", "x"), InvalidInput, "is empty"),
        (lambda env: env.delete_file("missing"), NotFound, "no file missing"),
        (lambda env: env.search("("), InvalidInput, "cannot search"),
        (lambda env: env.read("README.md", step=9), NotFound, "steps are 0 to 1"),
    ],
)
def test_a_bad_path_is_explained_and_makes_no_step(env, call, error, words):
    env.run("mkfifo pipe")
    with pytest.raises(error, match=words):
        call(env)
    assert env.inspect().step == 1


def test_search_follows_gitignore_and_runs_nothing_from_inside(env, tmp_path):
    env.run(f"git config core.fsmonitor 'touch {tmp_path}/ran'; echo skipped >> .gitignore")
    for path in ("src/a.py", "b.txt", "skipped/c.py", "/opt2/d"):
        env.write(path, "one\nNeedle 2\n")

    def found(*args, **options):
        return [match.path for match in env.search(r"Needle \d", *args, **options)]

    assert found() == ["b.txt", "src/a.py"]
    assert found("src") == found(glob="*.py") == found("src/a.py") == ["src/a.py"]
    assert found("/opt2") == ["/opt2/d"]
    assert [(m.line, m.text) for m in env.search("needle", ignore_case=True, limit=1)] == [
        (2, "Needle 2")
    ]
    assert not (tmp_path / "ran").exists()


def test_a_path_too_deep_to_record_fails_its_step_only(env):
    script = "import os\nfor _ in range(30): os.mkdir('d' * 200); os.chdir('d' * 200)"
    with pytest.raises(InvalidInput, match="4,000 bytes"):
        env.run(["python3", "-c", script])
    assert env.run("ls").stdout.split() == ["README.md", "src"]
