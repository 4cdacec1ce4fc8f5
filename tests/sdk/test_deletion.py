"""Deleting an environment, when the connection fails or it is gone already."""

import pytest

from hutch.errors import Disconnected, NotFound
from hutch.wire.connection import Call


def test_a_deletion_whose_reply_is_lost_succeeds(project, env, monkeypatch):
    result = Call.result

    def lose_the_reply_once_deleted(call, *arguments):
        with monkeypatch.context() as patch:
            patch.setattr(Call, "result", result)
            reply = result(call, *arguments)
            if project.list():
                return reply
        monkeypatch.setattr(Call, "result", result)
        lost.append(call)
        raise Disconnected("lost")

    lost = []
    monkeypatch.setattr(Call, "result", lose_the_reply_once_deleted)
    env.delete(force=True)

    assert len(lost) == 1
    assert project.list() == []


def test_deleting_twice_says_that_it_is_gone(env):
    env.delete(force=True)

    with pytest.raises(NotFound):
        env.delete(force=True)
