"""Creation, a step, diff and merge in a repository with many files, commits and refs."""

import hutch
from benchmarks.harness import measure, measure_with_pauses, ratio, repository, scratch, size
from benchmarks.steps import SCRIPT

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


def diff_and_merge(repo, project):
    """Through the SDK, which leaves out the program's start."""
    env = project.create()
    for path in FILES:
        env.write(path, "changed\n")
    repo.write("counter", "moved on")
    head, branch = repo.commit(), f"hutch/{env.id}"
    env.diff()  # Fetches the branch, which git then reads too.
    diffs = {"diff": env.diff, "git diff": lambda: repo.git("diff", f"HEAD...{branch}")}
    ratio(*measure(diffs, rounds=15), at_most=2)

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
