"""Asking a model for one response, streamed, through pydantic-ai."""

import asyncio
import os
import random
import re
import threading
import warnings
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import CancelledError, Future
from functools import cache
from queue import SimpleQueue
from typing import Any, Protocol, TypeVar

from pydantic_ai import exceptions
from pydantic_ai.direct import model_request_stream
from pydantic_ai.messages import (
    FinishReason,
    InstructionPart,
    ModelMessage,
    ModelResponse,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
)
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from hutch.agent.apis import Sent, format_for, model_for
from hutch.agent.transcript import Listener
from hutch.core.metering.events import dig, parsed
from hutch.core.metering.formats import Chat, Responses
from hutch.core.metering.turn import TurnReader
from hutch.core.model_endpoint import Endpoint
from hutch.core.providers import PROVIDERS
from hutch.core.records import ModelTurn
from hutch.core.text import one_line
from hutch.errors import Cancelled, ConfigError, Error, Unavailable
from hutch.functions.invocation import Invocation
from hutch.tools.definition import Tool

T = TypeVar("T")

RETRY_SECONDS = (0.5, 1, 2, 4, 8, 16, 30)
"""Seconds before each further attempt, unless the provider names its own."""
MAX_RETRY_SECONDS = 120

# The wording of servers that give no error code: llama.cpp, Anthropic, Gemini, vLLM.
_TOO_LONG = re.compile(r"context (size|length|window)|prompt is too long|input token count", re.I)

# Servers have their own finish reasons, such as `eos`. One that matches none of these is a stop.
_FINISH_REASONS: dict[FinishReason, re.Pattern[str]] = {
    "error": re.compile(r"error|fail|abort|cancel|malformed|insufficient|progress|queued", re.I),
    "length": re.compile(r"length|max_|limit", re.I),
    "content_filter": re.compile(r"filter|safety|recitation|sensitive|prohibited|block", re.I),
}

# The listener gets a notice instead.
warnings.filterwarnings("ignore", "Model .* is deprecated by its provider", module="pydantic_ai")

_loop_lock = threading.Lock()


class ContextOverflow(Error):
    """The request is longer than the model's context."""


class RequestRefused(Error):
    """The model's API does not accept something in the request."""


class Account(Protocol):
    def charge_unfinished(self, turn: ModelTurn) -> None:
        """An answer broke off or was cancelled. The vendor bills it all the same."""

    def admit(self) -> None:
        """Raises if the model must not be asked again."""


