"""A step's commit, with plain `git add -A` as the model. No container is needed."""

import os
import random
import shutil
import stat
import subprocess
import tracemalloc
from contextlib import suppress
from datetime import UTC, datetime

import pytest

from hutch.client.git.packs import build_pack
from hutch.client.git.repository import Repository
from hutch.core.config import Config, Files
from hutch.core.environments import Base, Identity
from hutch.core.records import MOST_LISTED, FileChange, Step
from hutch.errors import Damaged, Error
from hutch.worker.git import repack, staging
from hutch.worker.git.collection import Collection, remove_if_unused
from hutch.worker.git.history import Histories
from hutch.worker.git.store import Store
from hutch.worker.layers.store import LayerStore
from hutch.worker.layers.view import Change, View
from hutch.worker.maintenance.objects import damaged_files
from tests.support.repos import Repo

AUTHOR = Identity("Test", "test@example.com")
NAMES = ["a", "b.log", "a.b", "a-b", "a b é.txt", "d", "build", "#x", "*", "[a]", "n\nl", "\udcff"]
IGNORES = [
    *("*.log", "!b.log", "build/", "/d", "d/*", "!d/a", "**/a", "a/**", "d/**/a.b", "*", "!*/"),
    *("[a-c]", "[!a]", "\\#x", "#x", "\\*", "a?b", "\\[a]", "[[:alpha:]]", "a  ", "!a*", "*/d/"),
]
ATTRIBUTES = [
    *("* text=auto", "*.b text", "a -text", "d/* eol=crlf", "*.log binary", "a* ident", "a !text"),
    *('"a b *" text eol=lf', "[attr]plain text", "build/** plain", "* crlf=input", "d/ text"),
]
CONTENTS = [b"", b"x\n", b"x\r\ny\r\n", b"x\r\ny\n", b"\0\r\n", b"x\ry\r\n", b"$Id: x $\r\n"]


class Workspace:
    """A folder that is both a work tree of git's and the only layer of an environment."""

    def __init__(self, folder, *init_options):
        self.folder = folder
        self.repo = Repo(folder / "now/workdir", *init_options)
        self.path = self.repo.path
        self.repo.git("config", "core.checkStat", "minimal")
        self.repo.git("config", "core.trustctime", "false")
        self.commit = self.repo.commit()
        self.histories = Histories(folder / "history", LayerStore(folder))
        self.history = self.histories.of("project")
        with build_pack(Repository.discover(self.path), ["HEAD"]) as pack:
            self.history.store.receive("base", self.commit, *pack)
        self.seen = {path: facts for path, facts in listing(folder / "now") if "/.git" in path}
        (folder / "before").mkdir()

    def step(self, config=Config(), **options):  # noqa: B008
        now = dict(listing(self.folder / "now"))
        before, after = View([self.folder / "before"]), View([self.folder / "now"])
        changes = list(changes_between(self.seen, now))
        done = self.history.commit(
            self.commit,
            before,
            after,
            changes,
            config=config,
            author=AUTHOR,
            message="m",
            **options,
        )
        self.commit, self.seen = done.commit or self.commit, now
        shutil.rmtree(self.folder / "before")
        unread = shutil.ignore_patterns("objects", "hooks", "huge")
        shutil.copytree(self.folder / "now", self.folder / "before", symlinks=True, ignore=unread)
        return done

    def files(self):
        listed = self.history.store.work.run("ls-tree", "-r", "-z", self.commit)
        return [entry.split(b"\t", 1)[::-1] for entry in listed.split(b"\0")[:-1]]

    def names(self):
        return [os.fsdecode(name) for name, _ in self.files()]

    def files_by_git(self):
        """What `git add -A` would give. The index stays as it is."""
        index = self.folder / "index"
        index.unlink(missing_ok=True)
        with suppress(FileNotFoundError):
            shutil.copy2(self.path / ".git/index", index)
        options = {"cwd": self.path, "env": os.environ | {"GIT_INDEX_FILE": str(index)}}
        git = ("git", "-c", "core.safecrlf=false", "-c", "core.splitIndex=false")
        subprocess.run([*git, "add", "--all"], check=True, **options)
        tree = subprocess.check_output([*git, "write-tree"], text=True, **options).strip()
        listed = subprocess.check_output(["git", "ls-tree", "-r", "-z", tree], cwd=self.path)
        return [entry.split(b"\t", 1)[::-1] for entry in listed.split(b"\0")[:-1]]


