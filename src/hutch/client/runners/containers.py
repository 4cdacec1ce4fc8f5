"""A Docker or Podman container, with the worker's state on a volume."""

import io
import json
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from hutch.client.runners import scripts
from hutch.client.runners.bundle import build_name
from hutch.client.runners.catalog import RunnerSettings, short_digest
from hutch.client.runners.remote import LONG_JOB_SECONDS, RemoteRunner
from hutch.errors import Unavailable

_BASE_LABEL = "hutch.base-image"
PRIVILEGES = (
    "--cap-drop=ALL",
    *(f"--cap-add={each}" for each in scripts.CAPABILITIES),
    # The engines' profiles forbid pivot_root and mount. Each environment has a filter of its own.
    *(f"--security-opt={each}" for each in ("seccomp=unconfined", "apparmor=unconfined")),
    "--security-opt=label=disable",
)


class ContainerRunner(RemoteRunner):
    saved_variables = (
        *("DOCKER_CERT_PATH", "DOCKER_CONFIG", "DOCKER_CONTEXT", "DOCKER_HOST"),
        *("DOCKER_TLS_VERIFY", "CONTAINER_CONNECTION", "CONTAINER_HOST", "XDG_RUNTIME_DIR"),
    )

    @property
    def container(self) -> str:
        """Also the volume's name. Each state folder has a worker of its own."""
        return f"hutch-{short_digest(str(self.home))}"

    def shell(self, worker: str, script: str) -> list[str]:
        return [self.name, "exec", "--interactive", self.container, "sh", "-c", script]

    def current_settings(self) -> RunnerSettings | None:
        base = self._inspect(f'{{{{index .Config.Labels "{_BASE_LABEL}"}}}}')
        return replace(self.settings, base_image=base) if base else None

    def restarts_from(self, before: RunnerSettings) -> bool:
        return self._inspect("{{.Config.Image}}") not in (None, self._image)

    def provision(self) -> None:
        if not self._engine("images", "--quiet", self._image).strip():
            self._build_image()
        if self.restarts_from(self.settings):
            self._remove_container()
        if not self.recover(self.name) and self._inspect("{{.Id}}") is None:
            self._engine(
                *("run", "--detach", f"--name={self.container}", *PRIVILEGES, "--stop-timeout=60"),
                "--pids-limit=-1",  # Podman's 2,048 would be shared by all environments.
                f"--label={_BASE_LABEL}={self._base}",
                *(f"--volume={self.container}:{scripts.ON_VOLUME}", self._image),
                seconds=LONG_JOB_SECONDS,  # Without overlays, an engine copies the whole image.
            )
        self._wait_until_ready()

    def recover(self, worker: str) -> bool:
        if self._inspect("{{.State.Running}}") != "false":
            return False
        self._engine("start", self.container)
        self._wait_until_ready()
        return True

    def remove(self) -> None:
        self._remove_container()
        self._engine("volume", "rm", "--force", self.container, seconds=LONG_JOB_SECONDS)

    def connection_hint(self) -> str:
        return f"Check that `{self.name} info` works, then run `hutch runner add {self.name}`."

    @property
    def _base(self) -> str:
        return self.settings.base_image or scripts.DEFAULT_BASE_IMAGE

    @property
    def _image(self) -> str:
        return f"localhost/hutch-worker:{build_name().replace('+', '-')}-{short_digest(self._base)}"

    def _build_image(self) -> None:
        base = self._base
        self.progress(f"Building the worker's image on {base}")
        system = f"localhost/hutch-system:{short_digest(base + scripts.SYSTEM_PACKAGES)}"
        self._build(system, f"FROM {base}\nUSER 0\nRUN {scripts.SYSTEM_PACKAGES}\n")
        probe = ("run", "--rm", "--network=none", "--entrypoint=sh", system, "-c")
        target = self.target([self.name, *probe, scripts.DESCRIBE_PYTHON], LONG_JOB_SECONDS)
        code = f"{scripts.IN_IMAGE}/code/{build_name()}"
        recipe = (
            f"FROM {system}",
            f"RUN python3 -m venv --without-pip {code}",
            f"ADD bundle {code}/lib/python{target.version}/site-packages/",
            f"ENTRYPOINT {json.dumps(['sh', '-c', scripts.container_main()])}",
        )
        self._build(self._image, "\n".join(recipe), self.bundle(target))

    def _build(self, tag: str, recipe: str, bundle: Path | None = None) -> None:
        with tempfile.TemporaryFile() as context:
            with tarfile.open(fileobj=context, mode="w") as archive:
                member = tarfile.TarInfo("Dockerfile")
                member.size = len(recipe.encode())
                archive.addfile(member, io.BytesIO(recipe.encode()))
                if bundle:
                    archive.add(bundle, "bundle")
            context.seek(0)
            argv = [self.name, "build", "--force-rm", f"--tag={tag}", "-"]
            try:
                self.run(argv, stdin=context, seconds=LONG_JOB_SECONDS)
            except Unavailable as error:
                error.hint = (
                    f"{self.name} must be able to get {self._base}, and a build to reach apt's "
                    "servers. `--base-image` takes Debian 12, Ubuntu 24.04 or a newer one."
                )
                raise

    def _wait_until_ready(self) -> None:
        self.run(self.shell(self.name, f"until [ -e {scripts.READY} ]; do sleep 0.05; done"))

    def _remove_container(self) -> None:
        if image := self._inspect("{{.Config.Image}}"):
            self._engine("stop", self.container, seconds=LONG_JOB_SECONDS)
            self._engine("rm", self.container)
            with suppress(Unavailable):  # Another state folder's worker may run on it.
                self._engine("rmi", image)

    def _inspect(self, template: str) -> str | None:
        if not self._engine("ps", "--all", "--quiet", f"--filter=name={self.container}").strip():
            return None
        return self._engine("container", "inspect", f"--format={template}", self.container).strip()

    def _engine(self, *args: str, seconds: float | None = None) -> str:
        return self.run([self.name, *args], seconds=seconds)
