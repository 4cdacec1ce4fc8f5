"""`follow` gives each step once, and ends when the environment is deleted."""

from concurrent.futures import ThreadPoolExecutor

import pytest


@pytest.fixture
def within_a_minute(project):
    """Runs a function that may block for ever."""
    with ThreadPoolExecutor(1) as thread:
        yield lambda function, *arguments: thread.submit(function, *arguments).result(60)
        project.close()


def test_following_a_deleted_environment_ends(project, env, within_a_minute):
    project.create()
    env.delete()

    assert within_a_minute(list, env.follow()) == []


@pytest.mark.parametrize("temporary", [False, True])
def test_following_ends_when_the_environment_is_deleted(env, temporary, within_a_minute):
    fork = env.fork(temporary=temporary)
    steps = fork.follow(first=1)
    assert within_a_minute(next, steps).kind == "fork"
    fork.write("a", "1")
    assert within_a_minute(next, steps).kind == "write"

    fork.delete(force=True)

    assert within_a_minute(list, steps) == []


def test_following_ends_when_steps_that_were_not_read_are_deleted(env, within_a_minute):
    steps = env.follow()
    assert within_a_minute(next, steps).step == 0
    env.write("a", "1")

    env.delete(force=True)

    assert within_a_minute(list, steps) == []