def listing(top):
    for folder, folders, files in os.walk(top):
        for name in sorted({*folders, *files}):
            status = os.lstat(path := os.path.join(folder, name))
            if folder == f"{top}/workdir/.git" and name not in ("index", "info"):
                folders[:] = [each for each in folders if each != name]
                continue
            facts = None if stat.S_ISDIR(status.st_mode) else (status.st_mtime_ns, status.st_mode)
            yield os.path.relpath(path, top), facts


def changes_between(old, new):
    for path, facts in old.items():
        is_gone = path not in new or (facts is None) != (new[path] is None)
        if is_gone and new.get(os.path.dirname(path), 0) is None:
            yield Change(path, "deleted", facts is None)
    for path, facts in new.items():
        if old.get(path, 0) != facts:
            yield Change(path, "modified" if old.get(path) and facts else "added", facts is None)


@pytest.fixture
def workspace(home, tmp_path):
    made = Workspace(tmp_path)
    yield made
    made.histories.close()


def clear(path):
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def change_something(root, rng, clock):
    folder = root
    for name in rng.choices(["a", "d", "build"], k=rng.randrange(3)):
        if (folder := folder / name).is_symlink() or not folder.is_dir():
            clear(folder)
            folder.mkdir()
    action = rng.choice(["write"] * 6 + ["remove"] * 2 + ["link", "ignore", "ignore", "attributes"])
    path = folder / {"ignore": ".gitignore", "attributes": ".gitattributes"}.get(
        action, rng.choice(NAMES)
    )
    clear(path)
    if action == "remove":
        return
    if action == "link":
        path.symlink_to(rng.choice(["a", "nowhere"]))
    elif action == "write":
        # Unique, since a step does not notice a file that was only touched.
        path.write_bytes(b"%d" % next(clock) + rng.choice(CONTENTS))
        path.chmod(rng.choice([0o644, 0o755, 0o600, 0o654]))
    else:
        lines = rng.sample(IGNORES if action == "ignore" else ATTRIBUTES, rng.randrange(4))
        path.write_text(rng.choice(["\n", "\r\n"]).join([f"#{next(clock)}", *lines]))
    # Distinct and in the past, so that git looks again at the changed files and at no others.
    os.utime(path, (moment := next(clock), moment), follow_symlinks=False)


def use_git(root, rng):
    """One of the commands that change the index. It may well fail."""
    one, other = ("/".join(rng.choices(["a", "d", "build", "b.log"], k=k)) for k in (1, 2))
    path = rng.choice([one, other, "."])
    command = rng.choice(
        [
            ["add", "--all"],
            ["add", "--force", path],
            ["add", "--force", "--intent-to-add", path],
            ["add", "--renormalize", "."],
            ["rm", "-rf", "--cached", path],
            ["mv", "-f", *rng.sample([one, other], 2)],
            ["commit", "-m", "m"],
            ["reset"],
            ["update-index", rng.choice(["--index-version=4", "--split-index"])],
        ]
    )
    subprocess.run(["git", *command], cwd=root, capture_output=True)


@pytest.mark.parametrize("seed", range(int(os.environ.get("HUTCH_TEST_SEEDS", "8"))))
@pytest.mark.parametrize("is_streamed", [False, True])
def test_a_commit_holds_what_git_add_would(home, tmp_path, monkeypatch, seed, is_streamed):
    if is_streamed:
        monkeypatch.setattr(staging, "_LARGEST_IN_MEMORY", 0)
    space = Workspace(tmp_path, f"--object-format={'sha256' if seed % 4 == 3 else 'sha1'}")
    rng, clock = random.Random(seed), iter(range(10**9, 2 * 10**9))
    for _ in range(25):
        for _ in range(rng.randrange(1, 8)):
            change_something(space.path, rng, clock)
        if rng.random() < 0.4:
            use_git(space.path, rng)
        earlier, done = space.files(), space.step()
        assert space.files() == space.files_by_git()
        assert (done.commit is None) == (space.files() == earlier)
    space.history.store.work.run("fsck")
    space.histories.close()


