"""Hutch as an environment of Harbor: `harbor run --env hutch.adapters.harbor:HutchEnvironment`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import hutch.aio
from hutch.adapters._docker import CANNOT_RUN, built_from, run_entrypoint
from hutch.adapters._environments import as_agent, raise_if_deleted
from hutch.adapters._extras import needs_extra
from hutch.errors import ConfigError, Error, FileError, InvalidInput
from hutch.sdk import files
from hutch.sdk.environment import connection_of

with needs_extra("harbor"):
    from harbor.environments import definition
    from harbor.environments.base import BaseEnvironment, ExecResult
    from harbor.environments.capabilities import (
        EnvironmentCapabilities,
        EnvironmentResourceCapabilities,
    )
    from harbor.environments.options import EnvironmentOptions
    from harbor.models.trial.config import ResourceMode

__all__ = ["HutchEnvironment"]

MOST_OUTPUT = 256 << 20
"""Of each stream. Harbor has no limit of its own, and reads some agents' whole logs from it."""


class HutchEnvironment(BaseEnvironment):
    """A trial's environment, in a scratch project that ends with the trial or with the process."""

    options_model = EnvironmentOptions  # There are none, so Harbor refuses any by its name.

    _project: hutch.aio.Project | None = None
    _environment: hutch.aio.Environment | None = None

    @staticmethod
    def type() -> str:
        return "hutch"

    @property
    def capabilities(self) -> EnvironmentCapabilities:
        return EnvironmentCapabilities(
            disable_internet=True,
            network_allowlist=True,
            network_allowlist_hostnames=True,
            network_allowlist_wildcard_hostnames=True,
            network_allowlist_ipv4_addresses=True,
            network_allowlist_ipv4_cidrs=True,
        )

    @classmethod
    def resource_capabilities(cls) -> EnvironmentResourceCapabilities:
        return EnvironmentResourceCapabilities(
            cpu_limit=True, memory_limit=True, fractional_cpus=True
        )

    @property
    def environment(self) -> hutch.aio.Environment:
        """The trial's environment, for its record and for forks."""
        if self._environment is None:
            raise RuntimeError("The hutch environment is not running.")
        return self._environment

    @property
    def _as_agent(self) -> hutch.aio.Environment:
        return as_agent(self.environment, "harbor")

    def _validate_definition(self) -> None:
        if (compose := self.environment_dir / definition.COMPOSE_FILE_NAME).exists():
            raise ValueError(
                f"The hutch environment does not support Compose files, such as {compose}. "
                "Run this task with --env docker."
            )
        if self._host_mounts:
            targets = ", ".join(mount["target"] for mount in self._host_mounts)
            raise ValueError(
                f"The hutch environment does not support mounts: {targets}. "
                "Put the files in the image, or use --env docker."
            )
        definition.require_agent_environment_definition(
            self.environment_dir, docker_image=self.task_env_config.docker_image
        )

    async def start(self, force_build: bool) -> None:
        await self.stop(delete=True)  # Harbor starts again after a time-out.
        with _as_harbor_errors():
            self._project = await hutch.aio.scratch(progress=self.logger.debug)
            self._environment = await self._project.create(
                self.environment_name, config=self._config(force_build)
            )
            if self.task_env_config.workdir:
                await self._as_agent.make_folder(self.task_env_config.workdir)
            await run_entrypoint(self._as_agent)
        await self._upload_environment_dir_after_start()
        await self.ensure_dirs(self._mount_targets(writable_only=True))

    async def stop(self, delete: bool) -> None:
        project, self._project, self._environment = self._project, None, None
        if project:
            if not delete:
                self.logger.warning("The hutch environment is removed even with --no-delete.")
            await project.close()

    async def exec(
        self,
        command: str,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        environment, user = self._as_agent, self._resolve_user(user)
        with _as_harbor_errors():
            try:
                result = await environment.run(
                    command,
                    cwd=cwd or self.task_env_config.workdir,
                    env=self._merge_env(env),
                    user=None if user is None else str(user),
                    timeout=timeout_sec or None,
                    max_output=MOST_OUTPUT,
                )
            except (ConfigError, FileError, InvalidInput) as error:
                return ExecResult(stdout="", stderr=f"{error}\n", return_code=CANNOT_RUN)
            if result.step.ended_by:
                await hutch.aio.call(raise_if_deleted, environment.blocking, result)
        if emit := self._output_callback():
            if result.stdout:
                await emit(result.stdout, "stdout")
            if result.stderr:
                await emit(result.stderr, "stderr")
        if result.timed_out:
            raise RuntimeError(f"Command timed out after {timeout_sec} seconds")
        if result.truncated:
            raise RuntimeError(f"Command printed more than {MOST_OUTPUT:,} bytes")
        return ExecResult(stdout=result.stdout, stderr=result.stderr, return_code=result.exit_code)

    async def upload_file(self, source_path: Path | str, target_path: str) -> None:
        with _as_harbor_errors():
            await self._as_agent.copy_in(source_path, target_path, user="root")

    async def upload_dir(self, source_dir: Path | str, target_dir: str) -> None:
        with _as_harbor_errors():
            await self._as_agent.copy_in(source_dir, target_dir, contents=True, user="root")

    async def download_file(self, source_path: str, target_path: Path | str) -> None:
        Path(target_path).parent.mkdir(parents=True, exist_ok=True)
        with _as_harbor_errors():
            await self.environment.copy_out(source_path, target_path)

    async def download_dir(self, source_dir: str, target_dir: Path | str) -> None:
        """With `.git`, since a separate verifier gets the agent's commits through this copy."""
        connection = connection_of(self.environment.blocking)
        with _as_harbor_errors():
            await hutch.aio.call(
                lambda: files.copy_out(
                    connection, source_dir, target_dir, step=None, contents=True, with_git=True
                )
            )

    def _config(self, force_build: bool) -> dict[str, Any]:
        folder, image = self.environment_dir, self.task_env_config.docker_image
        if not definition.should_use_prebuilt_docker_image(
            folder, docker_image=image, force_build=force_build
        ):
            image = built_from(folder / definition.DOCKERFILE_NAME, folder)
        memory = self._resource_limit_value("memory", auto_mode=ResourceMode.LIMIT)
        limits = {
            "cpus": self._resource_limit_value("cpu", auto_mode=ResourceMode.LIMIT),
            "memory": (memory or 0) << 20,
            "disk": (self._effective_storage_mb or 0) << 20,
        }
        config = {
            "image": image,
            "env": {name: value.replace("$", "$$") for name, value in self._startup_env().items()},
            "limits": {key: value for key, value in limits.items() if value},
        }
        if self._network_disabled:
            return {**config, "network": {"mode": "off"}}
        if self._network_is_allowlist:
            allowed = list(self.network_policy.allowed_hosts)
            return {**config, "network": {"mode": "allow", "allow": allowed}}
        return config


@contextmanager
def _as_harbor_errors() -> Iterator[None]:
    try:
        yield
    except FileError as error:
        raise OSError(error.errno, str(error)) from error
    except Error as error:
        raise RuntimeError(str(error)) from error
