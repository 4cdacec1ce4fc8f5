"""What a second environment costs in a project with a large `install`."""

import hutch
from benchmarks.harness import figure, measure_with_pauses, ratio, repository, scratch, size
from benchmarks.steps import SCRIPT

# 200 MB in 10,000 files, as a .venv of that size has.
INSTALL = (
    "for n in $(seq {packages}); do mkdir -p .venv/$n; "
    "head -c 2000000 /dev/urandom | split -b 20000 - .venv/$n/; done"
)


def main():
    with scratch() as folder:
        plain, large = (repository(folder / name, size(250, 20)) for name in ("plain", "large"))
        large.write(".gitignore", ".venv\n")
        large.commit()
        large.configure(f'install = ["{INSTALL.format(packages=size(100, 2))}"]', trust=False)
        with hutch.open(plain.path) as without, hutch.open(large.path) as project:
            project.create().run(SCRIPT)
            one = disk_used()
            for _ in range(9):
                project.create().run(SCRIPT)
            figure("disk of ten environments / of one", disk_used() / one, "x", at_most=1.2)
            cases = {
                "create with 200 MB installed + first command": lambda: project.create().run(
                    SCRIPT
                ),
                "create with no install + first command": lambda: without.create().run(SCRIPT),
            }
            ratio(*measure_with_pauses(cases, rounds=15), at_most=2)


def disk_used():
    return sum(use.size for use in hutch.Store().usage() if use.kind != "image")
