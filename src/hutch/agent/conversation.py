"""The model loop: ask, run the tools that the model calls, and ask again."""

import json
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

from msgspec import structs
from pydantic_ai.messages import ModelResponse, ToolCallPart

from hutch.agent.context_window import UNANSWERED, History
from hutch.agent.continuation import (
    conversation_to_continue,
    model_after,
    replace_interrupted_run,
)
from hutch.agent.endpoint import endpoint_for
from hutch.agent.instructions import read_agents_file, system_prompt
from hutch.agent.jobs import MAX_TURNS, admit_turn, check_prompt
from hutch.agent.provider import ContextOverflow, Provider, RequestRefused
from hutch.agent.transcript import Listener
from hutch.core.config import Model
from hutch.core.conversations import Exchange, LastRun, Sent
from hutch.core.model_endpoint import Endpoint, ModelChoice
from hutch.core.notices import appended, has_message
from hutch.core.prices import estimated_tokens
from hutch.core.records import Actor, Caller, ModelTurn, ToolCall
from hutch.core.text import counted
from hutch.errors import Cancelled, ConfigError, Error, Paused, Unavailable
from hutch.functions.for_models import describe_bindings
from hutch.functions.invocation import Invocation
from hutch.functions.scope import Scope
from hutch.sdk.activity import mark_agent_connected, take_notices
from hutch.sdk.environment import Environment, connection_of
from hutch.tools.toolbox import Toolbox, ToolResult
from hutch.wire.messages.commands import RecordModelTurn
from hutch.wire.messages.runs import ReadConversation, RecordExchange, SaveUnanswered

DEFAULT_CONTEXT_TOKENS = 128_000
MAX_REMINDERS = 2

_NOT_RUN = (
    "This call was not run: the user paused the work and sent a message. "
    "Make the call again if it still fits."
)


@dataclass
class Reply:
    """The model's final text for a prompt, and what all its turns cost."""

    text: str = ""
    outputs: dict[str, Any] = field(default_factory=dict)
    turns: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    usd: float | None = 0.0
    """None if the model's price is not known."""


