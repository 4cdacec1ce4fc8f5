"""An agent's own use of git, on a real project with a submodule."""

import shutil

from tests.support.mcp_client import connect
from tests.support.repos import Repo
from tests.support.tools import source_distribution

FORMATTING = "src/click/formatting.py"
INDENT = "self.current_indent += self.indent_increment"
OWN, USERS = f"{INDENT} or 2", f"{INDENT}  # In columns."
BOTH = f"{OWN}  # In columns."


def test_an_agent_rebases_resolves_a_conflict_and_hands_over_two_commits(home, tmp_path):
    repo = Repo(shutil.copytree(source_distribution("click"), tmp_path / "click"))
    manual = Repo(shutil.move(repo.path / "docs", tmp_path / "manual"))
    manual.commit("Import the manual")
    repo.git("-c", "protocol.file.allow=always", "submodule", "add", str(manual.path), "docs")
    repo.commit("Import click")

    with connect(repo.path) as agent:
        name = agent.create("Indent by default")

        def run(command):
            result = agent.call("run_cmd", name, command=f"set -e; {command}")
            assert "exit code" not in result, result
            return result

        agent.call("file_edit", name, target_file=FORMATTING, search_text=INDENT, replace_text=OWN)
        run("git commit -qam 'Indent by two if no step is set' -m 'Zero hid the nesting.'")
        agent.call("file_write", name, target_file="tests/test_indent.py", contents="# To do\n")
        run("git add tests; git commit -qm 'Start a test' --author 'Agent <agent@example.com>'")

        manual.write("indent.rst", "Indentation\n")
        page = manual.commit("Explain indentation")
        repo.git("-C", "docs", "pull", "-q")
        repo.write(FORMATTING, repo.read(FORMATTING).replace(INDENT, USERS))
        moved = repo.commit("Name the unit")

        stopped = run("git fetch -q; git rebase origin/main || git status -s")
        assert f"UU {FORMATTING}" in stopped
        refused = repo.cli("merge", name, "--rebase", check=False)
        assert refused.returncode and "rebase" in refused.stderr
        assert repo.git("rev-parse", "HEAD") == moved

        run(f"git checkout --ours {FORMATTING}")
        agent.call("file_edit", name, target_file=FORMATTING, search_text=USERS, replace_text=BOTH)
        run(f"git add {FORMATTING}; GIT_EDITOR=true git rebase --continue")
        assert "Indentation" in run("git submodule update; cat docs/indent.rst")
        assert "## main...origin/main [ahead 2]" in run("git diff --exit-code HEAD; git status -sb")

    repo.cli("merge", name, "--rebase")

    assert repo.git("rev-parse", "HEAD~2") == moved
    layout = ("--reverse", "--format=%an: %B", "--name-only")
    assert [*filter(None, repo.git("log", *layout, f"{moved}..").split("\n"))] == [
        "Test: Indent by two if no step is set",
        "Zero hid the nesting.",
        FORMATTING,
        "Agent: Start a test",
        "tests/test_indent.py",
    ]
    assert BOTH in repo.read(FORMATTING) and repo.git("rev-parse", "HEAD:docs") == page
    assert repo.git("status", "-s") == ""
    repo.cli("delete", name)