def test_a_large_file_is_committed_without_being_held_in_memory(workspace):
    chunk = 1 << 20
    workspace.repo.write(".gitattributes", "* text=auto\n")
    (workspace.path / "huge").write_bytes(b"\0\r\n" * 10 * chunk)
    tracemalloc.start()
    workspace.step(secrets=[b"not-in-the-file"])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 * chunk

    # What matters lies across two chunks.
    (workspace.path / "text").write_bytes(b"x" * (5 * chunk - 1) + b"\r\n")
    workspace.step()
    assert workspace.files() == workspace.files_by_git()
    (workspace.path / "huge").write_bytes(b"x" * (5 * chunk - 4) + b"a-secret-value")
    assert [each.path for each in workspace.step(secrets=[b"a-secret-value"]).left_out] == ["huge"]


def test_an_index_that_git_did_not_write_adds_no_unsafe_path(workspace):
    workspace.repo.write(".gitignore", "*.log\n")
    workspace.repo.write("dd/a.log", "1")
    workspace.repo.write("../a.log", "outside")
    workspace.repo.git("add", "--force", "dd/a.log")
    good, rng = (workspace.path / ".git/index").read_bytes(), random.Random(0)
    damaged = [good[:size] for size in range(0, len(good), 9)]
    damaged += [good.replace(b"dd/a.log", path) for path in (b"../a.log", b"./dd/./.", b"dd//.log")]
    for at in rng.sample(range(len(good)), 20):
        damaged.append(good[:at] + b"\xff" + good[at + 1 :])

    for contents in damaged:
        workspace.repo.write(".git/index", contents)
        workspace.step()
        assert set(workspace.names()) <= {".gitignore", "dd/a.log"}


def test_a_submodule_follows_the_index_and_another_repository_stays_as_files(workspace):
    library = Repo(workspace.path / "library")
    for nested in (library, Repo(workspace.path / "nest")):
        nested.write("a", "1")
        nested.commit()
    workspace.repo.write(".gitmodules", '[submodule "library"]\n\tpath = library\n')

    for _ in range(2):
        commit = library.commit()
        workspace.repo.git("add", "--all")
        workspace.step()
        assert workspace.names() == [".gitmodules", "library", "nest/a"]
        assert dict(workspace.files())[b"library"] == f"160000 commit {commit}".encode()


def test_the_branch_follows_git_inside(repo, project):
    repo.write("a.log", "tracked\n")
    repo.git("add", "--force", "a.log")
    repo.commit()
    env = project.create()

    def changed(script):
        assert env.run(script).exit_code == 0
        return {each.path: each.change for each in env.changes().files}

    assert changed("mkdir build; echo junk > build/x") == {"build/x": "added"}
    assert changed("echo build/ >> .git/info/exclude") == {}
    assert changed("git sparse-checkout set other; test ! -e src") == {}
    assert changed("git sparse-checkout disable; git mv a.log b.log") == {
        "a.log": "deleted",
        "b.log": "added",
    }
    assert "build/x" in changed("mkdir -p build; echo x > build/x; git add -f build/x")
    assert "build/x" not in changed("git rm --cached build/x")
    env.merge(squash=True)
    assert repo.git("show", "HEAD:b.log") == "tracked"


def contents(view):
    return {
        path: os.readlink(found.source) if stat.S_ISLNK(mode) else (view.read(path), mode & 0o100)
        for path, found in view.walk("workdir")
        if not stat.S_ISDIR(mode := found.status.st_mode) and not path.startswith("workdir/.git/")
    }


def test_a_checkout_built_from_differences_equals_a_fresh_one(workspace, tmp_path):
    rng, clock = random.Random(1), iter(range(10**9, 2 * 10**9))
    history, depths = workspace.history, set()
    for number in range(20):
        for _ in range(3):
            change_something(workspace.path, rng, clock)
        base = Base("main", workspace.repo.commit())
        with build_pack(Repository.discover(workspace.path), ["HEAD"]) as pack:
            history.store.receive("base", base.commit, *pack)
        fresh = tmp_path / f"fresh{number}"
        workspace.repo.git("worktree", "add", "--detach", str(fresh / "workdir"))
        (fresh / "workdir/.git").unlink()

        owner = os.getuid(), os.getgid()
        layers = history.checkout(base, Config(), AUTHOR, owner, lambda line: None).layers

        built = View([tmp_path / "layers" / layer for layer in layers])
        assert contents(built) == contents(View([fresh]))
        depths.add(len(layers))
    assert max(depths) > 2


def test_a_base_that_a_power_cut_emptied_is_asked_for_again(workspace):
    store = workspace.history.store
    for pack in store.base.objects.glob("pack/*"):
        pack.write_bytes(b"")
    store.objects.close()

    held = store.known_commits(workspace.commit, None)

    assert (held.has_commit, held.bases) == (False, [])
    with build_pack(Repository.discover(workspace.path), ["HEAD"]) as pack:
        store.receive("base", workspace.commit, *pack)
    assert store.known_commits(workspace.commit, None).has_commit


