"""Telling whether the user's files are as they were committed."""

import pytest

from hutch.client.git import working_files
from hutch.client.git.trees import entries_at
from hutch.sdk.project import context_of
from tests.support.commands import run_command


@pytest.mark.parametrize("many", [1, 500], ids=["from the index", "by hashing"])
def test_every_kind_of_edit_is_seen(repo, project, monkeypatch, many):
    monkeypatch.setattr(working_files, "_MANY_FILES", many)
    repository = context_of(project).repository
    files = entries_at(repository, "HEAD", ["README.md", "src/app.py", "absent"])
    for edit, undo in {
        "echo >> README.md": "",
        "echo >> README.md; git add README.md": "",
        "rm README.md": "",
        "chmod +x README.md": "",
        "touch absent": "rm absent",
        "mv src real; ln -s real src": "rm -r src real",
        "git update-index --assume-unchanged README.md; echo >> README.md": (
            "git update-index --no-assume-unchanged README.md"
        ),
    }.items():
        assert working_files.are_exactly(repository, files)
        run_command(["sh", "-ec", edit], cwd=repo.path)
        assert not working_files.are_exactly(repository, files), edit
        run_command(["sh", "-ec", f"{undo}\ngit reset --hard"], cwd=repo.path)
