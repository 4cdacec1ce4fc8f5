"""Taking some hunks of an environment's work. Plain git is the oracle."""

import random
import re
import subprocess
from functools import partial

import pytest

from hutch.client.git.hunks import parse_hunks
from hutch.errors import Conflict, Error, NotFound, Refused
from tests.support.repos import Repo

NUMBERED = "".join(f"line {n}\n" for n in range(1, 31))
EDITED = NUMBERED.replace("line 2\n", "two\n").replace("line 4\n", "four\n")
EDITED = EDITED.replace("line 15\n", "fifteen\n").replace("line 29\n", "")


def changed_lines(diff):
    return re.findall(r"(?m)^[-+](?![-+]{2} ).*", diff)


def work(project):
    return next(iter(project.list_work())).work


def random_versions(rng, vocabulary):
    """A small vocabulary repeats lines, so that a change can be aligned in several ways."""
    ending = rng.choice([b"\n", b"\n", b"\r\n"])
    old = [b"w%d" % rng.randrange(vocabulary) for _ in range(rng.randint(8, 50))]
    new = list(old)
    for _ in range(rng.randint(2, 7)):
        at = rng.randint(0, len(new))
        added = [b"w%d" % rng.randrange(vocabulary) for _ in range(rng.randint(0, 3))]
        new[at : at + rng.randint(0, 2)] = added
    return [ending.join(lines) + rng.choice([ending, ending, b""]) for lines in (old, new)]


def stage_runs(repo, name, answers):
    """Edit git's patch as a person would. `git add -p` loses its way among repeated lines."""
    git, answers = partial(subprocess.check_output, cwd=repo.path), iter(answers)
    head, body = git(["git", "diff", "--unified=1000", name]).split(b" @@\n", 1)

    def edited(run):
        if next(answers):
            return run[0]
        return re.sub(rb"(?m)^-", b" ", re.sub(rb"(?m)^\+.*\n(\\.*\n)?", b"", run[0]))

    body = re.sub(rb"(?m)^([-+].*\n(\\.*\n)?)+", edited, body)
    options = ["--cached", "--recount", "--unidiff-zero", "--whitespace=nowarn"]
    git(["git", "apply", *options], input=head + b" @@\n" + body)


@pytest.mark.parametrize(("seed", "vocabulary"), [(1, 3), (2, 4), (3, 10**6)])
def test_chosen_hunks_are_those_that_git_would_stage(repo, project, tmp_path, seed, vocabulary):
    rng, oracle = random.Random(seed), Repo(tmp_path / "oracle")
    files = {f"f{n:02}": random_versions(rng, vocabulary) for n in range(12)}
    for each in (repo, oracle):
        for name, (old, _) in files.items():
            each.write(name, old)
        each.commit()
    env = project.create("Edit")
    for name, (_, new) in files.items():
        env.write(name, new)
        oracle.write(name, new)

    for round_ in range(3):
        changes, chosen = env.changes(), []
        assert [each.path for each in changes.files] == oracle.git("diff", "--name-only").split()
        for file in changes.files:
            hunks, answers = changes.hunks(file.path), []
            shown = oracle.git("diff", "--", file.path)
            assert changed_lines("".join(h.text() for h in hunks).replace("\r", "")) == (
                changed_lines(shown.replace("\r", ""))
            )
            for hunk in hunks:
                for part in hunk.split() if rng.random() < 0.7 else [hunk]:
                    answers += [is_taken := rng.random() < 0.4] * len(part.split())
                    chosen += [part.id] * is_taken
            if any(answers):
                stage_runs(oracle, file.path, answers)
        rng.shuffle(chosen)
        changes.apply(hunks=chosen[::2])
        changes.apply(hunks=chosen[1::2])
        assert repo.git("ls-files", "--stage", "f*") == oracle.git("ls-files", "--stage")
        assert repo.git("diff") == ""
        assert work(project) == "pending"
        if round_ == seed % 2:
            repo.commit()

    assert env.has_unmerged_work()
    env.merge(squash=seed == 2)
    assert {name: (repo.path / name).read_bytes() for name in files} == {
        name: new for name, (_, new) in files.items()
    }
    assert (repo.git("status", "--porcelain"), env.diff(), work(project)) == ("", "", "merged")


