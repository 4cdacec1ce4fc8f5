"""Features on a worker. Each is held as an image whose label is its manifest."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import PurePosixPath
from urllib.parse import SplitResult

from hutch.client.config.documents import document_of
from hutch.client.config.folders import feature_from_top
from hutch.client.connection.project import ProjectContext
from hutch.client.devcontainer import archives
from hutch.client.devcontainer.manifest import FILE, Manifest, read_manifest
from hutch.client.images.formats import METADATA_LABEL, Configuration, ContainerConfig, digest_of
from hutch.client.images.scratch import scratch_folder
from hutch.client.images.upload import ImageUpload
from hutch.core.config import Config, Network
from hutch.core.devcontainer import Feature
from hutch.core.feature_names import parse_feature
from hutch.core.image_names import RegistryName
from hutch.core.patterns import Patterns
from hutch.errors import ConfigError, Damaged, Disconnected, Error, NotFound
from hutch.wire.connection import Connection
from hutch.wire.messages.images import FindImage, GetImageSettings


class FeatureStore:
    def __init__(self, project: ProjectContext, runner: str, config: Config) -> None:
        self._project = project
        self._runner = runner
        self._hidden = Patterns(config.files.hidden)

    def get(
        self, reference: str, locked: str | None, rules: Network | None, *, latest: bool = False
    ) -> tuple[str, Manifest]:
        """A feature's digest and manifest. The worker gets it now if it lacks it.

        With `rules`, it is fetched within them and without the user's login. With `latest`, a tag
        is looked up again.
        """
        with _naming(reference):
            if isinstance(name := parse_feature(reference), PurePosixPath):
                archive = archives.from_checkout(self._project.repository, str(name), self._hidden)
                digest = self._add(reference, digest_of(archive), archive)
            else:
                held = None if latest and not locked else self._find(reference, locked, rules)
                digest = held or self._fetch(reference, name, locked, rules)
        text = self._worker.call(GetImageSettings(id=digest)).devcontainer or ""
        file = f"{reference.removeprefix('./')}/{FILE}"
        return digest, read_manifest(document_of(file, text.encode()))

    def restore(self, feature: Feature, commit: str, rules: Network | None = None) -> None:
        """Have the worker hold exactly this feature, which an earlier creation chose."""
        reference, digest = feature.reference, feature.digest
        with _naming(reference):
            if self._find(reference, digest, rules):
                return
            if not isinstance(name := parse_feature(reference), PurePosixPath):
                self._fetch(reference, name, digest, rules)
                return
            feature_from_top("", reference)  # A record may be someone else's.
            repository = self._project.repository
            archive = archives.from_commit(repository, commit, str(name), self._hidden)
            if digest_of(archive) != digest:
                with suppress(Error):
                    archive = archives.from_checkout(repository, str(name), self._hidden)
            if digest_of(archive) != digest:
                raise NotFound(
                    "its files were not committed as they were installed",
                    hint="Put that version of its folder in your checkout.",
                )
            self._add(reference, digest, archive)

    @property
    def _worker(self) -> Connection:
        return self._project.workers.connection(self._runner)

    def _name(self, reference: str, digest: str | None, rules: Network | None = None) -> str:
        """The worker also holds what other projects have, and what the user's login fetched."""
        scope = self._project.id if reference.startswith("./") else "public" if rules else ""
        return f"{reference}\nfeature {scope} {digest or ''}"

    def _find(self, reference: str, digest: str | None, rules: Network | None) -> str | None:
        return self._worker.call(FindImage(names=(self._name(reference, digest, rules),)))

    def _fetch(
        self,
        reference: str,
        name: RegistryName | SplitResult,
        locked: str | None,
        rules: Network | None,
    ) -> str:
        self._project.progress(f"Fetching the feature {reference}")
        if isinstance(name, SplitResult):
            archive = archives.from_url(name, rules)
            digest = digest_of(archive)
        else:
            with scratch_folder(self._project.home, f"feature {reference}") as scratch:
                pinned = name._replace(digest=name.digest or locked)
                digest, archive = archives.from_registry(pinned, rules, scratch)
        if locked not in (None, digest):
            raise Damaged(
                f"its digest is {digest}, and it is locked to {locked}",
                hint="If the change is expected, update the lock file.",
            )
        return self._add(reference, digest, archive, rules, is_current=not locked)

    def _add(
        self,
        reference: str,
        digest: str,
        archive: bytes,
        rules: Network | None = None,
        *,
        is_current: bool = False,
    ) -> str:
        """`is_current` says that the reference stands for this digest from now on."""
        if not is_current and self._find(reference, digest, rules):
            return digest
        file = f"{reference.removeprefix('./')}/{FILE}"
        manifest = read_manifest(document_of(file, archives.manifest_in(archive)))
        labelled = ContainerConfig(labels={METADATA_LABEL: manifest.document.text})
        upload = ImageUpload(self._worker, "", self._project.progress)
        layer = upload.send_layer(io.BytesIO(archive))
        for each in (digest, None) if is_current else (digest,):
            upload.name = self._name(reference, each, rules)
            upload.finish(digest, [layer], Configuration(config=labelled))
        return digest


@contextmanager
def _naming(reference: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Error(f"cannot use the feature {reference}: {error.strerror or error}") from None
    except (ConfigError, Disconnected):
        raise
    except Error as error:
        message = f"cannot use the feature {reference}: {error.message}"
        raise type(error)(message, hint=error.hint) from None