def test_a_step_lists_tracked_and_other_files_apart(workspace):
    workspace.repo.write(".gitignore", "*.log\n")
    workspace.repo.write("a.log", "")
    workspace.repo.write("../etc/x", "")
    (workspace.path / "empty").mkdir()

    done = workspace.step()

    assert done.files == [FileChange(".gitignore", "added")]
    assert {each.path for each in done.other_files} == {
        "/workdir/a.log",
        "/etc/x",
        "/workdir/empty",
    }


def test_a_step_with_many_files_is_summarised(workspace):
    for number in range(MOST_LISTED + 5):
        workspace.repo.write(f"{number % 10}/{number}", str(number % 500))

    done = workspace.step()

    assert (len(done.files), done.omitted) == (MOST_LISTED, {"files": 5})
    assert len(workspace.files()) == MOST_LISTED + 5
    assert workspace.history.is_intact(done.commit)


@pytest.mark.parametrize(
    "name",
    [
        ".GIT/config",
        "a/.git/config",
        "a/.git",
        "git~1/x",
        ".git /x",
        ".g\u200cit/x",
        "a\\.git\\x",
        ".git::$INDEX_ALLOCATION/x",
    ],
)
def test_no_path_into_gits_own_files_is_committed(workspace, name):
    workspace.repo.write(name, "planted")
    workspace.repo.write(".gitkeep", "")

    assert "git reserves the name" in workspace.step().notes[0]
    assert workspace.names() == [".gitkeep"]


def test_a_link_named_gitmodules_is_not_committed(workspace):
    (workspace.path / ".gitModules").symlink_to("/etc/passwd")

    assert workspace.step().commit is None


def test_a_file_with_a_secret_stays_out_until_it_is_clean(workspace):
    workspace.repo.write("settings", "plain")
    first = workspace.step().commit
    workspace.repo.write("settings", "key=hunter22!")
    (workspace.path / "link").symlink_to("hunter22")

    done = workspace.step(secrets=[b"hunter22"])

    assert done.notes == ["Left out of git: link, settings (contains a secret)"]
    assert workspace.commit == first
    stored = workspace.history.store.work.run("cat-file", "--batch", "--batch-all-objects")
    assert b"hunter22" not in stored
    workspace.repo.write("settings", "key=")
    assert workspace.step(secrets=[b"hunter22"]).files == [FileChange("settings", "modified")]


def test_a_huge_file_is_left_out_and_named(workspace):
    os.truncate(workspace.repo.write("huge", ""), 11 << 30)

    done = workspace.step()

    assert done.notes == ["Left out of git: huge (larger than 100.0 MB)"]
    assert (done.commit, done.other_files) == (None, [FileChange("/workdir/huge", "added")])


def test_an_included_file_is_never_committed_but_a_tracked_namesake_is(workspace):
    workspace.repo.write(".env.example", "A=")
    workspace.step()
    workspace.repo.write(".env.example", "B=")
    workspace.repo.write(".env", "B=1")

    done = workspace.step(Config(files=Files(include=(".env*",))))

    assert done.files == [FileChange(".env.example", "modified")]


def test_another_encoding_is_stored_as_utf8(workspace):
    workspace.repo.write(".gitattributes", "*.txt text working-tree-encoding=UTF-16\n")
    workspace.repo.write("a.txt", "é\r\n".encode("utf-16"))
    workspace.step()

    assert workspace.files() == workspace.files_by_git()
    workspace.repo.write("b.txt", b"odd")
    assert "b.txt (not UTF-16" in workspace.step().notes[0]


def record(history, previous, number):
    step = Step(step=number, kind="command", actor="user", started=datetime.now(UTC))
    return history.record(previous, step, {"stdout": b"%d" % number})


