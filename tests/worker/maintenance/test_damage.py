"""`fsck` against each kind of damage, and what `--repair` makes of it."""

import os
import shutil
import subprocess

import pytest

from hutch.errors import NotFound
from hutch.sdk.project import context_of
from hutch.sdk.store import Store
from hutch.worker.maintenance.checksums import checksum
from tests.support.homes import scratch_home


@pytest.fixture(scope="module")
def damaged_home():
    with scratch_home() as folder:
        yield folder


@pytest.fixture
def home(home, damaged_home, monkeypatch):
    monkeypatch.setenv("HUTCH_HOME", str(damaged_home))
    return damaged_home


@pytest.fixture(autouse=True)
def state(home, project):
    """The tests share it, so each must end with a store that can be emptied."""
    yield home / "worker"
    for each in project.list():
        project.get(each.id).delete(force=True)
    shutil.rmtree(home / "worker/lost", ignore_errors=True)
    Store().collect()
    assert not any((home / "worker/history").iterdir())


def problems():
    return "\n".join(f"{fault.subject}: {fault.problem}" for fault in Store().check())


def repair():
    faults = Store().check(repair=True)
    assert faults and all(fault.repair for fault in faults), faults
    assert problems() == ""
    return " ".join(fault.repair for fault in faults)


def stored(state, path):
    """The one layer's copy of a file."""
    (found,) = state.glob(f"layers/*/{path}")
    return found


def test_a_workspace_is_put_right_from_git(repo, project, state):
    repo.configure('user = "1234"', trust=False)
    env = project.create()
    env.run("echo one > a; echo x > tool; chmod +x tool; ln -s a link; echo kept > build.log")
    env.run("rm README.md")
    context_of(project).workers.stop()
    stored(state, "workdir/a").write_text("two\n")
    stored(state, "workdir/tool").chmod(0o644)
    stored(state, "workdir/link").unlink()
    stored(state, "workdir/src/app.py").unlink()
    next(
        each for each in state.glob("layers/*/workdir/README.md") if each.is_char_device()
    ).unlink()
    assert "5 files (README.md, a, link, src/app.py, tool)" in problems()
    repair()
    script = "cat link build.log src/app.py; test -x tool -a ! -e README.md && touch a new src/new"
    result = env.run(script)
    assert (result.stdout, result.exit_code) == ('one\nkept\nprint("hello")\n', 0)
    assert env.step(3).kind == "recovery"
    assert project.create().read("src/app.py") == 'print("hello")\n'


def test_what_git_converts_or_leaves_out_is_no_damage(repo, project, monkeypatch):
    monkeypatch.setenv("TOKEN", "a-value-to-keep-out-of-git")
    repo.write(".gitattributes", "*.bat eol=crlf\n*.bin filter=lfs\n*.id ident\n")
    repo.write("run.bat", "a\nb\n")
    repo.write("name.id", "$Id$\n")
    repo.write("private/key", "hidden")
    repo.configure('files.hidden = ["private"]\nsecrets.TOKEN = { from = "env://TOKEN" }')
    env = project.create()
    env.run("echo large > data.bin; rm src/app.py; truncate -s 101M README.md")
    env.write(".gitignore", "src/\n# a-value-to-keep-out-of-git")
    env.run("echo src >> .git/info/exclude; echo back > src/app.py; rm .gitattributes")
    assert problems() == ""


def test_a_path_left_out_of_git_excuses_no_other_file(env, state):
    env.run("echo one | tee a git")
    assert env.run("truncate -s 101M x").step.left_out[0].path == "x"
    assert problems() == ""
    for name in ("a", "git"):  # Both occur in the sentence that tells people about x.
        stored(state, f"workdir/{name}").write_text("two\n")
    assert "2 files (a, git)" in problems()


def test_a_change_outside_git_is_told_by_its_checksum(project, env, state):
    env.run("echo one | tee /outside tracked")
    env.run("echo two > /later")
    assert problems() == ""
    stored(state, "outside").write_text("eno\n")
    assert "files that its steps wrote have changed" in problems()
    assert "From step 1 on" in repair()
    assert env.run("cat tracked /later").stdout == "one\ntwo\n"
    with pytest.raises(NotFound, match="no longer held"):
        env.rewind(1)


@pytest.mark.parametrize("damage", ["missing", "emptied"])
def test_a_lost_layer_costs_no_tracked_file(project, env, state, damage):
    env.run("echo one | tee /outside first")
    env.run("echo two > second")
    shutil.rmtree(layer := stored(state, "outside").parent)
    if damage == "emptied":
        layer.mkdir()
    assert env.id in problems()
    repair()
    assert env.run("cat first second").stdout == "one\ntwo\n"


def test_a_damaged_checkout_is_made_again_under_the_steps(project, env, state):
    env.run("echo kept > /outside")
    assert problems() == ""
    stored(state, "workdir/.git/index").write_bytes(b"")
    assert "cache checkout: files in it have changed" in problems()
    repair()
    assert env.run("git status --short && cat /outside").stdout == "kept\n"


