"""One of the editor's conversations: an environment, and an agent's program that runs in it."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from acp import PROTOCOL_VERSION, RequestError
from acp.connection import Connection
from acp.utils import serialize_params

from hutch.acp import turn_report
from hutch.acp.agent_process import AgentProcess
from hutch.acp.paths import Json, PathMap
from hutch.acp.prompts import is_command, prompt_text, supported
from hutch.acp.turn_report import Update, literal, message
from hutch.agent.inside import AgentRun
from hutch.agent.jobs import Job, admit_turn
from hutch.aio import call
from hutch.core.notices import appended
from hutch.core.records import Actor, ModelTurn
from hutch.core.text import one_line
from hutch.core.version import VERSION
from hutch.errors import Error, Paused
from hutch.sdk.activity import mark_agent_connected, record_model_turn, take_notices
from hutch.sdk.changes import Changes
from hutch.sdk.environment import Environment

_AUTH_REQUIRED = RequestError.auth_required().code
_START_SECONDS = 120
_CANCEL_SECONDS = 5
_MAX_HELD_UPDATES = 100
_MAX_REPLY = 1 << 20


@contextmanager
def explaining_pause(env: Environment) -> Iterator[None]:
    """The usual refusal speaks to the agent, and here the user reads it."""
    try:
        yield
    except Paused:
        raise Paused(
            f"{env.id} is paused, so nothing was sent to the agent",
            hint=f"Run `hutch resume {env.id}`, and try again.",
        ) from None


class Session:
    def __init__(
        self,
        editor: Connection,
        drain: Callable[[], Awaitable[None]],
        env: Environment,
        run: AgentRun,
        paths: PathMap,
        *,
        first_step: int | None,
    ) -> None:
        """`first_step` is the session's first, if the environment was made for it."""
        self.id = ""
        """`ENV/ID`, with the agent's own id, so that a later process can load the session."""
        self.env = env
        self.notes: list[str] = []
        """For the start of the next turn, since editors may show no message outside of one."""
        self._editor, self._drain, self._run, self._paths = editor, drain, run, paths
        self._job: Job = run.job
        self._is_unused, self._first_step = first_step is not None, first_step or 0
        self._agent: Connection | None = None
        self._process: AgentProcess | None = None
        self._agent_id = ""
        self._capabilities: Json = {}
        self._settings: dict[tuple[str, str], Json] = {}
        self._held: list[Json] | None = []
        self._is_muted = False
        self._reply = ""
        self._notices: list[str] = []
        self._turn = asyncio.Lock()
        self._cancelled = asyncio.Event()

    async def open(self, id: str | None = None, *, replay: bool = False) -> Json:
        """Start the agent, with a new conversation or that of an earlier session."""
        if id:
            self.id, self._agent_id, self._held = id, id.partition("/")[2], None
        result = await self._start(replay=replay)
        self.id = self.id or f"{self.env.id}/{self._agent_id}"
        return {key: result[key] for key in ("modes", "configOptions", "models") if key in result}

    async def release_updates(self) -> None:
        """Pass on what the agent said before the editor knew the session's id."""
        while self._held:
            await self._send_update(self._held.pop(0))
        self._held = None

    async def change_setting(self, method: str, params: Json) -> Any:
        await self._require_agent()
        result = await self._ask(method, params | {"sessionId": self._agent_id})
        self._settings[method, str(params.get("configId"))] = params
        return result

    async def prompt(self, blocks: list[Json]) -> Json:
        async with self._turn:
            self._cancelled.clear()
            await call(admit_turn, self._run.env, self._job.endpoint)
            with await call(mark_agent_connected, self._run.env, busy=True, is_turn=True):
                await self._require_agent()
                blocks = self._for_agent(blocks)
                before, step = await call(self._begin_turn, prompt_text(blocks))
                notes, self.notes, self._reply = self.notes, [], ""
                for note in notes:
                    await self._show(message(note))
                failure = ""
                try:
                    return await self._answer(blocks)
                except Error as error:
                    failure = str(error)
                    raise
                finally:
                    for update in await call(self._end_turn, before, step, failure):
                        await self._show(update)

    async def cancel(self) -> None:
        self._cancelled.set()
        if self._agent:
            with suppress(ConnectionError):
                await self._agent.send_notification("session/cancel", {"sessionId": self._agent_id})

    async def close(self) -> None:
        """The environment stays, unless it was made for this session and nobody has used it."""
        await self.cancel()
        await self._stop()
        if self._is_unused:
            with suppress(Error):
                await call(self._delete_if_unused)

    # The agent's program

    async def _require_agent(self) -> None:
        if not self._process or self._process.ended.done():
            await self._stop()
            await self._start(replay=False)
            for (method, _), params in self._settings.items():
                with suppress(RequestError):
                    await self._ask(method, params | {"sessionId": self._agent_id})

    async def _start(self, *, replay: bool) -> Json:
        self._process = AgentProcess(self._run, self._job.label, self._drain)
        self._agent = Connection(self._from_agent, self._process)
        hello = {
            "protocolVersion": PROTOCOL_VERSION,
            "clientCapabilities": {"fs": {"readTextFile": False, "writeTextFile": False}},
            "clientInfo": {"name": "hutch", "version": VERSION},
        }
        hint = "Check that the command speaks the Agent Client Protocol."
        try:
            async with asyncio.timeout(_START_SECONDS):
                answer = await self._ask("initialize", hello)
                if answer.get("protocolVersion") != PROTOCOL_VERSION:
                    raise Error(f"{self._job.label} does not speak version 1", hint=hint)
                self._capabilities = _object(answer.get("agentCapabilities"))
                return await self._open_conversation(replay=replay)
        except BaseException as error:
            await self._stop()
            if isinstance(error, TimeoutError):
                raise Error(f"{self._job.label} does not answer", hint=hint) from None
            raise

    async def _open_conversation(self, *, replay: bool) -> Json:
        place = {"cwd": self._paths.cwd, "mcpServers": []}
        if self._agent_id:
            can_resume = _object(self._capabilities.get("sessionCapabilities")).get("resume")
            method = "session/load" if replay or can_resume is None else "session/resume"
            self._is_muted = not replay
            try:
                if method == "session/resume" or self._capabilities.get("loadSession"):
                    with suppress(RequestError):
                        return await self._ask(method, place | {"sessionId": self._agent_id})
            finally:
                self._is_muted = False
            self.notes.append(
                "The agent could not load this conversation, and starts a new one. "
                f"The files in {self.env.id} are as it left them."
            )
        result = await self._ask("session/new", place)
        if not isinstance(result.get("sessionId"), str):
            raise Error(f"{self._job.label} gave its session no id")
        self._agent_id = result["sessionId"]
        return result

    async def _stop(self) -> None:
        agent, self._agent, self._process = self._agent, None, None
        if agent:
            await agent.close()

    async def _ask(self, method: str, params: Json) -> Json:
        agent, process = self._agent, self._process
        if not (agent and process):
            raise Error("the session was closed")
        try:
            return _object(await agent.send_request(method, params))
        except ConnectionError:
            raise await asyncio.shield(process.ended) from None
        except RequestError as error:
            with suppress(Paused):  # The agent knows of a spent budget only as a failed request.
                await call(admit_turn, self._run.env, self._job.endpoint)
            if error.code != _AUTH_REQUIRED:
                raise
            raise Error(
                f"{self._job.label} wants a login: {one_line(str(error), 200)}",
                hint="Give it a model and a key, as for `hutch run --agent`.",
            ) from None

    async def _from_agent(self, method: str, params: Any, is_notification: bool) -> Any:
        """Nothing else reaches the editor, whatever the editor has said that it can do."""
        if method == "session/request_permission" and not is_notification:
            request = self._paths.update_outside(_object(params)) | {"sessionId": self.id}
            return await self._editor.send_request(method, request)
        if not is_notification:
            raise RequestError.method_not_found(method)
        if method == "session/update" and (update := _object(_object(params).get("update"))):
            await self._on_update(update)
        return None

    async def _on_update(self, update: Json) -> None:
        kind, text = update.get("sessionUpdate"), _object(update.get("content")).get("text")
        if kind == "agent_message_chunk" and isinstance(text, str):
            self._reply += text[: _MAX_REPLY - len(self._reply)]
        update = self._paths.update_outside(update)
        if self._held is not None:
            self._held = [*self._held[-_MAX_HELD_UPDATES:], update]
        elif not self._is_muted:
            await self._send_update(update)

    # A turn

    def _for_agent(self, blocks: list[Json]) -> list[Json]:
        kinds = _object(self._capabilities.get("promptCapabilities"))
        taken = [supported(self._paths.prompt_inside(block), kinds) for block in blocks]
        if None in taken:
            self.notes.append("This agent cannot take the attached image or sound.")
        return list(filter(None, taken))

    def _begin_turn(self, text: str) -> tuple[Changes, int]:
        if self._is_unused and text.strip():
            self.env.retitle(one_line(text, 60))
        self._is_unused = False
        return self.env.changes(), record_model_turn(self.env, ModelTurn(prompt=text)).step

    async def _answer(self, blocks: list[Json]) -> Json:
        takes_notices = not is_command(blocks)
        if takes_notices and not self._cancelled.is_set():
            self._notices += await call(take_notices, self._run.env)
        if self._cancelled.is_set():
            return {"stopReason": "cancelled"}
        if takes_notices and self._notices:
            blocks = [*blocks, {"type": "text", "text": appended(self._notices)}]
            self._notices = []
        request = {"sessionId": self._agent_id, "prompt": blocks}
        answer = asyncio.create_task(self._ask("session/prompt", request))
        cancelled = asyncio.create_task(self._cancelled.wait())
        try:
            await asyncio.wait([answer, cancelled], return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:  # The editor has withdrawn the request, or has gone.
            await self.cancel()
        finally:
            cancelled.cancel()
        if not self._cancelled.is_set():
            return answer.result()
        if not (await asyncio.wait([answer], timeout=_CANCEL_SECONDS))[0]:
            await self._stop()
        with suppress(Error, RequestError):
            await answer
        return {"stopReason": "cancelled"}

    def _end_turn(self, before: Changes, step: int, failure: str) -> list[Update]:
        try:
            if self._reply and not self._job.endpoint:  # Otherwise the gateway has recorded it.
                record_model_turn(self._run.env, ModelTurn(reply=self._reply))
            return turn_report.report(self.env, before, step, self._paths.root, failure)
        except Error as error:
            return [message(f"The changes cannot be shown: {literal(str(error))}")]

    async def _show(self, update: Update) -> None:
        await self._send_update(serialize_params(update))

    async def _send_update(self, update: Json) -> None:
        with suppress(ConnectionError):
            params = {"sessionId": self.id, "update": update}
            await self._editor.send_notification("session/update", params)

    def _delete_if_unused(self) -> None:
        later = self.env.steps(self._first_step)
        if all(step.actor == Actor.AGENT and not step.model for step in later):
            self.env.delete()


def _object(value: Any) -> Json:
    return value if isinstance(value, dict) else {}
