"""Asking a model for one response, streamed, through pydantic-ai."""

import asyncio
import random
import re
import threading
import warnings
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import CancelledError, Future
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic_ai import exceptions
from pydantic_ai.direct import model_request_stream
from pydantic_ai.messages import (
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

from hutch.agent.transcript import Listener
from hutch.core.model_endpoint import Endpoint
from hutch.core.providers import PROVIDERS
from hutch.core.text import one_line
from hutch.errors import Cancelled, ConfigError, Error, Unavailable
from hutch.functions.invocation import Invocation
from hutch.tools.definition import Tool

if TYPE_CHECKING:
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel

T = TypeVar("T")

RETRY_SECONDS = (0.5, 1, 2, 4, 8, 16, 30)
"""Seconds before each further attempt, unless the provider names its own."""
MAX_RETRY_SECONDS = 120

# The wording of servers that give no error code: llama.cpp, Anthropic, Gemini, vLLM.
_TOO_LONG = re.compile(r"context (size|length|window)|prompt is too long|input token count", re.I)
_NO_KEY = "none"

# The listener gets a notice instead.
warnings.filterwarnings("ignore", "Model .* is deprecated by its provider", module="pydantic_ai")

_loop = asyncio.new_event_loop()
_loop_thread = threading.Thread(target=_loop.run_forever, name="hutch-models", daemon=True)
_loop_lock = threading.Lock()


class ContextOverflow(Error):
    """The request is longer than the model's context."""


class RequestRefused(Error):
    """The model's API does not accept something in the request."""


class Provider:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._model = _model_for(endpoint)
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
    ) -> ModelResponse:
        """Tries again after a temporary error."""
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
                return self._attempt(messages, parameters, listener, invocation)
            except (exceptions.AgentRunError, exceptions.UserError) as exception:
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

    def close(self) -> None:
        _submit(self._model.client.close()).result()

    def _attempt(
        self,
        messages: Sequence[ModelMessage],
        parameters: ModelRequestParameters,
        listener: Listener,
        invocation: Invocation,
    ) -> ModelResponse:
        pieces: SimpleQueue[str | None] = SimpleQueue()
        stream = self._stream(messages, parameters, pieces.put)
        future = _submit(stream)
        future.add_done_callback(lambda _: pieces.put(None))
        try:
            with invocation.on_cancel(future.cancel):
                for piece in iter(pieces.get, None):
                    listener.text(piece)
            return future.result()
        except CancelledError:
            raise Cancelled("the conversation was cancelled") from None
        finally:
            future.cancel()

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
        if response.finish_reason in (None, "error"):
            raise exceptions.ModelAPIError(self._model.model_name, "the stream ended early")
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
        if not _loop_thread.ident:
            _loop_thread.start()
    return asyncio.run_coroutine_threadsafe(work, _loop)


def _message_of(exception: Exception) -> str:
    body = getattr(exception, "body", None)
    while isinstance(body, dict):
        body = body.get("error") or body.get("message")
    return body if isinstance(body, str) and body else str(exception)


def _model_for(endpoint: Endpoint) -> "AnthropicModel | OpenAIChatModel | OpenAIResponsesModel":
    """The configured provider alone picks the API; the model's name is only passed on.

    Each client is given a key even if there is none, or it would take one from a variable.
    """
    name, key = endpoint.model.name or "", endpoint.key or _NO_KEY
    if endpoint.model.provider == "anthropic":
        from anthropic import AsyncAnthropic
        from pydantic_ai.models.anthropic import AnthropicModel
        from pydantic_ai.providers.anthropic import AnthropicProvider

        claude = AsyncAnthropic(base_url=endpoint.url, api_key=key, max_retries=0)
        return AnthropicModel(name, provider=AnthropicProvider(anthropic_client=claude))

    from openai import AsyncOpenAI
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
    from pydantic_ai.profiles.openai import OpenAIModelProfile
    from pydantic_ai.providers.openai import OpenAIProvider
    from pydantic_ai.providers.openai_compatible import OpenAICompatibleProvider

    url = endpoint.url + ("/v1beta/openai" if endpoint.model.provider == "gemini" else "")
    client = AsyncOpenAI(base_url=url, api_key=key, max_retries=0)
    if endpoint.model.provider == "openai" and endpoint.is_vendor_api:
        return OpenAIResponsesModel(name, provider=OpenAIProvider(openai_client=client))
    strict = OpenAIModelProfile(openai_chat_streaming_requires_finish_reason=True)
    provider = OpenAICompatibleProvider("compatible", openai_client=client, profile=strict)
    return OpenAIChatModel(name, provider=provider)
