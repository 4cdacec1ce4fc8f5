import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from hutch.core.config import Config
from hutch.core.environments import ProcessInfo
from hutch.core.records import Caller, EndedBy
from hutch.errors import AlreadyExists, SetupFailed
from hutch.sdk.project import context_of
from hutch.sdk.store import Store
from hutch.worker.environments.background import ProcessTable
from hutch.worker.system.disk import remove_tree
from tests.support import eventually


def test_of_creations_with_one_name_one_wins_whole(own_home, project):
    with ThreadPoolExecutor(4) as pool:
        tries = [pool.submit(project.create, f"Try {n}", name="same") for n in range(4)]
    (winner,) = [each.result() for each in tries if not each.exception()]
    assert sum(isinstance(each.exception(), AlreadyExists) for each in tries) == 3

    title = winner.inspect().title
    context_of(project).workers.stop()
    assert [(each.id, each.title) for each in project.list()] == [("same", title)]
    assert winner.run("cat README.md").exit_code == 0 and Store().check() == []


def test_a_name_that_fails_and_is_taken_again_at_once_keeps_its_folder(own_home, project):
    def create_once_free(name):
        while True:
            try:
                return project.create(name=name)
            except AlreadyExists:
                continue

    with ThreadPoolExecutor(1) as pool:
        for name in ("one", "two", "three"):
            failing = Config(install=("sleep 0.3; seq 500 | split -l1; false",))
            loser = pool.submit(project.create, name=name, config=failing)
            eventually(lambda: any(own_home.glob(f"worker/environments/*/{name}")))  # noqa: B023
            create_once_free(name).write("kept", name)
            with pytest.raises(SetupFailed):
                loser.result()
    context_of(project).workers.stop()
    assert [project.get(name).read("kept") for name in ("one", "two")] == ["one", "two"]
    assert len(project.list()) == 3 and Store().check() == []


def test_a_failed_creation_leaves_no_folder_and_no_layer_of_its_own(own_home, repo, project):
    repo.write("build.log", "only in this creation")
    repo.configure('files.include = ["build.log"]\ninstall = ["false"]')
    with pytest.raises(SetupFailed):
        project.create()
    assert not any(own_home.glob("worker/environments/*/*"))
    assert not any(own_home.glob("worker/layers/*/workdir/build.log"))


def test_processes_that_end_with_an_environment_leave_nothing_in_its_place(own_home, project):
    for _ in range(8):
        env = project.create(name="same")
        assert not any(own_home.glob("worker/environments/*/same/processes/*"))
        env.run("for n in $(seq 20); do sleep 600 & done")
        env.start("yes")
        env.delete(force=True)
    assert not any(own_home.glob("worker/environments/*/same"))


def test_a_process_of_a_deleted_environment_leaves_its_namesakes_files_alone(tmp_path):
    info = ProcessInfo(
        name="httpd-1", command="httpd", kind="command", status="running", started=datetime.now(UTC)
    )
    old = ProcessTable(tmp_path)
    late = old.add(info, Caller())
    old.close()
    ProcessTable(tmp_path).add(info, Caller()).write(b"new")
    before = {each: each.read_bytes() for each in tmp_path.iterdir()}
    late.write(b"old")
    late.mark_ended(SimpleNamespace(ended_by=EndedBy.STOP, exit_code=137))
    assert {each: each.read_bytes() for each in tmp_path.iterdir()} == before and len(before) == 3


@pytest.mark.parametrize("meanwhile", ["rm -f ./*", "mkdir late"])
def test_a_folder_is_removed_although_others_change_it_meanwhile(tmp_path, monkeypatch, meanwhile):
    (folder := tmp_path / "env/processes").mkdir(parents=True)
    (folder / "httpd-1.news").touch()

    def overtaken(*arguments, **options):
        monkeypatch.undo()
        subprocess.run(meanwhile, shell=True, cwd=folder, check=True)
        os.unlink(*arguments, **options)

    monkeypatch.setattr(os, "unlink", overtaken)
    remove_tree(tmp_path / "env")
    assert not (tmp_path / "env").exists()
