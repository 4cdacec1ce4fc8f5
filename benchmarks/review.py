"""Creation, a step, diff and merge in a repository with many files, commits and refs, and list."""

import itertools
from functools import partial

import hutch
from benchmarks.harness import (
    measure,
    measure_with_pauses,
    pause,
    ratio,
    repository,
    run_program,
    scratch,
    size,
)
from benchmarks.steps import SCRIPT
from tests.support.repos import Repo

FILES = [f"d000/d00/f{number:06}.txt" for number in range(10)]


def large_repository(path):
    repo = repository(path, size(100_000, 200), checkout=False)
    commits, refs = size(50_000, 50), size(5000, 5)
    lines = []
    for number in range(1, commits + 1):
        lines += ["commit refs/heads/main", f"mark :{number}"]
        lines += [f"committer Test <test@example.com> {number} +0000", "data 0"]
        lines += ["from refs/heads/main^0"] * (number == 1)
        lines += ["M 100644 inline counter", f"data {len(str(number))}", str(number)]
    for number in range(1, refs + 1):
        kind = "tags" if number % 2 else "heads"
        lines += [f"reset refs/{kind}/r{number}", f"from :{number * (commits // refs)}"]
    repo.git("fast-import", "--quiet", input="\n".join(lines) + "\n")
    repo.git("pack-refs", "--all")
    repo.git("-c", "checkout.workers=0", "reset", "--quiet", "--hard")
    return repo


def creation_and_steps(small, large):
    envs = small.create(), large.create()
    base, created, step, large_step = measure_with_pauses(
        {
            "create at 1,000 files + first command": lambda: small.create().run(SCRIPT),
            "create in the large repository + first command": lambda: large.create().run(SCRIPT),
            "a step at 1,000 files": lambda: envs[0].run(SCRIPT),
            "a step in the large repository": lambda: envs[1].run(SCRIPT),
        },
        rounds=15,
    )
    ratio(created, base, at_most=1.25)
    ratio(large_step, step, at_most=1.25)


def diffs(repo, env, branch):
    """No call repeats another: each follows a new step, and a new commit of the user's."""
    numbers, other = itertools.count(), Repo(repo.path.with_name("other"))
    (other.path / ".git/objects/info/alternates").write_text(f"{repo.path}/.git/objects\n")
    other.git("update-ref", "HEAD", repo.git("rev-parse", "HEAD"))
    other.git("fetch", "--quiet", str(repo.path), f"refs/remotes/{branch}:refs/heads/work")

    def step():
        env.write(FILES[0], f"{next(numbers)}\n")

    def fetched_step_and_commit():
        step()
        env.changes()  # Fetches, as the link does within a second. Git needs that too.
        repo.write("counter", f"moved on {next(numbers)}")
        repo.git("commit", "--quiet", "--message=Count", "counter")
        pause()

    def commit_elsewhere():
        blob = other.git("hash-object", "-w", "--stdin", input=f"{next(numbers)}\n")
        lines = ["commit refs/heads/work", "committer Test <test@example.com> now", "data 0"]
        lines += ["from refs/heads/work^0", f"M 100644 {blob} {FILES[0]}", ""]
        other.git("fast-import", "--quiet", "--date-format=now", input="\n".join(lines))

    def fetch_and_diff():
        fetch = ("fetch", "--quiet", "--no-tags", "--no-auto-gc", str(other.path))
        repo.git(*fetch, "work:refs/remotes/other/work")
        repo.git("diff", "HEAD...other/work")

    cases = {"diff": env.diff, "git diff": lambda: repo.git("diff", f"HEAD...{branch}")}
    before = dict.fromkeys(cases, fetched_step_and_commit)
    ratio(*measure(cases, rounds=15, before=before), at_most=2)

    cases = {"diff of a step that is not fetched": env.diff, "git fetch + git diff": fetch_and_diff}
    before = dict(zip(cases, (step, commit_elsewhere), strict=True))
    ratio(*measure(cases, rounds=15, before=before), at_most=2)


def commit_to(file, repo):
    repo.write(file, f"{repo.git('rev-parse', 'HEAD')}\n")
    repo.commit()


def listings(folder):
    """Each environment has work. Two in ten are in conflict, and every third has synced."""
    repos = [repository(folder / f"list-{count}", 20) for count in (5, 200)]
    for repo, count in zip(repos, (size(5, 1), size(200, 2)), strict=True):
        with hutch.open(repo.path) as project:
            envs = [project.create() for _ in range(count)]
            for number, env in enumerate(envs):
                for step in range(3):
                    env.write(FILES[number % len(FILES)], f"{number} {step}\n")
            commit_to("notes.txt", repo)
            for env in envs[2::3]:
                env.sync()
            for file in FILES[:2]:
                commit_to(file, repo)
            project.list_work()
    cases = {
        "": lambda repo: None,
        " after a commit": partial(commit_to, "notes.txt"),
        " after a commit to their files": partial(commit_to, FILES[0]),
    }
    for when, prepare in cases.items():
        named = dict(zip((f"list of 5{when}", f"list of 200{when}"), repos, strict=True))
        few, many = measure(
            {name: partial(run_program, "list", cwd=repo.path) for name, repo in named.items()},
            before={name: partial(prepare, repo) for name, repo in named.items()},
            rounds=7,
        )
        ratio(many, few, at_most=2)


def diff_and_merge(repo, project):
    """Through the SDK, which leaves out the program's start."""
    env = project.create()
    for path in FILES:
        env.write(path, "changed\n")
    repo.write("counter", "moved on")
    repo.commit()
    env.changes()
    branch = f"hutch/{env.id}"
    diffs(repo, env, branch)

    head = repo.git("rev-parse", "HEAD")
    merges = {"merge": env.merge, "git merge": lambda: repo.git("merge", "-qm", "Merge", branch)}
    undo = dict.fromkeys(merges, lambda: repo.git("reset", "--quiet", "--hard", head))
    ratio(*measure(merges, rounds=7, warmup=1, before=undo), at_most=2)


def main():
    with scratch() as folder:
        small, large = (
            repository(folder / "small", size(1000, 20)),
            large_repository(folder / "large"),
        )
        with hutch.open(small.path) as small_project, hutch.open(large.path) as project:
            creation_and_steps(small_project, project)
            diff_and_merge(large, project)
        listings(folder)
