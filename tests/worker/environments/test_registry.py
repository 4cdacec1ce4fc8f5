from concurrent.futures import ThreadPoolExecutor

import pytest

from hutch.core.config import Config
from hutch.errors import AlreadyExists, SetupFailed
from hutch.sdk.project import context_of
from hutch.sdk.store import Store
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
