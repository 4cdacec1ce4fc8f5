"""Making the hosts that an environment has reached the allow list of the project."""

from hutch.client.config.editing import change_config
from hutch.client.connection.environment import EnvironmentConnection
from hutch.core.network.allow_lists import locked
from hutch.core.scratch import require_repository
from hutch.errors import Refused
from hutch.sdk.creation import create_environment
from hutch.sdk.deletion import delete


def lock_network(env: EnvironmentConnection, *, write: bool) -> list[str]:
    if write:
        require_repository(env.project.id, "saving an allow list")
    if write and not env.caller.is_person:
        raise Refused("only the user can change the project's bounds", hint="Ask them.")
    project = env.project_in_folder()
    rules = locked(env.inspect().config.network, (each for _, each in env.network_log()))
    if (config := project.config()).setup or config.features:
        # The set-up may have come from the cache, and the next one will need its hosts.
        project.progress("running the set-up afresh, to see which hosts it needs")
        trial = create_environment(
            project, config=config, runner=env.runner, fresh=True, temporary=True
        )
        try:
            attempts = [each for _, each in trial.network_log()]
        finally:
            delete(trial, force=True)
        rules = sorted({*rules, *locked(config.network, attempts)})
    if write:
        change_config(project, {"network": {"mode": "allow", "allow": rules}})
    return rules
