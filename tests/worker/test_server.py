import re
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from hutch.client.link.control import Link
from hutch.core.config import Config, Mount
from hutch.sdk.project import context_of
from tests.support import eventually
from tests.support.commands import HUTCH, run_command

IGNORING = "for each in (SIGCHLD, SIGHUP, SIGINT, SIGTERM): signal(each, SIG_IGN)"
BLOCKING = "pthread_sigmask(SIG_BLOCK, valid_signals())"


def started_after(preparation):
    """The words that run a program from one that has changed its own signals."""
    script = f"import os, sys\nfrom signal import *\n{preparation}\n"
    return [sys.executable, "-c", script + "os.execv(sys.argv[1], sys.argv[1:])"]


def masks(status):
    return [int(mask, 16) for mask in re.findall(r"^Sig(?:Blk|Ign):\s(\w+)", status, re.M)]


@pytest.mark.parametrize("preparation", [IGNORING, BLOCKING], ids=["ignored", "blocked"])
def test_the_signals_of_the_first_caller_reach_no_other(own_home, repo, project, env, preparation):
    context_of(project).workers.stop()
    starter = [*started_after(preparation), sys.executable, "-c"]
    run_command(
        [*starter, f"import hutch; hutch.open().get('{env.id}').write('a', '')"], cwd=repo.path
    )

    assert masks(env.run(["cat", "/proc/self/status"]).stdout) == [0, 0]
    assert env.run("exit 3").exit_code == 3
    status = Path(f"/proc/{Link(own_home).pid()}/status")
    hang_up = 1 << signal.SIGHUP - 1
    eventually(lambda: not any(mask & hang_up for mask in masks(status.read_text())))


def test_the_soft_limits_of_the_first_caller_reach_no_other(own_home, repo, project, env):
    shown = "ulimit -s; ulimit -t; ulimit -f; ulimit -v; ulimit -d"
    usual = env.run(shown).stdout
    context_of(project).workers.stop()
    limits = ["--stack=2000000:", "--cpu=100:", "--fsize=50000000:", f"--as={64 << 30}:"]
    run_command(["prlimit", *limits, HUTCH, "exec", env.id, "--", "true"], cwd=repo.path)
    assert env.run(shown).stdout == usual


def test_a_caller_that_ignores_its_children_still_learns_that_git_failed(repo, env):
    env.write("README.md", "theirs\n")
    repo.write("README.md", "ours\n")
    repo.commit()
    head, words = repo.git("rev-parse", "HEAD"), [HUTCH, "merge", env.id]
    done = run_command([*started_after(IGNORING), *words], cwd=repo.path, check=False)
    assert done.returncode and "conflict" in done.stderr
    assert repo.git("rev-parse", "HEAD") == head


def test_a_stop_records_what_was_running_before_it_returns(own_home, project, env):
    env.start("trap 'echo bye > last; exit' TERM; touch ready; while :; do sleep 0.05; done")
    eventually(lambda: env.run("test -e ready").exit_code == 0)
    context_of(project).workers.stop()
    (journal,) = own_home.glob("worker/environments/*/*/steps.jsonl")
    at_stop = journal.read_bytes()
    assert env.read("last") == "bye\n"
    assert journal.read_bytes() == at_stop


def test_a_creation_under_way_counts_as_running(own_home, project, tmp_path):
    with ThreadPoolExecutor(1) as pool:
        (gate := tmp_path / "gate").mkdir()
        config = Config(
            mounts=(Mount(source=str(gate), to="/gate"),),
            install=("until test -e /gate/open; do sleep 0.05; done",),
        )
        creating = pool.submit(project.create, config=config)
        try:
            eventually(
                lambda: (status := context_of(project).workers.status()) and status.running == 1
            )
        finally:
            (gate / "open").touch()
        creating.result()
    assert context_of(project).workers.status().running == 0


def test_files_that_a_killed_worker_left_go_at_the_next_start(own_home, project, env):
    context_of(project).workers.stop()
    (folder,) = own_home.glob("worker/environments/*/*")
    left = [folder / ".environment.json.a1b2c3d4e5f6", own_home / "worker/cache/.0123.140211"]
    for path in left:
        path.write_text("half")
    assert env.read("README.md")
    assert not any(path.exists() for path in left)
