"""Whether size matters: of the repository, of the history, and of what is installed."""

import shutil
from contextlib import ExitStack

import hutch
from benchmarks._mcp_client import connect
from benchmarks.harness import (
    figure,
    measure,
    measure_with_pauses,
    pause,
    ratio,
    repository,
    scratch,
    size,
)
from benchmarks.steps import SCRIPT, WRITE_IGNORED_FILES, step_through_mcp


def main():
    with scratch() as folder, ExitStack() as stack:
        small = repository(folder / "small", size(1000, 20))
        large = repository(folder / "large", size(100_000, 200), checkout=False)
        project, large_project = (
            stack.enter_context(hutch.open(each.path)) for each in (small, large)
        )
        agent, large_agent = (stack.enter_context(connect(each.path)) for each in (small, large))

        old, installed, serving = project.create(), project.create(), project.create()
        for number in range(size(2000, 20)):
            old.write(f"notes/{number % 100}", str(number))
        installed.run(WRITE_IGNORED_FILES.format(files=size(50_000, 200), each=20_000))
        serving.start("python3 -m http.server 3000")
        plain, *others = measure_with_pauses(
            {
                "a step at 1,000 files": step_through_mcp(agent, agent.create()),
                "at 100,000 files": step_through_mcp(large_agent, large_project.create().id),
                "at step 2,000": step_through_mcp(agent, old.id),
                "with 50,000 ignored files": step_through_mcp(agent, installed.id),
                "with a server running": step_through_mcp(agent, serving.id),
            }
        )
        for timing in others:
            ratio(timing, plain, at_most=1.25)
        serving.stop()
        new_environments(project, large_project, installed)
        second_environment(folder)


def new_environments(project, large_project, installed):
    fork, large, empty = measure_with_pauses(
        {
            "fork of 50,000 files and 1 GB + first command": lambda: installed.fork().run(SCRIPT),
            "create at 100,000 files + first command": lambda: large_project.create().run(SCRIPT),
            "create + first command": lambda: project.create().run(SCRIPT),
        },
        rounds=10,
    )
    ratio(fork, empty, at_most=1.5)
    ratio(large, empty)
    (new := installed.fork()).run(SCRIPT)
    used = next(use.size for use in hutch.Store().usage() if use.name == new.id)
    figure("new disk for that fork", used / 1e6, "MB", under=1)


def second_environment(folder):
    repo, tree = repository(folder / "medium", size(10_000, 100)), folder / "tree"
    with hutch.open(repo.path) as project:
        cases = {
            "second environment at 10,000 files + first command": lambda: project.create().run(
                SCRIPT
            ),
            "git worktree add": lambda: repo.git("worktree", "add", "-qf", "--detach", str(tree)),
        }
        before = dict.fromkeys(cases, pause)
        before["git worktree add"] = lambda: (shutil.rmtree(tree, ignore_errors=True), pause())
        ratio(*measure(cases, rounds=10, warmup=1, before=before), under=0.1)
