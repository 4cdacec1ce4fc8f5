"""Records and pulled environments that are found through a project."""

from typing import TYPE_CHECKING

from hutch.client.connection.environment import EnvironmentConnection
from hutch.core.config import Config
from hutch.core.environments import Base
from hutch.core.names import pick_name
from hutch.errors import NotFound
from hutch.records.reader import Records
from hutch.sdk.project import Project, context_of
from hutch.wire.messages.environments import Fork

if TYPE_CHECKING:
    from hutch.sharing.pull import PulledEnvironment


def find_records(project: Project, name: str) -> Records:
    """An environment's records, or the ones that were archived when it was deleted."""
    try:
        return project.get(name)
    except NotFound:
        from hutch.client.git.archive import list_archives
        from hutch.records.stored import StoredRecords

        newest = {
            each.env: each.record
            for each in reversed(list_archives(context_of(project).repository))
        }
        if not any(each.startswith(name) for each in newest):
            raise
        found = pick_name(name, newest)
        return StoredRecords(context_of(project), found, newest[found])


def awaiting_trust(project: Project) -> "list[PulledEnvironment]":
    """The pulled environments that the user has not trusted yet."""
    from hutch.sdk.creation import create_environment
    from hutch.sdk.environment import Environment
    from hutch.sharing.pull import PulledEnvironment
    from hutch.sharing.trust import has_pending_trust, read_pending_trust

    if not has_pending_trust(context_of(project)):
        return []

    def restore(config: Config, base: Base, image: str) -> Environment:
        made = create_environment(
            context_of(project),
            config=config,
            base=base,
            image_id=image,
            temporary=True,
            keeps_strays=True,
        )
        return Environment(project, made.id, made.runner)

    def fork(env: EnvironmentConnection, step: int) -> Environment:
        made = env.call(env.request(Fork, step=step, temporary=True, read_only_mounts=True))
        seed = Environment(project, made.id, env.runner)
        seed._connection.save_secret_sources(env.secret_sources())
        return seed

    found = ((env, read_pending_trust(env._connection)) for env in project.environments())
    return [
        PulledEnvironment(env, pending, project.create, restore, fork)
        for env, pending in found
        if pending
    ]
