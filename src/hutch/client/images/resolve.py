"""From an image's name to an image that a worker holds."""

import os
import re
from contextlib import suppress
from pathlib import Path

from hutch.client.config import preview_config
from hutch.client.connection.environment import EnvironmentConnection
from hutch.client.connection.project import ProjectContext
from hutch.client.images.agent_access import check_agent_image, lends_login
from hutch.core.config import Config, Network
from hutch.core.image_names import (
    HOST,
    REMOTE_DEFAULT,
    BuildName,
    FileName,
    RegistryName,
    default_image,
    parse_image,
)
from hutch.core.runner_names import LOCAL
from hutch.core.scratch import is_scratch
from hutch.errors import Disconnected, Error, NotFound, Refused
from hutch.util.user_dirs import config_folder
from hutch.wire.messages.images import ANONYMOUS, FindImage, ProvideHostImage

_MANAGER_VARIABLES = ("PYENV_VERSION", "RBENV_VERSION", "RUSTUP_HOME", "UV_PYTHON_INSTALL_DIR")


def provide_image(
    project: ProjectContext,
    runner: str,
    reference: str | None,
    *,
    chosen_in: EnvironmentConnection | None = None,
    pinned: str | None = None,
    is_pulled: bool = False,
    latest: bool = False,
) -> str:
    """The id of an image on a runner's worker, which gets it now if it lacks it.

    What an agent names through the environment `chosen_in` is held to that one's network rules.
    `pinned` is the id that the name had before, and must have now. With `latest`, a tag is looked
    up again even though an image is held under it. `is_pulled` says that the name and
    `pinned` are from someone else's record, so that an id counts only under its own name.
    """
    if reference is None:
        reference = default_image(runner)
    rules, is_named = None, True
    if chosen_in and not chosen_in.caller.is_person:
        config = chosen_in.inspect().config
        project = project.in_folder(config.config_folder)
        rules = _rules_for_agent(project, config, reference)
        is_named = reference in _images_of(config) or _is_in_project_config(project, reference)
    if reference == HOST:
        return _provide_host(project, runner)
    name = parse_image(reference)
    # By an id alone, a record could name what the user pulled for another project.
    is_named = is_named and not is_pulled
    if is_pulled and re.fullmatch(r"(sha256|sha512|host):[0-9a-f]{16,}", str(name)):
        raise NotFound(
            f"a pulled record names the image {reference} only by its id",
            hint="Have it pushed with an image from a registry, or with --checkpoint.",
        )
    if pinned and project.workers.connection(runner).call(FindImage(names=(pinned,))):
        if not is_pulled:
            return pinned
        with suppress(Error):
            found = provide_image(project, runner, reference, chosen_in=chosen_in, is_pulled=True)
            if found == pinned:
                return pinned
    try:
        if pinned and isinstance(name, RegistryName):
            # The id of an image from a local engine is known to no registry.
            with suppress(NotFound):
                return _provide(
                    project, runner, name._replace(digest=pinned), rules, latest, is_named
                )
        id = _provide(project, runner, name, rules, latest, is_named)
    except OSError as error:
        raise Error(f"cannot use the image {reference}: {error.strerror or error}") from None
    except Disconnected:
        raise
    except Error as error:
        message = f"cannot use the image {reference}: {error.message}"
        raise type(error)(message, hint=error.hint) from None
    if pinned not in (None, id):
        raise NotFound(
            f"{reference} is now the image {id}, and the recorded {pinned} is gone",
            hint="Bring the old image back under that name.",
        )
    return id


def provide_service_images(project: ProjectContext, runner: str, config: Config) -> dict[str, str]:
    """The id of each service's image. One that several share is built once."""
    names = dict.fromkeys(service.image for service in config.services.values())
    ids = {name: provide_image(project, runner, name) for name in names}
    return {name: ids[service.image] for name, service in config.services.items()}


