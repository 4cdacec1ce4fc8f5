"""A service's `image` or `build`, as the name of an image."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from hutch.client.config import readers
from hutch.client.config.compose.inputs import MARKED, Inputs
from hutch.client.config.compose.model import Project
from hutch.client.config.compose.nodes import SECRET_MARK, Map, read, section, texts
from hutch.client.config.compose.syntax import Location, is_remote
from hutch.client.config.documents import read_document
from hutch.client.config.schema import key_readers
from hutch.core.config import Service
from hutch.core.image_names import BuildName
from hutch.errors import ConfigError

_USED = ("context", "dockerfile", "dockerfile_inline", "args", "target")
_WITHOUT_EFFECT = (
    *("cache_from", "cache_to", "labels", "no_cache", "no_cache_filter", "platforms"),
    *("provenance", "pull", "sbom", "shm_size", "tags", "ulimits", "isolation"),
)

LeaveOut = Callable[[str], object]


class Images:
    def __init__(self, inputs: Inputs, project: Project) -> None:
        self._inputs = inputs
        self._project = project
        self._builders: dict[str, str] | None = None

    def of(self, name: str, service: Map, leave_out: LeaveOut) -> str | None:
        """None if it can be neither built nor pulled."""
        image = service.get("image")
        is_pulled = image and service.get("pull_policy") in ("always", "missing", "if_not_present")
        if service.get("build") is not None and not is_pulled:
            built = self._built(name, service["build"], leave_out)
            if built or not image:
                return built
        elif not image:
            raise service.place.error("it has neither `image` nor `build`")
        elif not is_pulled and (builder := self._builder_of(read(image))):
            build = self._project.service(builder, lambda key: key == "build")["build"]
            if built := self._built(builder, build, leave_out):
                return built
        return str(read(image, key_readers(Service)["image"]))

    def _builder_of(self, image: str) -> str | None:
        """The service that builds an image for others, even if it does not run itself."""
        if self._builders is None:
            self._builders = {}
            prefix = self._project.variables["COMPOSE_PROJECT_NAME"].text
            for name in self._project.names:
                with suppress(ConfigError), self._inputs.unnoted():
                    service = self._project.service(name, lambda key: key in ("image", "build"))
                    if service.get("build") is not None:
                        own = [*texts(service.get("image")), *(prefix + it + name for it in "-_")]
                        for tag in (*own, *texts(service["build"].get("tags"))):
                            self._builders.setdefault(tag.removesuffix(":latest"), name)
        return self._builders.get(image.removesuffix(":latest"))

    def _bases(self, file: Path, inline: str | None) -> list[str]:
        """Hutch's builds get no tags, so one cannot start from another's result."""
        text = inline or ""
        if not inline and self._inputs.relative(file):
            with suppress(ConfigError):
                text = read_document(file, file.name).text
        stages = re.findall(r"(?im)^FROM +(?:--\S+ +)*(\S+)(?: +AS +(\S+))?", text)
        own = {name for _, name in stages}
        return [base for base, _ in stages if base not in own]

    def _built(self, name: str, build: Map, leave_out: LeaveOut) -> str | None:
        project = self._project.names[name]
        context: Location | None = build.get("context")
        if context and is_remote(context.text):
            leave_out(f"build: {context.text.written} is not in the repository")
            return None
        for key, value in build.items():
            if value and key not in (*_USED, *_WITHOUT_EFFECT):
                leave_out(f"build.{key}")
        arguments, secrets = [], []
        for given, value in project.variables_in(section(build, "args")).items():
            key = read(given, readers.variable_name)
            if value is not None and SECRET_MARK not in value:
                arguments.append((key, str(value)))
            elif value and (whole := MARKED.fullmatch(value)):
                secrets.append((key, self._inputs.reference_of(whole[1])))
            elif value:
                leave_out(f"build.args.{key} (a credential is only a part of it)")
        folder = context.path if context else project.folder
        file = folder / (read(build["dockerfile"]) if build.get("dockerfile") else "Dockerfile")
        inline = read(build["dockerfile_inline"]) if build.get("dockerfile_inline") else None
        target = read(build["target"]) if build.get("target") else None
        for base in self._bases(file, inline):
            if (builder := self._builder_of(base)) not in (None, name):
                leave_out(f"build: its base {base} (run `docker compose build {builder}` first)")
        # Where a link leads is for `hutch trust` to show.
        root = self._inputs.root
        path, start = (
            os.path.relpath(each, root) if root and each.is_relative_to(root) else str(each)
            for each in (file, folder)
        )
        return str(BuildName(path, start, target, tuple(arguments), inline, tuple(secrets)))
