"""The config file that a merge would land. It is only parsed: nothing in it takes effect."""

from contextlib import suppress

from hutch.client.config.documents import document_of
from hutch.client.config.sources import CONTAINER_USE_FILE, OWN_FILE, PROJECT_FILES, source_of
from hutch.client.git.repository import Repository
from hutch.client.git.trees import LINK_MODE, SUBMODULE_MODE, Entry, entries_at
from hutch.errors import ConfigError


def untried_config(repository: Repository, old: str, new: str) -> str | None:
    """The config file that differs between two trees, unless the checkout has the new version.

    Raises `ConfigError` if the new tree's config is not valid.
    """
    before, after = _config_in(repository, old), _config_in(repository, new)
    if before == after:
        return None
    if after and after[1].mode not in (LINK_MODE, SUBMODULE_MODE):
        name, data = after[0], repository.run("cat-file", "blob", after[1].oid).stdout
        _require_valid(repository, name, data)
        with suppress(OSError):
            in_use = next((it for it in PROJECT_FILES if (repository.root / it).exists()), None)
            if in_use == name and (repository.root / name).read_bytes() == data:
                return None
    return min((each[0] for each in (before, after) if each), key=PROJECT_FILES.index)


def _config_in(repository: Repository, tree: str) -> tuple[str, Entry] | None:
    entries = entries_at(repository, tree, PROJECT_FILES)
    return next(((name, entry) for name, entry in entries.items() if entry), None)


def _require_valid(repository: Repository, name: str, data: bytes) -> None:
    try:
        document = document_of(name, data)
        if name in (OWN_FILE, CONTAINER_USE_FILE):
            source_of(repository.root, document)
        else:
            # A devcontainer's values can name the user's variables, which an error would show.
            document.values()
    except ConfigError as error:
        raise ConfigError(
            f"the merged config is not valid: {error.message}",
            hint="Correct it in the environment. Once merged, it would stop every `hutch create`.",
        ) from None
