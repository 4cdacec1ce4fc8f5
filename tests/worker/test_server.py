from concurrent.futures import ThreadPoolExecutor

from hutch.core.config import Config, Mount
from hutch.sdk.project import context_of
from tests.support import eventually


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