class Provider:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._price = endpoint.price()
        self._pieces: SimpleQueue[str | Sent | bytes | None] = SimpleQueue()
        self._format = format_for(endpoint)
        self._model = model_for(endpoint, self._format, self._on_traffic)
        self._may_lack_responses = self._format is Responses and not endpoint.is_vendor_api
        # The other vendors cache a prompt without being asked.
        must_ask = endpoint.is_vendor_api and endpoint.model.provider == "anthropic"
        self._settings = ModelSettings(cache=True) if must_ask else None
        self._deprecation = self._model.profile.get("deprecation")

    def respond(
        self,
        instructions: str,
        messages: Sequence[ModelMessage],
        tools: Sequence[Tool],
        listener: Listener,
        invocation: Invocation,
        account: Account,
    ) -> tuple[ModelResponse, ModelTurn]:
        """The response and its cost. Tries again after a temporary error."""
        if deprecation := self._deprecation:
            self._deprecation = None
            name = self._endpoint.model.name
            listener.notice(f"{name} is deprecated by its provider: see {deprecation.source_url}")
        parameters = ModelRequestParameters(
            function_tools=[
                ToolDefinition(
                    name=tool.name,
                    description=tool.description,
                    parameters_json_schema=tool.schema,
                    strict=False,
                )
                for tool in tools
            ],
            instruction_parts=[InstructionPart(content=instructions)],
        )
        waits = iter(RETRY_SECONDS)
        while True:
            try:
                return self._attempt(messages, parameters, listener, invocation, account)
            except (exceptions.AgentRunError, exceptions.UserError) as exception:
                if self._fall_back_to_chat(exception):
                    continue
                error, is_temporary = self._translate_error(exception)
                retry_after = getattr(exception, "retry_after", None)
            wait = next(waits, None)
            if not is_temporary or wait is None or (retry_after or 0) > MAX_RETRY_SECONDS:
                raise error
            seconds = wait * random.uniform(1, 1.25) if retry_after is None else retry_after
            listener.notice(f"{error.message}; trying again in {seconds:.1f} s")
            cancelled = threading.Event()
            with invocation.on_cancel(cancelled.set):
                cancelled.wait(seconds)
            account.admit()

    def close(self) -> None:
        _submit(self._model.client.close()).result()

    def _fall_back_to_chat(self, exception: Exception) -> bool:
        """For a proxy that has no Responses API."""
        if not (
            self._may_lack_responses and getattr(exception, "status_code", 0) in (404, 405, 501)
        ):
            return False
        self.close()
        self._format, self._may_lack_responses = Chat, False
        self._model = model_for(self._endpoint, Chat, self._on_traffic)
        return True

    def _on_traffic(self, piece: Sent | bytes) -> None:
        self._pieces.put(piece)

    def _attempt(
        self,
        messages: Sequence[ModelMessage],
        parameters: ModelRequestParameters,
        listener: Listener,
        invocation: Invocation,
        account: Account,
    ) -> tuple[ModelResponse, ModelTurn]:
        """The cost is read from the bytes, as the gateway reads it for an agent inside."""
        self._pieces = SimpleQueue()
        pieces = self._pieces
        reader: TurnReader | None = None
        future = _submit(self._stream(messages, parameters, pieces.put))
        future.add_done_callback(lambda _: pieces.put(None))
        try:
            with invocation.on_cancel(future.cancel):
                for piece in iter(pieces.get, None):
                    if isinstance(piece, str):
                        listener.text(piece)
                    elif isinstance(piece, Sent):
                        request = dig(parsed(piece.body), dict)
                        reader = TurnReader(self._format, piece.body, request, self._price)
                    elif reader:
                        reader.feed(piece)
            response = future.result()
        except BaseException as error:
            future.cancel()
            if reader and (turn := reader.finish()):
                account.charge_unfinished(turn)
            if isinstance(error, CancelledError):
                raise Cancelled("the conversation was cancelled") from None
            raise
        self._may_lack_responses = False
        return response, (reader and reader.finish()) or ModelTurn()

    async def _stream(
        self,
        messages: Sequence[ModelMessage],
        parameters: ModelRequestParameters,
        on_text: Callable[[str], object],
    ) -> ModelResponse:
        async with model_request_stream(
            self._model,
            messages,
            model_settings=self._settings,
            model_request_parameters=parameters,
            instrument=False,
        ) as stream:
            async for event in stream:
                if isinstance(event, PartStartEvent) and isinstance(event.part, TextPart):
                    on_text(event.part.content)
                elif isinstance(event, PartDeltaEvent) and isinstance(event.delta, TextPartDelta):
                    on_text(event.delta.content_delta)
            response = stream.get()
        reason = dig(response.provider_details, str, "finish_reason")
        if reason and response.finish_reason in (None, "stop"):
            matches = (kind for kind, words in _FINISH_REASONS.items() if words.search(reason))
            response.finish_reason = next(matches, "stop")
        if response.finish_reason in (None, "error"):
            why = f" ({reason})" if reason else ""
            raise exceptions.ModelAPIError(self._model.model_name, f"the stream ended early{why}")
        for part in response.parts:  # JSON can carry half a character, which UTF-8 cannot.
            for key, value in vars(part).items():
                if isinstance(value, str):
                    setattr(part, key, value.encode(errors="replace").decode())
        return response

    def _translate_error(self, exception: Exception) -> tuple[Error, bool]:
        """The error for the user, and whether another attempt is worth making."""
        endpoint = self._endpoint
        who = f"{endpoint.model.name} at {endpoint.url}"
        message = _message_of(exception)
        message = one_line(message.replace(endpoint.key, "***") if endpoint.key else message, 400)
        status = getattr(exception, "status_code", None)
        later = "The work so far is kept. Try again later, or with another model."
        if isinstance(exception, exceptions.ModelContextWindowExceededError) or (
            status in (400, 413) and _TOO_LONG.search(message)
        ):
            hint = "Shorten the prompt, or give the model a larger context."
            return ContextOverflow(
                f"the request is too long for {who}: {message}", hint=hint
            ), False
        if status in (401, 403):
            variable = PROVIDERS[endpoint.model.provider].key_variable
            usual = f"{variable}, or " if not endpoint.model.base_url else ""
            problem = "refused the key" if endpoint.key else "needs a key"
            hint = f"Set {usual}`api_key` under [model] in .hutch/config.toml."
            return ConfigError(f"{who} {problem}: {message}", hint=hint), False
        if status == 404:
            hint = "Check the model's name, `provider` and `base_url`."
            return ConfigError(f"there is no model {who}: {message}", hint=hint), False
        if isinstance(exception, exceptions.ModelQuotaExceededError):
            return Unavailable(f"the quota for {who} is used up: {message}", hint=later), False
        if status == 429:
            return Unavailable(f"{who} is at its rate limit: {message}", hint=later), True
        if isinstance(exception, exceptions.UserError | exceptions.ContentFilterError) or (
            status and 400 <= status < 500 and status not in (408, 409)
        ):
            return RequestRefused(f"{who} refused the request: {message}"), False
        return Unavailable(f"{who} gave no whole answer: {message}", hint=later), True


def _submit(work: Coroutine[Any, Any, T]) -> Future[T]:
    """All requests share one thread, so they can be made from any other, async or not."""
    with _loop_lock:
        loop = _loop_of(os.getpid())
    return asyncio.run_coroutine_threadsafe(work, loop)


@cache
def _loop_of(pid: int) -> asyncio.AbstractEventLoop:
    """Forked processes that shared one would take each other's events, and wait for ever."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="hutch-models", daemon=True).start()
    return loop


def _message_of(exception: Exception) -> str:
    body = getattr(exception, "body", None)
    while isinstance(body, dict):
        body = body.get("error") or body.get("message")
    return body if isinstance(body, str) and body else str(exception)
