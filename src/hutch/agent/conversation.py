"""The model loop: ask, run the tools that the model calls, and ask again."""

import json
import threading
import time
from dataclasses import dataclass, field, replace
from typing import Any, Self

from pydantic_ai.messages import ModelResponse, ToolCallPart

from hutch.agent.context_window import History, tokens_of
from hutch.agent.endpoint import Endpoint, ModelChoice, endpoint_for
from hutch.agent.jobs import MOST_TURNS, admit, at_work, check_prompt
from hutch.agent.provider import ContextOverflow, Provider
from hutch.agent.transcript import Listener
from hutch.core.prices import Tokens, estimated_tokens
from hutch.core.records import Caller, ModelTurn, ToolCall
from hutch.core.text import counted
from hutch.errors import Cancelled, Error, Paused
from hutch.functions.scope import Scope
from hutch.integrations.agents.rules import RULES
from hutch.sdk.environment import Environment
from hutch.sdk.environment.oversight import take_news
from hutch.tools.invocation import Invocation
from hutch.tools.toolbox import Answer, Toolbox
from hutch.wire.messages.commands import Annotate

__all__ = ["Conversation", "Listener", "Reply"]

USUAL_CONTEXT = 128_000
REMINDERS = 2

_ROLE = """\
You are a software engineer, at work in the environment {id}. The repository is in {workdir}. \
Carry the task through without asking questions, check your work, and end with a short account."""


