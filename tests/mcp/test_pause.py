"""A paused agent cannot carry on in a new environment."""

import json

import pytest

from hutch.core.records import Actor, Caller
from hutch.errors import Paused
from hutch.integrations.agents.allowed_repositories import AllowedRepositories
from hutch.tools.session import Session
from hutch.tools.toolbox import Toolbox


@pytest.mark.parametrize("own", [True, False])
def test_no_environment_is_made_during_a_pause(repo, project, own):
    session = Session(AllowedRepositories(repo.path), caller=Caller(Actor.AGENT, "a"), own=own)
    toolbox = Toolbox(session)

    def call(name, **arguments):
        return toolbox.call(f"environment_{name}", arguments)

    try:
        first, second = (
            json.JSONDecoder().raw_decode(call("create", title="x").text)[0]["id"] for _ in "12"
        )
        project.get(first).pause()
        for refused in (call("create", title="x"), call("fork", environment_id=second)):
            assert refused.was_held and f"hutch resume {first}" in refused.text
        if own:  # Functions reach the project without a tool.
            for make in (session.project(None).create, session.project(None).get(second).fork):
                with pytest.raises(Paused):
                    make()
        assert len(project.list()) == 2

        project.get(first).resume()
        assert not call("fork", environment_id=second).is_error
    finally:
        toolbox.close()
