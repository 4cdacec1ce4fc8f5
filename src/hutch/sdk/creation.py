"""Gathering what a new environment needs, and handing it to a worker."""

import os
import posixpath
from pathlib import Path

from msgspec.structs import replace

from hutch.client.config import check_mounts
from hutch.client.config.validation import check_counts
from hutch.client.connection.environment import EnvironmentConnection
from hutch.client.connection.project import ProjectContext, ids_in_use
from hutch.client.devcontainer.provide import provide_container, with_image
from hutch.client.git.env_files import mark_mentioned, unmentioned_env_files
from hutch.client.git.origin import update_origin
from hutch.client.git.ref_stamps import remember_shared, take_stamp
from hutch.client.git.snapshots import dirty_base
from hutch.client.git.transfer import send_base
from hutch.client.host.access import resolve_access
from hutch.client.host.secret_sources import sources_in
from hutch.client.images.resolve import provide_service_images
from hutch.core.config import Config
from hutch.core.environments import Base
from hutch.core.names import check_name
from hutch.core.scratch import is_scratch
from hutch.core.text import one_line, path_text
from hutch.errors import Error, NotFound
from hutch.sdk.arguments import check_type
from hutch.sdk.compose_offer import unused_compose_file
from hutch.sdk.files import send_archive
from hutch.wire.messages.commands import RunStartCommands
from hutch.wire.messages.environments import Create
from hutch.wire.messages.git import SharedBranches


def in_folder(project: ProjectContext, folder: str | None) -> ProjectContext:
    """The project with the config of a folder that the caller has named, if they have."""
    check_type("folder", folder, str | None)
    if folder is None:
        return project
    root = project.root.resolve()
    path = Path(os.path.realpath(root / folder)) if os.path.isdir(root / folder) else None
    if not (path and path.is_relative_to(root)):
        raise NotFound(
            f"the repository has no folder {folder!r}", hint="Give its path from the top."
        )
    return project.in_folder("/".join(path.relative_to(root).parts))


def create_environment(
    project: ProjectContext,
    title: str = "",
    *,
    name: str | None = None,
    from_ref: str = "HEAD",
    dirty: bool = False,
    image: str | None = None,
    runner: str | None = None,
    explanation: str = "",
    config: Config | None = None,
    base: Base | None = None,
    image_id: str | None = None,
    fresh: bool = False,
    install: bool = True,
    keep_failed: bool = False,
    temporary: bool = False,
    keeps_strays: bool = False,
) -> EnvironmentConnection:
    """`Project.create` describes the arguments, and `Create` describes `keeps_strays`."""
    repository = project.repository
    config = config or project.config()
    config = replace(with_image(project, config, image or None), runner=runner or config.runner)
    is_own_base = base is None
    is_new_work = is_own_base and not temporary  # The others repeat an environment that exists.
    if is_new_work:
        check_counts(config)
    if base is None and dirty:
        base = dirty_base(repository, from_ref, project.progress)
    base = base or repository.base(from_ref)
    if config.config_folder and is_new_work:
        project.progress(f"using the config of {config.config_folder}")
    if name is not None:
        check_name(name)
    runner = project.workers.place(config.runner)
    check_mounts(config, runner)
    included = repository.included_files(config.files)
    absent = unmentioned_env_files(repository, project.home, config) if is_new_work else []
    sources = sources_in(config, runner)
    access = resolve_access(sources, project.home, project.root, project.progress)
    config, image_id, notes = provide_container(project, runner, config, base.start, image_id)
    request = Create(
        project=project.id,
        name=name,
        taken=ids_in_use(project),
        title=title,
        base=base,
        author=repository.identity(),
        config=config,
        access=access,
        image=image_id,
        service_images=provide_service_images(project, runner, config),
        has_files=bool(included),
        fresh=fresh,
        install=install,
        keep_failed=keep_failed,
        notes=(*notes, *map(_absent_note, absent)),
        temporary=temporary,
        keeps_strays=keeps_strays,
        caller=project.caller,
        explanation=explanation,
    )
    # Connect only now: an idle worker may have exited while images and secrets were fetched.
    worker = project.workers.connection(runner)
    send_base(repository, worker, base, project.progress)
    stamp, shown = take_stamp(repository), SharedBranches(base.ref, config.git.refs)
    has_origin = not (config.files.hidden or is_scratch(project.id))
    if has_origin:
        update_origin(repository, worker, shown, stamp, start=base.commit if is_own_base else None)
    with worker.open(request) as call:
        if included:
            send_archive(call, {path: project.root / path for path in included}, recursive=False)
        details = call.result(project.progress)
    env = EnvironmentConnection(project, details.id, runner)
    if has_origin:
        remember_shared(repository, env.id, stamp)
    env.save_secret_sources(sources)
    if is_new_work and config.container.start and install:
        _run_start_commands(env)
    if absent:
        mark_mentioned(repository, project.home, absent)
    if is_new_work and (offer := unused_compose_file(repository, project.home, config)):
        project.progress(one_line(offer[1]))
        mark_mentioned(repository, project.home, [offer[0]])
    return env


def _run_start_commands(env: EnvironmentConnection) -> None:
    """The environment exists by now, and its first command tries again."""
    try:
        if not next(iter(env.steps())).exit_code:
            for note in env.call(env.request(RunStartCommands, caller=env.caller)):
                env.project.progress(note)
    except Error as error:
        env.project.progress(f"The dev container's start commands did not run: {error.message}")


def _absent_note(path: str) -> str:
    return (
        f"{one_line(path_text(path))} is ignored by git, so environments do not have it. "
        f'To copy it in, put include = ["{posixpath.basename(path)}"] under [files] in the config.'
    )