def _rules_for_agent(project: ProjectContext, config: Config, reference: str) -> Network | None:
    """The rules that the pull is held to. None for an image that the user has chosen."""
    if reference == HOST:
        if {config.image, preview_config(_root(project), project.folder).image}.isdisjoint(
            {None, HOST}
        ):
            raise Refused(
                "the host image shows the user's machine, and this project does not use it",
                hint="Name an image in a registry, or ask the user.",
            )
    elif reference not in _images_of(config) or not _is_in_project_config(project, reference):
        check_agent_image(reference, config.network)
        return config.network
    return None


def _is_in_project_config(project: ProjectContext, reference: str) -> bool:
    with suppress(Error):
        return reference in _images_of(project.config())
    return False


def _images_of(config: Config) -> set[str | None]:
    return {config.image, *(service.image for service in config.services.values())}


def _provide_host(project: ProjectContext, runner: str) -> str:
    if runner != LOCAL:
        raise Refused(
            f"the host image cannot work on the runner {runner}",
            hint=f'Name another, such as image = "{REMOTE_DEFAULT}", or use the `local` runner.',
        )
    request = ProvideHostImage(
        search_path=tuple(os.get_exec_path()),
        home=os.path.expanduser("~"),
        repository=str(_root(project)),
        private=(str(project.home), str(config_folder())),
        variables={name: os.environ[name] for name in _MANAGER_VARIABLES if name in os.environ},
    )
    return project.workers.connection(runner).call(request)


def _provide(
    project: ProjectContext,
    runner: str,
    name: RegistryName | FileName | BuildName,
    rules: Network | None,
    latest: bool,
    is_named: bool,
) -> str:
    """`is_named` says that the user or a config named the image, so any stored copy will do."""
    connection = project.workers.connection(runner)
    root = Path.cwd() if is_scratch(project.id) else _root(project)
    if isinstance(name, FileName):
        name, stored_name = _locate(name, str(root))
    else:
        stored_name = str(name)
    find = FindImage(names=(stored_name,))
    if isinstance(name, RegistryName):
        # The worker also holds what the user pulled for other projects.
        names = [stored_name + ANONYMOUS]
        if rules is None or lends_login(name):
            names.insert(0, stored_name)
        else:
            stored_name += ANONYMOUS
        find = FindImage(names=(name.digest or str(name), *names) if is_named else (*names,))
    if not latest and (id := connection.call(find)):
        return id

    # Most calls find the image above, and need not import these.
    from hutch.client.images import fetch
    from hutch.client.images.scratch import scratch_folder
    from hutch.client.images.upload import ImageUpload

    upload = ImageUpload(connection, stored_name, project.progress, replaces=latest)
    with scratch_folder(project.home, stored_name) as scratch:
        if not latest and (id := connection.call(find)):
            return id
        if isinstance(name, FileName):
            return fetch.fetch_file(upload, name)
        if isinstance(name, BuildName):
            return fetch.fetch_built(upload, name, root, scratch)
        return fetch.fetch_named(upload, name, rules, scratch, latest=latest)


def _root(project: ProjectContext) -> Path:
    """Where relative paths start. A detached run has no checkout, and still adds services."""
    return project.root if project.has_checkout else project.home


def path_and_listed_name(name: FileName, root: str) -> tuple[str, str]:
    """An image file's real path, and the name under which `hutch image list` shows it."""
    path = os.path.realpath(os.path.join(root, os.path.expanduser(name.path)))
    return path, ":".join(filter(None, (name.kind, path, name.choice)))


def _locate(name: FileName, root: str) -> tuple[FileName, str]:
    """The file's real path, and a name for the worker that changes when the file does."""
    path, shown = path_and_listed_name(name, root)
    is_folder = name.kind == "oci"
    if not (os.path.isdir(path) if is_folder else os.path.isfile(path)):
        raise NotFound(
            f"there is no {'folder' if is_folder else 'file'} {path}",
            hint="A relative path starts at the repository's top.",
        )
    status = os.stat(index if os.path.exists(index := f"{path}/index.json") else path)
    return name._replace(path=path), f"{shown}\n{status.st_size} {status.st_ctime_ns}"
