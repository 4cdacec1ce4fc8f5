"""The config file that a merge would land. It is only parsed: nothing in it takes effect."""

import posixpath
from collections.abc import Iterator, Sequence
from contextlib import suppress

from hutch.client.config.devcontainer.discovery import lock_file
from hutch.client.config.documents import document_of
from hutch.client.config.folders import folders_down_to
from hutch.client.config.sources import (
    CONTAINER_USE_FILE,
    OWN_FILE,
    PROJECT_FILES,
    file_in,
    project_source,
    source_of,
)
from hutch.client.git.repository import Repository
from hutch.client.git.trees import LINK_MODE, SUBMODULE_MODE, Entry, entries_at
from hutch.core.config import Config
from hutch.core.image_names import HOST, BuildName, FileName, parse_image
from hutch.errors import ConfigError


def build_inputs(config: Config) -> list[str]:
    """The files and folders of the checkout from which its images and features are made."""
    paths = [config.devcontainer, lock_file(config.devcontainer)] if config.devcontainer else []
    features = (*config.features, *(each.reference for each in config.container.features))
    paths += (each for each in features if each.startswith("./"))
    for image in (config.image, *(each.image for each in config.services.values())):
        paths += _files_of(image) if image and image != HOST else ()
    inside = (each for each in map(posixpath.normpath, paths) if not each.startswith(("/", "~")))
    return [each for each in inside if each.partition("/")[0] != ".."]


def _files_of(image: str) -> Iterator[str]:
    name = parse_image(image)
    if isinstance(name, FileName):
        yield name.path
    elif isinstance(name, BuildName):
        context = name.context or posixpath.dirname(name.path)
        yield from (
            name.path,
            f"{name.path}.dockerignore",
            posixpath.join(context, ".dockerignore"),
        )
        # Any other context is mostly source, which nearly all work changes.
        if ".devcontainer" in context.split("/"):
            yield context


def untried_config(
    repository: Repository, old: str, new: str, folder: str, inputs: Sequence[str]
) -> str | None:
    """A config file of `folder` or above that two trees differ in, and the checkout lacks.

    The files that it names count too, and those at or below `inputs`.
    Raises `ConfigError` if the new tree's config is not valid.
    """
    found = [_untried_in(repository, old, new, prefix) for prefix in folders_down_to(folder)]
    found.insert(0, _untried_named_file(repository, old, new, folder, inputs))
    return next(filter(None, reversed(found)), None)


def _untried_named_file(
    repository: Repository, old: str, new: str, folder: str, inputs: Sequence[str]
) -> str | None:
    root, untried = repository.root.resolve(), []
    paths = (each.resolve() for each in project_source(root, folder).named_files)
    named = [str(each.relative_to(root)) for each in paths if each.is_relative_to(root)]
    compare = "diff-tree", "-r", "-z", "--name-only", old, new, "--"
    changed = repository.fields(*compare, *(f":(literal){it}" for it in inputs)) if inputs else []
    names = list(dict.fromkeys((*named, *changed)))
    before, after = (entries_at(repository, tree, names) if names else {} for tree in (old, new))
    for name in (each for each in names if before[each] != after[each]):
        if (entry := after[name]) and entry.mode not in (LINK_MODE, SUBMODULE_MODE):
            data = repository.run("cat-file", "blob", entry.oid).stdout
            is_manifest = name.endswith("/devcontainer-feature.json")
            if is_manifest or (name in named and name.endswith((".json", ".yaml", ".yml"))):
                _require_valid(repository, name, data, "")
            with suppress(OSError):
                if (root / name).read_bytes() == data:
                    continue
        untried.append(name)
    return next(iter(untried), None)


def _untried_in(repository: Repository, old: str, new: str, prefix: str) -> str | None:
    names = [posixpath.join(prefix, each) for each in PROJECT_FILES]
    before, after = _config_in(repository, old, names), _config_in(repository, new, names)
    if before == after:
        return None
    if after and after[1].mode not in (LINK_MODE, SUBMODULE_MODE):
        name, data = after[0], repository.run("cat-file", "blob", after[1].oid).stdout
        _require_valid(repository, name, data, prefix)
        with suppress(OSError):
            in_use = file_in(repository.root, prefix)
            if in_use == name and (repository.root / name).read_bytes() == data:
                return None
    return min((each[0] for each in (before, after) if each), key=names.index)


def _config_in(repository: Repository, tree: str, names: list[str]) -> tuple[str, Entry] | None:
    entries = entries_at(repository, tree, names)
    return next(((name, entry) for name, entry in entries.items() if entry), None)


def _require_valid(repository: Repository, name: str, data: bytes, prefix: str) -> None:
    try:
        document = document_of(name, data)
        if name.endswith((OWN_FILE, CONTAINER_USE_FILE)):
            source_of(repository.root, document, prefix)
        elif name.endswith((".yaml", ".yml")):
            from hutch.client.config.compose import nodes  # Slow to import.

            nodes.load(document, is_private=False)
        else:
            # A devcontainer's values can name the user's variables, which an error would show.
            document.values()
    except ConfigError as error:
        raise ConfigError(
            f"the merged config is not valid: {error.message}",
            hint="Correct it in the environment. Once merged, it would stop every `hutch create`.",
        ) from None