def test_a_bad_record_is_named_and_the_rest_stays_readable(workspace, monkeypatch):
    history, tip = workspace.history, None
    for number in range(104):
        with monkeypatch.context() as patch:
            if number == 2:
                patch.setattr("hutch.core.record_format.FORMAT", 2)
            tip = record(history, tip, number)
    work = history.store.work
    oid = work.run("rev-parse", f"{tip}:0001/01/step.json").decode().strip()
    (work.objects / oid[:2] / oid[2:]).write_bytes(b"rubbish")

    steps = list(history.read_steps(tip, range(104)))

    assert [step.step for step in steps] == list(range(104))
    bad = {step.step: step.explanation for step in steps if step.kind == "unreadable"}
    assert bad == {
        2: "the record of step 2 has format 2, newer than this Hutch reads",
        101: "the record of step 101 is damaged",
    }
    assert history.read_attachment(tip, 103, "stdout") == b"103"
    assert history.read_attachment(tip, 103, "stderr") is None
    history.publish("env", workspace.commit, tip)
    assert [path.name for path in damaged_files(history.store.work)] == [oid[2:]]


def test_collecting_drops_only_what_no_environment_has(workspace):
    history, start = workspace.history, workspace.commit
    workspace.repo.write("a", "kept")
    kept = workspace.step().commit
    workspace.repo.write("a", "gone")
    gone = workspace.step().commit
    history.publish("one", kept, tip := record(history, None, 0))
    history.publish("two", gone, tip)

    history.delete_refs("two")
    Collection(history.store).finish()

    assert [history.is_intact(each) for each in (start, kept, gone)] == [True, True, False]
    assert history.read_step(tip, 0).kind == "command"
    history.store.work.run("fsck")


def test_collecting_keeps_what_steps_add_or_take_up_again_meanwhile(workspace):
    history, start = workspace.history, workspace.commit
    workspace.repo.write("a", "of a deleted environment")
    again = workspace.step().commit
    repack.pack(history.store.work, dict(repack.loose_objects(history.store.work)))
    history.publish("one", start, tip := record(history, None, 0))

    collection = Collection(history.store)
    workspace.repo.write("b", "new")
    history.publish("one", new := workspace.step().commit, tip := record(history, tip, 1))
    history.delete_refs("two")
    collection.finish()

    assert history.is_intact(again) and history.is_intact(new)
    assert history.read_step(tip, 1).kind == "command"
    assert history.store.garbage_marked()  # For what the late deletion left in the copy.
    history.store.work.run("fsck")


def test_an_abandoned_collection_leaves_the_objects_as_they_were(workspace):
    history, work = workspace.history, workspace.history.store.work
    workspace.repo.write("a", "kept")
    history.publish("one", kept := workspace.step().commit, record(history, None, 0))
    for _ in range(2):  # The second time, the copy is the very pack that the first has left.
        before = repack.packs(work), sorted(repack.loose_objects(work))
        Collection(history.store).abandon()
        assert (repack.packs(work), sorted(repack.loose_objects(work))) == before
        Collection(history.store).finish()
        assert history.is_intact(kept)


def test_collecting_drops_nothing_while_a_ref_is_damaged(workspace):
    history = workspace.history
    workspace.repo.write("a", "kept")
    history.publish("one", kept := workspace.step().commit, record(history, None, 0))
    (history.store.work.folder / "refs/heads/one").write_text("")
    with pytest.raises(Error, match="git failed"):
        Collection(history.store).finish()
    assert history.is_intact(kept)


def test_collecting_removes_a_project_that_is_no_longer_used(workspace):
    store = workspace.history.store
    assert not remove_if_unused(store)
    assert workspace.history.is_intact(workspace.commit)

    os.utime(store.no_objects, (0, 0))
    assert remove_if_unused(store)

    assert not store.folder.exists()
    assert not store.known_commits(workspace.commit, None).has_commit


def test_a_commit_whose_file_holds_a_tree_is_damaged(workspace):
    objects, author = workspace.history.store.objects, Identity("A", "a@example.com")
    workspace.repo.write("a", "1")
    tree = objects.tree_of(workspace.step().commit)
    commit = objects.write_commit(tree, [], author, "Soon damaged")
    store = Store(workspace.history.store.folder, inode_pool=None)  # Has nothing cached.
    shutil.copyfile(*(store.work.objects / oid[:2] / oid[2:] for oid in (tree, commit)))

    for read in (store.objects.tree_of, store.objects.parents_of):
        with pytest.raises(Damaged, match=commit):
            read(commit)


def test_a_step_starts_no_process(workspace, monkeypatch):
    workspace.repo.write("d/a", "1")
    workspace.step()
    workspace.repo.write("d/b", "2")
    monkeypatch.setattr(subprocess, "Popen", None)

    commit = workspace.step().commit
    workspace.history.publish("env", commit, record(workspace.history, None, 0))

    assert workspace.history.store.work.ref("refs/heads/env") == commit
