"""Each archive in stores/ holds a state folder and its repository, as a release left them.

They are never made again. A new format adds an archive with the same story.
"""

import json
import subprocess
from pathlib import Path

import pytest

import hutch
from hutch.worker.maintenance.stamp import FORMAT
from tests.support.commands import HUTCH, run_command

STORES = Path(__file__).with_name("stores")


def unpack(version, folder):
    archive = STORES / f"{version}.tar.gz"
    subprocess.run(["tar", "--xattrs", "--numeric-owner", "-xf", archive], cwd=folder, check=True)
    # Unpacked, the repository is a copy, which would get environments of its own.
    known = folder / "repo/.git/hutch/id"
    known.write_text(f"{known.read_text().split()[0]}\n0\n{folder}/repo/.git")
    # And what the archive holds is on disk.
    (folder / "home/worker/synced").write_text("1000")


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_released_store_opens_whole(own_home, version):
    unpack(version, folder := own_home.parent)
    with hutch.open(folder / "repo") as project:
        first, second = project.get("first"), project.get("second")
        details = first.inspect()
        assert (details.title, details.status) == ("Kept across releases", "paused")
        assert [step.kind for step in first.log()] == [
            "create",
            "write",
            "write",
            "delete",
            "message",
        ]
        assert [first.read(path) for path in ("/from-image", "/outside")] == ["image\n", "kept\n"]
        assert "README.md" not in [entry.name for entry in first.list_files()]
        assert "+two" in second.diff()

        if version >= 2:  # It has deltas, and a journal in segments.
            third, lines = project.get("third"), [f"{number}\n" for number in range(120)]
            assert third.read("/log") == " " * 200_000 + "".join(lines)
            assert third.fork(5).read("/log") == " " * 200_000 + "".join(lines[:4])

        second.configure(image="host")
        assert second.run("echo $GREETING; cat notes.txt").stdout == "hello\ntwo\n"
        second.rewind(1)
        assert second.read("notes.txt") == "one\n"
        first.merge()
    assert (folder / "repo/notes.txt").read_text() == "one\n"
    assert hutch.Store().check() == []
    assert json.loads((own_home / "worker/store.json").read_text())["format"] == FORMAT


@pytest.mark.root
@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_released_store_opens_on_a_full_disk_and_can_make_room(tmp_path, version):
    unpack(version, tmp_path)
    (disk := tmp_path / "disk").mkdir()
    run_command(["mkfs.ext4", "-q", "-m0", "-b1024", image := tmp_path / "disk.img", "64M"])
    script = f"""
        mount -o loop {image} {disk}; export HUTCH_HOME={disk}/home HUTCH_MIN_FREE_GB=0
        trap '$HUTCH worker stop' EXIT
        cp -a {tmp_path}/home {disk}
        mkdir {disk}/filler; cat /dev/zero > {disk}/filler/big; sync -f {disk}
        n=0; while mkdir {disk}/filler/$((n+=1)); do :; done
        set -e
        $HUTCH list; $HUTCH delete --force second; $HUTCH gc; $HUTCH worker stop
        rm -r {disk}/filler; sync -f {disk}
        cat $HUTCH_HOME/worker/store.json; $HUTCH diff first; $HUTCH fsck
    """
    argv = ["unshare", "--mount", "sh", "-c", script]
    said = run_command(argv, cwd=tmp_path / "repo", env={"HUTCH": HUTCH}).stdout
    assert "Kept across releases" in said and "+one" in said
    assert f'"format":{FORMAT}' in said and "migrating" not in said
    assert said.endswith("The store is whole.\n")
