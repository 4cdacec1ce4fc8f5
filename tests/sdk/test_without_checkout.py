"""A project of which only the id is known, as in a detached run."""

import pytest

from hutch import Environment, Project
from hutch.core.config import Config
from hutch.core.records import Caller
from hutch.errors import InvalidInput, Unavailable
from hutch.wire.connection import Connection
from hutch.wire.local import reach_worker


def test_environments_work_without_a_checkout(project, env):
    with Project(project.id, caller=Caller("agent", "far")) as bare:
        found = bare.get(env.id)

        assert [summary.id for summary in bare.list()] == [env.id]
        assert found.run("echo hi > a").step.actor_name == "far"
        assert (bare.has_checkout, bare.config(), found.ports()) == (False, Config(), {})
        for needs_checkout in (bare.create, found.diff, found.merge, found.sync, found.delete):
            with pytest.raises(Unavailable, match="needs the user's checkout"):
                needs_checkout()
    assert env.read("a") == "hi\n"


def test_a_project_with_one_given_worker_reaches_no_other(project, env, tmp_path):
    worker = Connection(reach_worker(project.home / "worker"))
    with Project(project.id, home=tmp_path, worker=worker) as bare:
        found = Environment(bare, env.id, "local")

        assert found.run("echo hi").stdout == "hi\n"
        for needs_other_runners in (bare.list, found.fork):
            with pytest.raises(Unavailable, match="the user's machine"):
                needs_other_runners()


@pytest.mark.parametrize("path", [".", "/src/app", ""])
def test_a_path_is_not_taken_for_an_id(path):
    with pytest.raises(InvalidInput, match="takes a path"):
        Project(path)
