"""An environment's file system and settings, as an image with no secrets in it."""

import platform
import posixpath
from typing import IO

from hutch.core.patterns import Patterns
from hutch.core.scrubbing import distinct_finder
from hutch.errors import Refused
from hutch.wire.messages.images import ExportedImage, ImageSettings
from hutch.worker.environments.environment import Environment
from hutch.worker.environments.outgoing import named_secrets, outgoing_scrubber
from hutch.worker.environments.programs import variables_for
from hutch.worker.environments.scaffold import is_scaffolding
from hutch.worker.environments.transaction import (
    between_steps,
    flush,
)
from hutch.worker.environments.users import find_user
from hutch.worker.images.export import export


def write_checkpoint(env: Environment, sink: IO[bytes]) -> ExportedImage:
    config, image = env.config, env.image
    if image.is_host:
        raise Refused(
            f"{env.id} uses the host image, whose tools are this machine's and cannot be packed",
            hint='Set an OCI image, such as image = "debian:12".',
        )
    env.gateway.require_access()  # Secrets can be kept out only while they are known.
    flush(env, thorough=True)
    scrubber, secrets = outgoing_scrubber(env), list(named_secrets(env))
    workspace, included = config.workdir.strip("/"), Patterns(config.files.include)

    def is_private(path: str) -> bool:
        if not path.startswith(f"{workspace}/"):
            return is_scaffolding(path, view)
        # The private repository borrows its objects, and may hold a secret in compressed form.
        inner = posixpath.relpath(path, workspace)
        return inner.partition("/")[0] == ".git" or included.matches(inner)

    with between_steps(env, cancellable=True):
        view = env.view()
        left_out = export(view, sink, is_private=is_private, secrets=secrets)
        user = config.user or image.user
        variables = variables_for(image, find_user(user, view), {}, config.env, interactive=True)
    settings = ImageSettings(
        env={
            name: value
            for name, value in variables.items()
            if name in image.env | config.env and not distinct_finder(secrets).is_in(value.encode())
        },
        user=user,
        entrypoint=image.entrypoint,
        command=image.command,
        workdir=config.workdir,
    )
    left_out = [scrubber.name(path) for path in left_out]
    return ExportedImage(settings=settings, architecture=platform.machine(), left_out=left_out)