@pytest.fixture
def edited(repo, project):
    repo.write("a.txt", NUMBERED)
    repo.commit()
    env = project.create("Edit")
    env.write("a.txt", EDITED)
    return env


def test_what_was_shown_is_taken_beside_the_users_edits(repo, edited):
    changes = edited.changes()
    first, second, third = changes.hunks("a.txt")
    assert second.header == "@@ -12,7 +12,7 @@ line 11"
    assert [(each.kind, each.text, each.old, each.new) for each in second.lines[2:5]] == [
        ("context", "line 14", 14, 14),
        ("removed", "line 15", 15, None),
        ("added", "fifteen", None, 15),
    ]
    edited.write("a.txt", "start\n" + EDITED.replace("two", "TWO"))
    assert edited.changes().hunks("a.txt")[1].id == second.id

    repo.write("a.txt", mine := NUMBERED.replace("line 15\n", "mine\n"))
    with pytest.raises(Conflict, match="overlap"):
        changes.apply(hunks=[first, second])
    with pytest.raises(NotFound, match="no hunk"):
        changes.apply(hunks=[first, third.id + "0"])
    assert changes.apply(hunks=[]).files == []
    assert (repo.read("a.txt"), repo.git("diff", "--cached")) == (mine, "")

    changes.apply(hunks=[first.split()[0]])
    assert changed_lines(repo.git("diff", "--cached")) == ["-line 2", "+two"]
    assert changed_lines(repo.git("diff")) == ["-line 15", "+mine"]
    with pytest.raises(Error, match="not merged"):
        edited.delete()

    repo.git("checkout", "a.txt")
    repo.commit()
    pending = changed_lines(edited.diff())
    assert pending[:5] == ["+start", "-two", "+TWO", "-line 4", "+four"]
    edited.merge()
    assert repo.read("a.txt") == edited.read("a.txt")


def test_a_patch_is_read_without_losing_a_byte():
    unended = b"\\ No newline at end of file\n"
    rows = b" a\r\n\n--- b\n-\xe9\rc\n%s+++ \x0c\xc3\x85\r\n+d\r\n%s" % (unended, unended)
    (hunk,) = parse_hunks(b"--- a/x\n+++ b/x\n@@ -1,4 +1,4 @@ caf\xc3\xa9\n" + rows)

    assert hunk.heading == "café"
    assert [(it.old, it.new, it.text, it.ending) for it in hunk.lines] == [
        (1, 1, "a", "\r\n"),
        (2, 2, "", "\n"),
        (3, None, "-- b", "\n"),
        (4, None, "\\xe9\rc", ""),
        (None, 3, "++ \fÅ", "\r\n"),
        (None, 4, "d\r", ""),
    ]


