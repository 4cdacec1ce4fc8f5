"""Making, finding again and deleting the environments of sessions."""

import uuid
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from agents.sandbox.errors import WorkspaceStartError
from agents.sandbox.manifest import Manifest
from agents.sandbox.session import (
    BaseSandboxClient,
    Dependencies,
    Instrumentation,
    SandboxSession,
    SandboxSessionState,
)
from agents.sandbox.snapshot import LocalSnapshotSpec, SnapshotBase, SnapshotSpec, resolve_snapshot
from agents.sandbox.snapshot_defaults import default_local_snapshot_base_dir

import hutch
import hutch.aio
from hutch.adapters._environments import Place, blocking, find
from hutch.adapters.openai_agents.session import HutchSession, HutchSessionState
from hutch.errors import InvalidInput, NotFound


class HutchSandboxClient(BaseSandboxClient[None]):
    """Runs sessions in an environment, or each in a new one of a project.

    `options` are those of `Project.create`. The client deletes only environments of a scratch
    project, since any other holds work to review.
    """

    backend_id = "hutch"
    supports_default_options = True

    def __init__(
        self,
        place: Place,
        /,
        *,
        instrumentation: Instrumentation | None = None,
        dependencies: Dependencies | None = None,
        **options: Any,
    ) -> None:
        self._place = blocking(place)
        if options and isinstance(self._place, hutch.Environment):
            raise TypeError(f"{', '.join(options)}: these options need a project")
        self._options = options
        self._instrumentation = instrumentation
        self._dependencies = dependencies
        self._throwaway = isinstance(self._place, hutch.Project) and not self._place.has_checkout

    async def create(
        self,
        *,
        snapshot: SnapshotSpec | SnapshotBase | None = None,
        manifest: Manifest | None = None,
        options: None = None,
    ) -> SandboxSession:
        if options is not None:
            raise TypeError("give the options to `HutchSandboxClient`, not to the run")
        manifest = self._checked(manifest or Manifest())
        if not self._throwaway:
            manifest = _in_workspace(manifest, await hutch.aio.call(self._workdir))
            if snapshot == LocalSnapshotSpec(base_path=default_local_snapshot_base_dir()):
                snapshot = None  # The runner's default is a copy that would never be read.
        env = await hutch.aio.call(self._provide, manifest)
        id = uuid.uuid4()
        state = HutchSessionState(
            session_id=id,
            environment=env.id,
            manifest=manifest,
            snapshot=resolve_snapshot(snapshot, str(id)),
        )
        return self._session(env, state, preserved=False)

    async def resume(self, state: SandboxSessionState) -> SandboxSession:
        """Go on in the same environment. A throwaway one that is gone is made from the snapshot."""
        if not isinstance(state, HutchSessionState):
            raise TypeError(f"this is a session of {state.type!r}, not of Hutch")
        state.assert_path_grants_rebound()
        self._checked(state.manifest)
        try:
            env = await hutch.aio.call(find, self._place, state.environment)
        except NotFound as error:
            if not self._throwaway:
                # A snapshot laid over a newer commit would undo what the user has done since.
                raise WorkspaceStartError(
                    path=Path(state.manifest.root),
                    message=f"cannot resume: {error.message}",
                    cause=error,
                    retryable=False,
                ) from error
            env = await hutch.aio.call(self._provide, state.manifest)
            state.environment, state.workspace_root_ready = env.id, False
            return self._session(env, state, preserved=False)
        return self._session(env, state, preserved=True)

    async def delete(self, session: SandboxSession) -> SandboxSession:
        state = session.state
        if not isinstance(state, HutchSessionState):
            raise TypeError(f"this is a session of {state.type!r}, not of Hutch")
        await session.pty_terminate_all()
        if self._throwaway and not state.snapshot_failed:
            with suppress(NotFound):
                await hutch.aio.call(
                    lambda: find(self._place, state.environment).delete(force=True)
                )
        return session

    def deserialize_session_state(self, payload: dict[str, object]) -> SandboxSessionState:
        return self._deserialize_session_state_payload(payload, HutchSessionState)

    def _checked(self, manifest: Manifest) -> Manifest:
        if any(grant.host_path for grant in manifest.extra_path_grants):
            raise InvalidInput(
                "a manifest cannot grant a folder of this machine to an environment",
                hint="Copy it in with a `LocalDir` entry.",
            )
        return self._validate_manifest_for_create(manifest)

    def _workdir(self) -> str:
        if isinstance(self._place, hutch.Environment):
            return self._place.inspect().config.workdir
        given = self._options.get("config")
        if isinstance(given, Mapping):
            return str(given.get("workdir") or self._place.config().workdir)
        return (given or self._place.config()).workdir

    def _provide(self, manifest: Manifest) -> hutch.Environment:
        if isinstance(self._place, hutch.Environment):
            return self._place
        options = dict(self._options)
        if self._throwaway and isinstance(config := options.get("config") or {}, Mapping):
            options["config"] = {"workdir": manifest.root, **config}
        return self._place.create(**options)

    def _session(
        self, env: hutch.Environment, state: HutchSessionState, *, preserved: bool
    ) -> SandboxSession:
        inner = HutchSession(env, state, preserved=preserved)
        return self._wrap_session(inner, instrumentation=self._instrumentation)


def _in_workspace(manifest: Manifest, workdir: str) -> Manifest:
    """Work outside the environment's workspace would be missing from its diff."""
    if PurePosixPath(manifest.root).is_relative_to(workdir):
        return manifest
    if manifest.root != Manifest().root:
        raise InvalidInput(
            f"the manifest's root {manifest.root} is outside the workspace, {workdir}",
            hint="Leave `root` out, or name a folder in the workspace.",
        )
    return manifest.model_copy(update={"root": workdir})