@dataclass
class Reply:
    """The model's last words on a prompt, and what all its turns took."""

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
    """

    def __init__(
        self,
        env: Environment,
        *,
        scope: Scope | None = None,
        model: ModelChoice = None,
        listener: Listener | None = None,
        max_turns: int = MOST_TURNS,
    ) -> None:
        endpoint = endpoint_for(env.project, model)
        self.env = env
        self.scope = scope or Scope()
        self.listener = listener or Listener()
        self.max_turns = max_turns
        self.history = History()
        self._endpoint = endpoint
        self._model = endpoint.model
        self._price = endpoint.price()
        self._context = self._model.context_tokens or self._price.context_tokens or USUAL_CONTEXT
        self._provider = Provider(endpoint)
        self._desk: _Desk | None = None
        self._invocation = Invocation()
        self._cancelled = threading.Event()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def send(self, prompt: str) -> Reply:
        """Work until the model calls no more tools. After any error, it can be called again."""
        prompt = check_prompt(prompt)
        self._cancelled.clear()
        desk = self._prepare()
        try:
            with at_work(desk.env):
                return self._work(desk, prompt)
        except KeyboardInterrupt:
            self.cancel()
            raise
        finally:
            desk.leave()
            self.listener.done()

    def cancel(self) -> None:
        """From any thread: end the running request or tool, and make `send` raise."""
        self._cancelled.set()
        self._invocation.cancel()

    def close(self) -> None:
        self._provider.close()
        if self._desk:
            self._desk.tools.close()

    def _prepare(self) -> "_Desk":
        desk = self._desk
        if not desk or desk.env.id != self.env.id or desk.scope is not self.scope:
            if desk:
                desk.tools.close()
            env = self.env.acting_as(Caller("model", self._model.name))
            self._desk = desk = _Desk(env, self.scope, self._endpoint)
        return desk

    def _work(self, desk: "_Desk", prompt: str) -> Reply:
        reply = Reply()
        reminders = 0
        self._admit(desk)
        desk.record(ModelTurn(prompt=prompt), by=self.env)
        self.history.add_prompt(desk.briefed(prompt))
        while reply.turns < self.max_turns:
            response = self._turn(desk, reply)
            for call in response.tool_calls:
                self._admit(desk)
                self.history.add_result(call, self._call(desk, call).text)
            if response.tool_calls:
                self._admit(desk)
                continue
            if response.finish_reason in ("length", "content_filter"):
                self.listener.notice(f"The answer was cut short ({response.finish_reason}).")
            missing = ", ".join(desk.tools.registry.missing_outputs())
            if not missing:
                reply.outputs = dict(desk.tools.registry.outputs)
                return reply
            if (reminders := reminders + 1) > REMINDERS:
                raise Error(f"the model finished without setting these outputs: {missing}")
            self._admit(desk)
            self.history.add_prompt(f"Before you finish, use set_output for: {missing}.")
        raise Error(
            f"the model has not finished after {counted(self.max_turns, 'turn')}",
            hint="The work so far is kept. Prompt it again, or raise --max-turns.",
        )

    def _admit(self, desk: "_Desk") -> None:
        """Wait out a pause. Raises if the budget is spent or cannot be kept."""
        told = False
        while not self._cancelled.is_set():
            try:
                return admit(desk.env, self._endpoint)
            except Paused:
                if not told:
                    self.listener.notice(f"Paused; `hutch resume {desk.env.id}` lets it go on.")
                told = True
                self._cancelled.wait(0.25)
        raise Cancelled("the conversation was cancelled")

    def _begin(self) -> Invocation:
        self._invocation = Invocation()
        if self._cancelled.is_set():
            self._invocation.cancel()
        return self._invocation

    def _turn(self, desk: "_Desk", reply: Reply) -> ModelResponse:
        self.listener.asking()
        started = time.monotonic()
        response = self._respond(desk)
        usage = response.usage
        tokens = Tokens(
            # A server that counts nothing must not get past a budget.
            input=usage.input_tokens or desk.tokens + self.history.tokens,
            output=usage.output_tokens or tokens_of(response),
            cache_read=usage.cache_read_tokens,
            cache_write=usage.cache_write_tokens,
        )
        turn = ModelTurn(
            name=self._model.name,
            provider=self._model.provider,
            reply=response.text,
            tool_calls=[ToolCall(c.tool_name, _arguments_text(c)) for c in response.tool_calls],
            input_tokens=tokens.input,
            output_tokens=tokens.output,
            usd=self._price.of(tokens),
        )
        self.history.add_response(response)
        desk.record(turn, seconds=time.monotonic() - started)
        reply.text = response.text or ""
        reply.turns += 1
        reply.input_tokens += tokens.input
        reply.output_tokens += tokens.output
        reply.usd = None if turn.usd is None else (reply.usd or 0) + turn.usd
        return response

    def _respond(self, desk: "_Desk") -> ModelResponse:
        while True:
            # Much goes at once, because every change costs the provider's prompt cache.
            room = self._context - desk.tokens
            if self.history.tokens > room * 0.8 and self.history.shorten(room // 2):
                self.listener.notice("Older turns were shortened to fit the model's context.")
            try:
                return self._provider.respond(
                    desk.instructions,
                    self.history.messages,
                    desk.tools.tools,
                    self.listener,
                    self._begin(),
                )
            except ContextOverflow:
                size = self.history.tokens
                if not self.history.shorten(size // 2):
                    raise
                self._context = desk.tokens + size
                self.listener.notice("The model's context is full; older turns were shortened.")

    def _call(self, desk: "_Desk", call: ToolCallPart) -> Answer:
        try:
            arguments = json.loads(_arguments_text(call))
            problem = None if isinstance(arguments, dict) else "they are some other value"
        except (ValueError, RecursionError) as error:
            problem = str(error)
        self.listener.calling(call.tool_name, {} if problem else arguments)
        if problem:
            answer = Answer(f"The arguments must be one JSON object: {problem}", is_error=True)
        else:
            answer = desk.tools.call(call.tool_name, arguments, self._begin())
        self.listener.answered(call.tool_name, answer.text, answer.is_error)
        return answer._replace(text=f"Error: {answer.text}") if answer.is_error else answer


class _Desk:
    """What the model has at hand in one environment and scope."""

    def __init__(self, env: Environment, scope: Scope, endpoint: Endpoint) -> None:
        self.env = env
        self.scope = scope
        self.tools = Toolbox.of(env, scope=replace(scope, model=scope.model or endpoint))
        config = env.inspect().config
        role = _ROLE.format(id=env.id, workdir=config.workdir)
        self.instructions = "\n\n".join(filter(None, (role, RULES, config.instructions)))
        listed = json.dumps([(each.description, each.schema) for each in self.tools.tools])
        self.tokens = estimated_tokens(len(self.instructions) + len(listed))
        """Of every request, before its messages."""

    def briefed(self, prompt: str) -> str:
        news = [f"[From the user] {item}" for item in take_news(self.env)]
        return "\n\n".join(filter(None, (*news, self.tools.registry.bindings(), prompt)))

    def record(self, turn: ModelTurn, *, by: Environment | None = None, seconds: float = 0) -> None:
        env = by or self.env
        env.call(env.request(Annotate, model=turn, seconds=seconds))

    def leave(self) -> None:
        if seat := self.tools.session.current:
            seat.leave()


def _arguments_text(call: ToolCallPart) -> str:
    return (call.args if isinstance(call.args, str) else json.dumps(call.args or {})) or "{}"