def test_every_kind_of_file(repo, project):
    for name in ("mode.sh", "gone", "was-file", "crlf.txt", "upper.f", ".envrc"):
        repo.write(name, NUMBERED)
    repo.write("crlf.txt", NUMBERED.replace("\n", "\r\n"))
    repo.write("upper.f", NUMBERED.upper())
    repo.write("image.bin", b"\0old")
    repo.write(".gitattributes", "crlf.txt text eol=crlf\n*.f filter=upper\n")
    repo.git("config", "filter.upper.clean", "tr a-z A-Z")
    repo.commit()
    env = project.create("Edit")
    env.run(
        "sed -i 's/line 2\\b/two/; s/line 29/end/' mode.sh crlf.txt .envrc; chmod +x mode.sh;"
        " sed -i 's/LINE 2$/two/; s/LINE 29/end/' upper.f; rm gone; ln -sf gone was-file;"
        " printf '\\0new!' > image.bin; touch empty; printf 'a\\377' > \"$(printf 'odd\\377*')\";"
        " yes | head -c 5000000 > large"
    )
    changes = env.changes()
    hunks = {file.path: changes.hunks(file.path) for file in changes.files}
    headings = {path: [each.heading for each in found] for path, found in hunks.items()}
    assert headings["empty"] == ["new file"]
    assert headings["gone"] == ["deleted file"]
    assert headings["was-file"] == ["file → link"]
    assert headings["image.bin"] == ["changed file, binary: 4 B → 5 B"]
    assert headings["large"] == ["new file, large: 4.8 MB"]
    assert headings["mode.sh"][0] == "mode 100644 → 100755"
    assert [each.can_split for each in hunks["upper.f"]] == [False]
    assert hunks["odd\\xff*"][0].text().endswith("+a\\xff\n\\ No newline at end of file\n")
    assert changes.read("image.bin", "old") == b"\0old"

    chosen = [found[0] for path, found in hunks.items() if path not in ("large", "gone")]
    assert changes.apply(["gone"], hunks=chosen).autorun == [".envrc"]
    assert repo.git("diff") == ""
    assert repo.git("show", ":upper.f").split("\n")[1::27] == ["TWO", "END"]
    assert (repo.path / "crlf.txt").read_bytes().startswith(b"line 1\r\ntwo\r\nline 3\r\n")
    assert (repo.path / "mode.sh").stat().st_mode & 0o100
    assert (repo.path / "was-file").is_symlink()
    rest = env.changes()
    assert [each.path for each in rest.files] == [".envrc", "crlf.txt", "large", "mode.sh"]
    assert [each.id for each in rest.hunks("mode.sh")] == [each.id for each in hunks["mode.sh"][1:]]
    assert [each.id for each in rest.hunks("crlf.txt")] == [hunks["crlf.txt"][1].id]


def test_no_hunk_of_a_file_with_a_secret_is_taken(repo, project):
    repo.write("a.txt", NUMBERED)
    repo.configure('[files]\ninclude = [".env"]')
    repo.write(".env", "API_KEY=nk_" + "Zt5Yu8Io2Pa4Sd6F\n")
    env = project.create()
    env.run("sed -i 1d a.txt; cat .env >> a.txt")
    changes = env.changes()
    with pytest.raises(Refused, match="API_KEY"):
        changes.apply(hunks=changes.hunks("a.txt")[1:])
    assert repo.read("a.txt") == NUMBERED


def test_apply_asks_with_the_keys_of_git(repo, edited, cli):
    edited.write("b.txt", "\x1b]0;title\a\n")
    edited.write("c.txt", "The input ends before its answer\n")
    done = cli("apply", edited.id, "-p", input="x\ns\nj\nn\nK\ny\nn\ny\na\nd\n")
    assert "s - split this hunk" in done.stderr
    assert "\\x1b]0;title" in done.stderr
    assert "Applied 3 hunks in 1 file" in done.stderr
    assert repo.read("a.txt") == EDITED.replace("fifteen", "line 15")
    assert [each.path for each in edited.changes().files] == ["a.txt", "b.txt", "c.txt"]


def test_blame_names_the_step_that_wrote_each_line(repo, edited):
    first = edited.log()[-1].step
    second = edited.run("sed -i '1i top' a.txt").step.step
    edited.write("a.txt", "all gone\n")
    edited.rewind(second)
    last = edited.run("git mv a.txt b.txt; echo end >> b.txt").step.step
    repo.git("config", "blame.ignoreRevsFile", "missing")
    steps = edited.changes().blame("b.txt")
    assert {n: step for n, step in enumerate(steps, 1) if step} == {
        1: second,
        3: first,
        5: first,
        16: first,
        31: last,
    }
    assert edited.changes(0).blame("README.md") == [None]
