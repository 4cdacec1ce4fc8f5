"""The agent that the editor sees. It opens sessions, and passes each its messages."""

import asyncio
import os
import signal
import sys
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from acp import PROTOCOL_VERSION, RequestError, stdio_streams
from acp.connection import Connection
from acp.schema import InitializeRequest, NewSessionRequest, PromptRequest
from acp.utils import serialize_params

from hutch.acp.paths import Json, PathMap
from hutch.acp.session import Session, explaining_pause
from hutch.acp.turn_report import literal
from hutch.agent.inside import AgentRun
from hutch.agent.jobs import plan
from hutch.aio import call
from hutch.core.streams import Progress
from hutch.core.version import VERSION
from hutch.errors import Error, InvalidInput
from hutch.sdk.environment import Environment
from hutch.sdk.project import Project
from hutch.sdk.project import open as open_project

_INTERNAL_ERROR = RequestError.internal_error().code
_REPLY_SECONDS = 0.05
"""Lets the connection send the replies that are ready."""
# The agent starts only with a session, so these are Hutch's own. It makes up for what one lacks.
_CAPABILITIES = {
    "loadSession": True,
    "promptCapabilities": {"image": True, "embeddedContext": True},
    "sessionCapabilities": {"resume": {}, "close": {}},
}


@dataclass(frozen=True)
class Options:
    agent: str
    model: str | None
    env: str | None
    """None gives each session a new environment, with the settings below."""
    dirty: bool
    image: str | None
    runner: str | None
    progress: Progress


async def serve_stdio(options: Options) -> None:
    """Until the editor closes the input, or a signal says to end."""
    try:
        reader, writer = await stdio_streams()
    except ValueError:
        raise InvalidInput(
            "the standard input and output are not pipes", hint="Let an editor start this command."
        ) from None
    server = _Server(options, reader, writer)
    listening = asyncio.create_task(server.editor.main_loop())
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, listening.cancel)
    try:
        await listening
        await asyncio.sleep(_REPLY_SECONDS)
    finally:
        await server.close()
        for stream in (sys.stdin, sys.stdout):  # A terminal's mode outlasts this process.
            os.set_blocking(stream.fileno(), True)


class _Server:
    def __init__(
        self, options: Options, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self._options, self._drain = options, writer.drain
        self._sessions: list[Session] = []
        self._projects = ExitStack()
        self._tasks: set[asyncio.Task[None]] = set()
        self.editor = Connection(self._handle, writer, reader)

    async def close(self) -> None:
        await self.editor.close()
        await asyncio.gather(*(session.close() for session in self._sessions))
        self._projects.close()

    async def _handle(self, method: str, params: Any, is_notification: bool) -> Any:
        try:
            return await self._dispatch(method, params if isinstance(params, dict) else {})
        except Error as error:
            raise RequestError(_INTERNAL_ERROR, str(error)) from None
        except RequestError:
            if not is_notification:
                raise

    async def _dispatch(self, method: str, params: Json) -> Any:
        match method:
            case "initialize":
                InitializeRequest.model_validate(params)
                return {
                    "protocolVersion": PROTOCOL_VERSION,
                    "agentCapabilities": _CAPABILITIES,
                    "agentInfo": {"name": "hutch", "title": "Hutch", "version": VERSION},
                    "authMethods": [],
                }
            case "session/new":
                return await self._open(params, None)
            case "session/load" | "session/resume":
                if not isinstance(id := params.get("sessionId"), str) or "/" not in id:
                    raise RequestError.session_not_found(str(id))
                with suppress(RequestError):
                    await self._close(self._session(params))
                return await self._open(params, id, replay=method == "session/load")
            case "session/prompt":
                blocks = [serialize_params(each) for each in PromptRequest(**params).prompt]
                await (session := self._session(params)).release_updates()
                with explaining_pause(session.env):
                    return await session.prompt(blocks)
            case "session/cancel":
                return await self._session(params).cancel()
            case "session/close":
                await self._close(self._session(params))
                return {}
            case "session/set_mode" | "session/set_model" | "session/set_config_option":
                with explaining_pause((session := self._session(params)).env):
                    return await session.change_setting(method, params)
        raise RequestError.method_not_found(method)

    def _session(self, params: Json) -> Session:
        for session in self._sessions:
            if session.id and session.id == params.get("sessionId"):
                return session
        raise RequestError.session_not_found(str(params.get("sessionId")))

    async def _close(self, session: Session) -> None:
        self._sessions.remove(session)
        await session.close()

    async def _open(self, params: Json, id: str | None, *, replay: bool = False) -> Json:
        request = NewSessionRequest.model_validate({"mcpServers": [], **params})
        if not os.path.isabs(request.cwd):
            raise RequestError.invalid_params({"cwd": "must be an absolute path"})
        name = id.partition("/")[0] if id else self._options.env
        self._sessions.append(session := await call(self._prepare, request.cwd, name))
        if names := ", ".join(each.name for each in request.mcp_servers):
            session.notes.append(
                "These MCP servers of the editor are left out, since they work outside the "
                f"environment: {literal(names)}."
            )
        try:
            with explaining_pause(session.env):
                result = await session.open(id, replay=replay)
        except BaseException:
            await self._close(session)
            raise
        if id:
            return result
        self._tasks.add(task := asyncio.create_task(_release_after_reply(session)))
        task.add_done_callback(self._tasks.discard)
        return {"sessionId": session.id, **result}

    def _prepare(self, cwd: str, name: str | None) -> Session:
        options = self._options
        project = self._projects.enter_context(open_project(cwd, progress=options.progress))
        job = plan(project, "", model=options.model, agent=options.agent, interactive=True)
        env = project.get(name) if name else self._create(project, job.label)
        try:
            with explaining_pause(env):
                run, details = AgentRun(env, job), env.inspect()
        except Error:
            if not name:
                with suppress(Error):
                    env.delete(force=True)
            raise
        paths = PathMap(Path(project.root), cwd, details.config.workdir, env.id)
        first_step = None if name else details.step + 1
        session = Session(self.editor, self._drain, env, run, paths, first_step=first_step)
        start = "" if name or options.dirty else ", which starts from your last commit"
        session.notes.append(
            f"The agent works in the environment {env.id}{start}. Your files stay as they are."
        )
        return session

    def _create(self, project: Project, title: str) -> Environment:
        options = self._options
        return project.create(
            title, dirty=options.dirty, image=options.image, runner=options.runner
        )


async def _release_after_reply(session: Session) -> None:
    await asyncio.sleep(_REPLY_SECONDS)
    await session.release_updates()