def test_a_damaged_image_is_fetched_again(repo, project, cli, state, busybox_tar):
    repo.configure(f'image = "rootfs:{busybox_tar}"')
    env = project.create()
    env.run("echo kept > /outside")
    assert problems() == ""
    name = env.start("sleep 600").name
    with (stored(state, "bin/busybox").parents[1] / "etc/passwd").open("a") as file:
        file.write("\n")
    assert "hutch stop" in cli("fsck", "--repair", check=False).stdout
    env.stop(name)
    said = cli("fsck", "--repair", check=False)
    assert said.returncode == 1 and f"`hutch image pull rootfs:{busybox_tar}`" in said.stdout
    cli("image", "pull")
    repair()
    assert env.run("cat /outside").stdout == "kept\n"


def test_git_objects_come_back_from_the_repository(project, env, state):
    env.write("a", "one")
    env.write("a", "two")
    env.diff()
    context_of(project).workers.stop()
    loose = sorted(state.glob("history/*/work.git/objects/??/*"))
    loose[0].unlink()
    loose[1].write_bytes(b"")
    loose[2].write_bytes(loose[3].read_bytes())
    os.truncate(next(state.glob("history/*/base.git/objects/pack/*.pack")), 100)
    assert "git cannot read 3 files" in problems()
    assert repair() == "Nothing was lost."
    assert env.run("git log --format=%s; cat a").stdout == "Start\ntwo"
    assert [step.kind for step in env.log()] == ["create", "write", "write", "command"]


def test_steps_of_which_git_has_no_copy_keep_their_files(repo, project, env, state):
    env.write("a", "one")
    env.diff()
    before = set(state.glob("history/*/work.git/objects/??/*"))
    env.run("echo two | tee /outside > a")
    env.run("rm README.md")
    context_of(project).workers.stop()
    for path in set(state.glob("history/*/work.git/objects/??/*")) - before:
        path.unlink()
    repo.path.rename(away := repo.path.with_name("away"))
    assert "Git lost steps 2 to 3" in repair()
    away.rename(repo.path)
    assert env.run("cat a /outside").stdout == "two\ntwo\n"
    assert [file.path for file in env.step(2).files] == ["README.md", "a"]


def test_a_missing_ref_is_set_again_and_costs_no_history(env, state):
    env.write("a", "one")
    for mend in (repair, Store().collect):
        for ref in state.glob(f"history/*/work.git/refs/*/{env.id}"):
            ref.unlink()
        assert "a ref of it is missing" in problems()
        mend()
        assert problems() == "" and len(env.log()) == 2


@pytest.mark.parametrize("is_running", [False, True])
def test_a_journal_that_was_cut_short_is_completed_from_git(project, env, state, is_running):
    for number in "123":
        env.run(f"echo {number} >> tracked")
    journal = next(state.glob("environments/*/*/steps.jsonl"))
    for lines in (2, 0):
        if not is_running:
            context_of(project).workers.stop()
        journal.write_bytes(b"".join(journal.read_bytes().splitlines(True)[:lines]) + b'{"st')
        if is_running or not lines:
            repair()
        assert env.read("tracked") == "1\n2\n3\n" and problems() == ""
    assert [step.kind for step in env.log()][:4] == ["create", *["command"] * 3]


def test_an_unreadable_environment_is_set_aside_with_its_branch(repo, project, env, state):
    env.write("a", "one")
    env.diff()
    context_of(project).workers.stop()
    next(state.glob("environments/*/*/environment.json")).write_text("{")
    assert "moved to lost/" in repair()
    assert repo.git("show", f"hutch/{env.id}:a") == "one"


def test_leftovers_are_no_fault_and_gc_takes_them(project, env, state):
    context_of(project).workers.stop()
    work = next(state.glob("history/*/work.git"))
    files = [state / "layers/1-dead/f", state / "scratch/draft/f", state / "cache/.entry.123"]
    files += [work / "ref-0a", work / "objects/pack/tmp_pack", work / "objects/00/tmp_obj_1"]
    for path in files:
        path.parent.mkdir(exist_ok=True)
        path.write_text("half")
        os.utime(path, (1, 1))
    assert problems() == ""
    Store().collect()
    assert [path for path in files if path.exists()] == []


def test_a_checksum_survives_a_copy_and_skips_holes(tmp_path):
    (layer := tmp_path / "layer").mkdir()
    with open(layer / "huge", "wb") as file:
        file.write(bytes(3 << 20) + b"data")
        file.truncate(1 << 40)
    subprocess.run(["cp", "-r", "--sparse=always", layer, tmp_path / "copy"], check=True)
    assert checksum(layer) == checksum(tmp_path / "copy")
    with open(layer / "huge", "r+b") as file:
        os.pwrite(file.fileno(), b"x", 1 << 39)
    assert checksum(layer) != checksum(tmp_path / "copy")


def test_a_repair_forgets_what_a_damaged_tree_seemed_to_hold(project, env, state):
    env.write("a", "one")
    env.diff()
    record = env.inspect().record
    tree, other = (
        next(state.glob(f"history/*/work.git/objects/{oid[:2]}/{oid[2:]}"))
        for oid in context_of(project)
        .repository.git("rev-parse", f"{record}:0000/01", record)
        .split()
    )
    context_of(project).workers.stop()
    tree.write_bytes(other.read_bytes())
    assert env.log()[1].kind == "unreadable"
    assert repair() == "Nothing was lost."
    assert env.log()[1].kind == "write"