class Conversation:
    """A model at work in an environment, with the functions of a scope.

    `model` is `NAME`, `PROVIDER:NAME` or whole settings; by default the project's `[model]`.
    `env` and `scope` may be replaced between prompts, and the history stays.
    With `resume`, it goes on with the last conversation that was held in the environment.
    """

    def __init__(
        self,
        env: Environment,
        *,
        scope: Scope | None = None,
        model: ModelChoice = None,
        listener: Listener | None = None,
        max_turns: int = MAX_TURNS,
        resume: bool = False,
    ) -> None:
        last = conversation_to_continue(env) if resume else None
        endpoint = endpoint_for(env.project, model_after(env, last, model) if last else model)
        self.env = env
        self.scope = scope or Scope()
        self.listener = listener or Listener()
        self.max_turns = max_turns
        self.history = _stored_history(env, last) if last else History()
        self._newest_step = {env.id: last.step} if last else {}
        """For each environment, the newest step there that holds a part of the history."""
        self._is_resuming = resume
        self._endpoint = endpoint
        self._model = endpoint.model
        self._context = (
            self._model.context_tokens or endpoint.price().context_tokens or DEFAULT_CONTEXT_TOKENS
        )
        self._provider = Provider(endpoint)
        self._setup: _Setup | None = None
        self._invocation = Invocation()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def send(self, prompt: str) -> Reply:
        """Work until the model calls no more tools. After any error, it can be called again."""
        prompt = check_prompt(prompt)
        self._invocation = Invocation()
        if self._is_resuming:
            replace_interrupted_run(self.env)
            self._is_resuming = False
        setup = self._current_setup()
        try:
            with mark_agent_connected(setup.env, busy=True):
                return self._loop(setup, prompt)
        except KeyboardInterrupt:
            self.cancel()
            raise
        finally:
            setup.disconnect()
            self.listener.done()

    def cancel(self) -> None:
        """From any thread: end the running request or tool, and make `send` raise."""
        self._invocation.cancel()

    def close(self) -> None:
        self._provider.close()
        if self._setup:
            self._setup.tools.close()

    def _current_setup(self) -> "_Setup":
        setup = self._setup
        if not setup or setup.env.id != self.env.id or setup.scope is not self.scope:
            if setup:
                setup.tools.close()
            env = self.env.acting_as(Caller(Actor.MODEL, self._model.name))
            # A token is about four bytes, so the file takes at most a quarter of the context.
            project = read_agents_file(env, self._context, self.listener.notice)
            self._setup = setup = _Setup(env, self.scope, self._endpoint, project)
        return setup

    def _loop(self, setup: "_Setup", prompt: str) -> Reply:
        reply = Reply()
        reminders = 0
        self._wait_for_admission(setup)
        self.history.add_prompt(setup.full_prompt(prompt))
        self._record(self.env, ModelTurn(prompt=prompt))
        while reply.turns < self.max_turns:
            response = self._take_turn(setup, reply)
            if response.tool_calls:
                self._answer_calls(setup, response.tool_calls)
                self._wait_for_admission(setup)
                continue
            if response.finish_reason in ("length", "content_filter"):
                self.listener.notice(f"The answer was cut short ({response.finish_reason}).")
            missing = ", ".join(setup.tools.registry.state.missing_outputs())
            if not missing:
                reply.outputs = dict(setup.tools.registry.state.outputs)
                return reply
            if (reminders := reminders + 1) > MAX_REMINDERS:
                raise Error(f"the model finished without setting these outputs: {missing}")
            self._wait_for_admission(setup)
            self.history.add_prompt(f"Before you finish, use set_output for: {missing}.")
        raise Error(
            f"the model has not finished after {counted(self.max_turns, 'turn')}",
            hint="The work so far is kept. Prompt it again, or raise --max-turns.",
        )

    def _record(self, by: Environment, turn: ModelTurn, seconds: float = 0) -> None:
        """Record a prompt or an answer, with all that the model was sent before it."""
        connection = connection_of(by)
        request = connection.request(
            RecordExchange,
            follows=self._newest_step.get(by.id, 0),
            sent=self.history.unrecorded,
            model=turn,
            seconds=seconds,
        )
        self._newest_step[by.id] = connection.call(request).step
        self.history.unrecorded = Sent()

    def _save_unanswered(self, env: Environment) -> None:
        """So that it is kept if the run ends before the model's next answer."""
        connection, sent = connection_of(env), self.history.unrecorded
        with suppress(Error):  # The next step has it too, and meets any error that lasts.
            follows = self._newest_step[env.id]
            connection.call(connection.request(SaveUnanswered, follows=follows, sent=sent))

    def _answer_calls(self, setup: "_Setup", calls: list[ToolCallPart]) -> None:
        """Calls that a pause held back are not run if the model has yet to read a message."""
        was_held = is_unread = False
        for call in calls:
            was_held |= self._wait_for_admission(setup)
            notices = take_notices(setup.env) if was_held else []
            is_unread |= has_message(notices)
            if was_held and is_unread:
                self.listener.notice(f"{call.tool_name} was not run; the model reads you first.")
                self.history.add_result(call, _NOT_RUN + appended(notices))
                self._save_unanswered(setup.env)
                continue
            # They were taken, so they must be kept even if the call is interrupted.
            result = ToolResult(UNANSWERED)
            try:
                result = self._call_tool(setup, call)
            finally:
                self.history.add_result(call, result.text + appended(notices), result.image)
                self._save_unanswered(setup.env)
            was_held |= result.was_held
            is_unread |= result.has_message

    def _pass_on_notices(self, setup: "_Setup") -> None:
        if notices := take_notices(setup.env):
            self.history.extend_newest(appended(notices))
            self._save_unanswered(setup.env)

    def _wait_for_admission(self, setup: "_Setup") -> bool:
        """Wait while paused, and say if it was. Raises if the budget is spent or unenforceable."""
        cancelled, announced = threading.Event(), False
        with self._invocation.on_cancel(cancelled.set):
            while not cancelled.is_set():
                try:
                    admit_turn(setup.env, self._endpoint)
                    return announced
                except Paused:
                    if not announced:
                        self.listener.notice(
                            f"Paused; `hutch resume {setup.env.id}` lets it go on."
                        )
                    announced = True
                    cancelled.wait(0.25)
        raise Cancelled("the conversation was cancelled")

    def _take_turn(self, setup: "_Setup", reply: Reply) -> ModelResponse:
        def admit_retry() -> None:
            self._wait_for_admission(setup)
            self._pass_on_notices(setup)

        self._pass_on_notices(setup)
        self.listener.asking()
        account = _Account(setup, self._model, reply, admit_retry)
        response, turn = self._respond(setup, account)
        calls = [ToolCall(call.tool_name, _arguments_text(call)) for call in response.tool_calls]
        turn = structs.replace(turn, reply=response.text, tool_calls=calls)
        account.charge(turn, partial(self._record, setup.env))
        self.history.add_response(response)
        reply.text = response.text or ""
        reply.turns += 1
        return response

    def _respond(self, setup: "_Setup", account: "_Account") -> tuple[ModelResponse, ModelTurn]:
        while True:
            # Shorten by a lot at once, because every change invalidates the prompt cache.
            room = self._context - setup.tokens
            if self.history.tokens > room * 0.8 and self.history.shorten(room // 2):
                self.listener.notice("Older turns were shortened to fit the model's context.")
            try:
                return self._provider.respond(
                    setup.instructions,
                    self.history.messages,
                    setup.tools.tools,
                    self.listener,
                    self._invocation,
                    account,
                )
            except ContextOverflow:
                size = self.history.tokens
                if not self.history.shorten(size // 2):
                    raise
                self._context = setup.tokens + size
                self.listener.notice("The model's context is full; older turns were shortened.")
            except (RequestRefused, Unavailable, ConfigError):
                # Servers refuse an image with 400, 404 or 500, and in no common words.
                if not self.history.drop_images():
                    raise
                self.listener.notice("The request failed; asking again without its images.")
            account.admit()

    def _call_tool(self, setup: "_Setup", call: ToolCallPart) -> ToolResult:
        try:
            arguments = json.loads(_arguments_text(call))
            problem = None if isinstance(arguments, dict) else "they are some other value"
        except (ValueError, RecursionError) as error:
            problem = str(error)
        self.listener.calling(call.tool_name, {} if problem else arguments)
        if problem:
            result = ToolResult(f"The arguments must be one JSON object: {problem}", is_error=True)
        else:
            result = setup.tools.call(call.tool_name, arguments, self._invocation)
        self.listener.answered(call.tool_name, result.text, result.is_error)
        return result._replace(text=f"Error: {result.text}") if result.is_error else result


class _Setup:
    """The instructions and tools for one environment and scope."""

    def __init__(self, env: Environment, scope: Scope, endpoint: Endpoint, project: str) -> None:
        self.env = env
        self.scope = scope
        self.tools = Toolbox.of(env, replace(scope, model=scope.model or endpoint), Conversation)
        names = [each.name for each in self.tools.tools]
        self.instructions = system_prompt(env, env.inspect().config, names, project)
        listed = json.dumps([(each.description, each.schema) for each in self.tools.tools])
        self.tokens = estimated_tokens(len(self.instructions) + len(listed))
        """The size of every request without its messages."""

    def full_prompt(self, prompt: str) -> str:
        notices = [f"[From the user] {item}" for item in take_notices(self.env)]
        return "\n\n".join(filter(None, (*notices, describe_bindings(self.scope), prompt)))

    def record_unfinished(self, turn: ModelTurn, seconds: float) -> None:
        """It is no part of the conversation."""
        connection = connection_of(self.env)
        connection.call(connection.request(RecordModelTurn, model=turn, seconds=seconds))

    def disconnect(self) -> None:
        if opened := self.tools.session.current:
            opened.disconnect()


class _Account:
    """Records each answer that one turn took, whole or not, and adds its cost to the reply."""

    def __init__(
        self, setup: _Setup, model: Model, reply: Reply, admit: Callable[[], None]
    ) -> None:
        self._setup = setup
        self._model = model
        self._reply = reply
        self._admit = admit
        self._started = time.monotonic()

    def admit(self) -> None:
        self._admit()
        self._started = time.monotonic()

    def charge(self, turn: ModelTurn, record: Callable[[ModelTurn, float], None]) -> None:
        model, reply = self._model, self._reply
        turn = structs.replace(turn, name=model.name, provider=model.provider, prompt=None)
        record(turn, time.monotonic() - self._started)
        reply.input_tokens += turn.input_tokens
        reply.output_tokens += turn.output_tokens
        reply.usd = None if turn.usd is None else (reply.usd or 0) + turn.usd

    def charge_unfinished(self, turn: ModelTurn) -> None:
        text = f"{turn.reply or ''}\n[The answer broke off.]".lstrip()
        self.charge(structs.replace(turn, reply=text, tool_calls=[]), self._setup.record_unfinished)


def _stored_history(env: Environment, last: LastRun) -> History:
    connection = connection_of(env)
    with connection.worker.open(connection.request(ReadConversation, step=last.step)) as call:
        exchanges = list(call.items(Exchange))
    history = History(exchanges)
    unanswered = "\n".join([*history.unrecorded.results, *history.unrecorded.prompts])
    for message in last.missed:
        if message not in unanswered:
            history.add_prompt(f"[From the user] {message}")
    return history


def _arguments_text(call: ToolCallPart) -> str:
    return (call.args if isinstance(call.args, str) else json.dumps(call.args or {})) or "{}"
