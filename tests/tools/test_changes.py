"""An editor that writes the changes with its own tools."""

import base64
import json
import os

import pytest

WORK = r"""
rm README.md; mkdir README.md; echo folder >README.md/inside
sed -i 's/^\(.*00\)$/\1 changed/' long.txt; echo 'print("more")' >>src/app.py
seq 9000 | sed 's/$/"é/' >'new é.txt'; head -c 20000 /dev/urandom >image.bin; : >empty
printf '#!/bin/sh\r\n' >tool; chmod +x tool; ln -s src/app.py link
"""


def read_pages(agent, name, **arguments):
    cursor = ""
    while cursor is not None:
        text = agent.call("changes", name, cursor=cursor, **arguments)
        assert len(text.encode()) < 11_000
        yield (page := json.loads(text))
        cursor = page.get("next")


def write(root, entry):
    path = root / entry["path"]
    if entry["change"] == "deleted":
        return path.unlink()
    path.parent.mkdir(exist_ok=True)
    if entry.get("link"):
        return path.symlink_to(entry["contents"])
    if "edits" in entry:
        for edit in entry["edits"]:
            assert path.read_text().count(edit["search"]) == 1
            path.write_text(path.read_text().replace(edit["search"], edit["replace"]))
    else:
        with path.open("ab" if entry.get("continued") else "wb") as file:
            is_text = "contents" in entry
            file.write(entry["contents"].encode() if is_text else base64.b64decode(entry["base64"]))
    return os.chmod(path, 0o755 if entry.get("executable") else 0o644)


@pytest.mark.parametrize("format", ["whole", "edits", "diff"])
def test_writing_them_gives_the_tree_that_apply_gives(agent, repo, project, format):
    repo.write("long.txt", "".join(f"line {number}\n" for number in range(3000)))
    repo.commit()
    name = agent.create()
    agent.call("run_cmd", name, command=WORK)

    pages = []
    for page in read_pages(agent, name, format=format):
        pages.append(page)
        for entry in page["files"] if format != "diff" else ():
            write(repo.path, entry)
    if format == "diff":
        repo.git("apply", input="".join(page.get("diff", "") for page in pages))

    assert len(pages) > 1
    assert any("edits" in entry for page in pages for entry in page["files"]) == (format == "edits")
    repo.git("add", "--all")
    written = repo.git("write-tree")
    repo.git("reset", "--hard")
    project.get(name).apply()
    assert repo.git("write-tree") == written


def test_a_file_that_the_user_has_changed_since_is_flagged(agent, call, repo):
    call("run_cmd", command="echo theirs | tee -a README.md src/app.py")
    repo.write("README.md", "mine\n")

    assert agent.json("changes", call.id, format="names")["files"] == [
        {"path": "README.md", "change": "modified", "changed_by_user": True},
        {"path": "src/app.py", "change": "modified"},
    ]
    assert len(agent.json("changes", call.id, paths=["src"])["files"]) == 1
    assert "no cursor" in call.error("changes", cursor="7:3")
