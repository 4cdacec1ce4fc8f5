"""Gathering what a new environment needs, and handing it to a worker."""

import tarfile
from typing import TYPE_CHECKING

from hutch.client.config import check_mounts
from hutch.client.git.transfer import send_base
from hutch.client.host.access import resolve_access
from hutch.client.host.secret_sources import sources_in
from hutch.client.images.resolve import provide_image
from hutch.core.config import Config
from hutch.core.environments import Base
from hutch.core.names import check_name
from hutch.sdk.environment import Environment
from hutch.wire.messages.environments import Create

if TYPE_CHECKING:
    from hutch.sdk.project import Project


def create(
    project: "Project",
    config: Config,
    base: Base,
    *,
    image_id: str | None,
    title: str,
    name: str | None,
    explanation: str,
    fresh: bool,
    temporary: bool,
) -> Environment:
    repository = project.repository
    if name is not None:
        check_name(name)
    runner = project.workers.place(config.runner)
    check_mounts(config, runner)
    included = repository.included_files(config.files)
    sources = sources_in(config, runner)
    request = Create(
        project=repository.id,
        name=name,
        taken=project.ids_in_use(),
        title=title,
        base=base,
        author=repository.identity(),
        config=config,
        access=resolve_access(sources, project.home, project.root, project.progress),
        image=image_id or provide_image(project, runner, config.image),
        service_images={
            each: provide_image(project, runner, service.image)
            for each, service in config.services.items()
        },
        has_files=bool(included),
        fresh=fresh,
        temporary=temporary,
        caller=project.caller,
        explanation=explanation,
    )
    # Only now: an idle worker may have left while images and secrets were fetched.
    connection = project.workers.connection(runner)
    send_base(repository, connection, base, project.progress)
    with connection.open(request) as call:
        if included:
            with call.writer() as sink, tarfile.open(fileobj=sink, mode="w|") as archive:
                for path in included:
                    archive.add(repository.root / path, path, recursive=False)
            call.end()
        details = call.result(project.progress)
    environment = Environment(project, details.id, runner)
    environment.save_secret_sources(sources)
    return environment
