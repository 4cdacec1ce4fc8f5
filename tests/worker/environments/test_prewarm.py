"""Which environments keep an idle container."""

import threading
from unittest.mock import Mock

from hutch.core.records import StepKind
from hutch.worker.environments import prewarm
from tests.support import eventually


def test_one_that_runs_command_after_command_outlasts_those_that_ran_one(monkeypatch):
    monkeypatch.setattr(prewarm, "_ACTIVE_SECONDS", 0.01)
    monkeypatch.setattr(prewarm, "_THINKING_SECONDS", 600)
    prewarmer = prewarm.Prewarmer(threading.Event())
    regular, once, *latest = (Mock(is_deleted=False) for _ in range(prewarm.MAX_WARM + 2))

    for env in (regular, regular, regular, once, *latest):
        prewarmer.schedule(env, StepKind.COMMAND)
    eventually(lambda: once.resources.drop_spare.called)
    assert not regular.resources.drop_spare.called

    monkeypatch.setattr(prewarm, "_THINKING_SECONDS", 0)
    eventually(lambda: regular.resources.drop_spare.called)
    assert not any(env.resources.drop_spare.called for env in latest)
