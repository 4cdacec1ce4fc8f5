"""Showing, changing and proposing a project's config.

Changes go to `.hutch/config.toml`, keep its comments, and count as trusted unless noted.
"""

from collections.abc import Callable, Collection, Sequence
from typing import Any, Literal, Self

from hutch.client.config import preview_config, schema
from hutch.client.config.editing import change_config, import_config, replace_config
from hutch.client.config.proposal import project_folder, propose
from hutch.client.config.sources import Source, file_in, own_file, project_source
from hutch.core.checks import select_checks
from hutch.core.config import Config
from hutch.core.image_names import HOST, RegistryName, default_image, parse_image
from hutch.core.runner_names import default_runner
from hutch.errors import Error, InvalidInput, NotFound
from hutch.sdk import images
from hutch.sdk.environment import Environment, connection_of
from hutch.sdk.project import Project, context_of, project_of

CommandList = Literal["setup", "install"]
NamedTable = Literal["env", "secrets"]


class ProjectConfig:
    def __init__(self, project: Project) -> None:
        self._project = context_of(project)

    @classmethod
    def of(cls, env: Environment) -> Self:
        """The config that an environment was made from, wherever its project was opened."""
        found = cls(project_of(env))
        found._project = connection_of(env).project_in_folder()
        return found

    @classmethod
    def for_init(cls, project: Project) -> Self:
        """That of the nearest folder with a config or a project, which may have none yet."""
        found = cls(project)
        found._project = found._project.in_folder(
            project_folder(project.root, found._project.folder)
        )
        return found

    def preview(self) -> Config:
        """What a new environment would get. This needs no trust, so it is for display only."""
        return preview_config(self._project.root, self._project.folder)

    def file_name(self) -> str | None:
        """The file that the config is read from, or None if the project has none."""
        return self._source().name

    def file_in_folder(self) -> str | None:
        """The config file of the very folder in which the search begins, if it has one."""
        return file_in(self._project.root, self._project.folder)

    def warning(self) -> str | None:
        """A message that names the file's unsupported keys, if it has any."""
        return self._source().warning

    def checks(self, names: Sequence[str] = ()) -> dict[str, str]:
        """The commands of the named checks, or of all. Raises `NotFound` if there are none."""
        return select_checks(self._project.config().checks, names)

    def set_image(self, image: str | None) -> None:
        """None goes back to the default image."""
        change_config(self._project, {"image": image})

    def pin_images(self) -> list[str]:
        """Add the digest that each tag has now to the image and to those of the file's services.

        Returns the new names. An image that is in no registry stays as it is.
        """
        image, declared = self._project.config().image, self._source().settings.get("services", {})
        services = {
            name: {"image": images.pin(each["image"])}
            for name, each in declared.items()
            if _is_in_registry(each.get("image"))
        }
        if not (image or services):
            hint = "Use `hutch config base-image set`."
            raise InvalidInput("the config names no image", hint=hint)
        own = {}
        if image and (_is_in_registry(image) or not services):
            own["image"] = images.pin(image)
        change_config(self._project, own | {"services": services})
        return [*own.values(), *(each["image"] for each in services.values())]

    def add_command(self, key: CommandList, command: str) -> None:
        change_config(self._project, {key: [*getattr(self.preview(), key), command]})

    def remove_command(self, key: CommandList, command: str) -> None:
        """Removes every occurrence."""
        commands = getattr(self.preview(), key)
        if command.strip() not in commands:
            raise NotFound(f"`{key}` has no command {command!r}", hint="`list` shows them.")
        change_config(self._project, {key: [each for each in commands if each != command.strip()]})

    def set_entry(self, key: NamedTable, name: str, value: str) -> None:
        """Set a variable to a value, or a secret to a reference."""
        entry = {"from": value} if key == "secrets" else value
        change_config(self._project, {key: {name: entry}})

    def remove_entry(self, key: NamedTable, name: str) -> None:
        if name not in self._source().settings.get(key, {}):
            raise NotFound(f"the project's `{key}` has no {name!r}", hint="`list` shows them.")
        change_config(self._project, {key: {name: None}})

    def clear(self, key: CommandList | NamedTable) -> None:
        # An empty list stays in the file, where it overrides the list in the user's own config.
        change_config(self._project, {key: [] if key in ("setup", "install") else None})

    def import_from(self, config: Config) -> list[str]:
        """Copy an environment's image, workdir, commands, variables and services.

        Returns the keys that changed. An agent may have chosen the values, so they are not trusted.
        """
        return import_config(self._project, config)

    def propose(self, *, image: str | None, pin: bool, warn: Callable[[str], object]) -> str:
        """The text of a first `config.toml`, from the files in the repository.

        With `pin`, the image gets its digest, or `warn` is called with the reason why not.
        """
        proposal = propose(self._project.root, self._project.folder)
        if proposal.problem:
            warn(proposal.problem)
        if image:
            proposal.image = schema.key_readers(Config)["image"](image)
        if proposal.image and pin:
            proposal.image = self._pinned_if_possible(proposal.image, warn)
        return proposal.as_toml()

    def replace(self, text: str, *, untrusted: Collection[str] = ()) -> str:
        """Write the whole file, in the folder where the search begins. Returns its name.

        What the `untrusted` keys ask for still needs trust, as does dropping a bound.
        """
        replace_config(self._project, text, self._project.folder, untrusted)
        return own_file(self._project.folder)

    def _source(self) -> Source:
        return project_source(self._project.root, self._project.folder)

    def _pinned_if_possible(self, image: str, warn: Callable[[str], object]) -> str:
        if not _is_in_registry(image) or "@" in image:
            return image
        self._project.progress(f"Looking up the digest of {image}")
        try:
            return images.pin(image)
        except Error as error:
            warn(
                f"{image} is pinned by its tag alone: {error.message}.\n"
                '`hutch image pin` tries again, and image = "host" needs no registry.'
            )
            return image


def _is_in_registry(image: str | None) -> bool:
    return image is not None and image != HOST and isinstance(parse_image(image), RegistryName)


def effective_image(config: Config) -> str:
    """The config's image, or else the default image of its runner."""
    return config.image or default_image(config.runner or default_runner())


def json_schema(*, user: bool = False) -> dict[str, Any]:
    """The JSON Schema of `.hutch/config.toml`, or with `user` of the user's own config."""
    return schema.json_schema(user=user)
