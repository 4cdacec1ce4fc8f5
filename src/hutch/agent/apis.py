"""Which API the loop speaks to an endpoint, and a client for it."""

import re
from collections.abc import AsyncIterator, Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import httpx2

from hutch.core.metering.formats import Anthropic, Chat, Format, Responses
from hutch.core.model_endpoint import Endpoint

if TYPE_CHECKING:
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel

_NO_KEY = "none"
# Through chat completions, these refuse tools while they reason, or are not served at all.
_NEEDS_RESPONSES = re.compile(r"(openai/)?(gpt-[5-9]|codex-|o\d-pro)")


class Sent(NamedTuple):
    """The body of a request that the server has accepted."""

    body: bytes


OnTraffic = Callable[[Sent | bytes], object]
"""Gets each accepted request, and then the pieces of its response's body."""


def format_for(endpoint: Endpoint) -> type[Format]:
    """The model's name only ever chooses between the APIs of the configured provider."""
    if endpoint.model.provider == "anthropic":
        return Anthropic
    is_openai = endpoint.is_vendor_api or _NEEDS_RESPONSES.match(endpoint.model.name or "")
    return Responses if endpoint.model.provider == "openai" and is_openai else Chat


def model_for(
    endpoint: Endpoint, kind: type[Format], on_traffic: OnTraffic
) -> "AnthropicModel | OpenAIChatModel | OpenAIResponsesModel":
    """Each client is given a key even if there is none, or it would take one from a variable."""

    async def observe(response: httpx2.Response) -> None:
        if response.is_success:
            on_traffic(Sent(await response.request.aread()))
            response.stream = _ObservedBody(response, on_traffic)
            response.headers.pop("content-encoding", None)

    name = endpoint.model.name or ""
    hooks = {"response": [observe]}
    common: dict[str, Any] = {"api_key": endpoint.key or _NO_KEY, "max_retries": 0}
    if kind is Anthropic:
        import anthropic
        from pydantic_ai.models.anthropic import AnthropicModel
        from pydantic_ai.providers.anthropic import AnthropicProvider

        common["http_client"] = anthropic.DefaultAsyncHttpxClient(event_hooks=hooks)
        claude = anthropic.AsyncAnthropic(base_url=endpoint.url, **common)
        return AnthropicModel(name, provider=AnthropicProvider(anthropic_client=claude))

    import openai
    from pydantic_ai.models.openai import OpenAIResponsesModel
    from pydantic_ai.profiles.openai import OpenAIModelProfile
    from pydantic_ai.providers.openai import OpenAIProvider
    from pydantic_ai.providers.openai_compatible import OpenAICompatibleProvider

    from hutch.agent.chat_completions import CompatibleChatModel

    url = endpoint.url + ("/v1beta/openai" if endpoint.model.provider == "gemini" else "")
    common["http_client"] = openai.DefaultAsyncHttpxClient(event_hooks=hooks)
    client = openai.AsyncOpenAI(base_url=url, **common)
    if kind is Responses and endpoint.is_vendor_api:
        return OpenAIResponsesModel(name, provider=OpenAIProvider(openai_client=client))
    strict = OpenAIModelProfile(openai_chat_streaming_requires_finish_reason=True)
    provider = OpenAICompatibleProvider("compatible", openai_client=client, profile=strict)
    model = OpenAIResponsesModel if kind is Responses else CompatibleChatModel
    return model(name, provider=provider)


class _ObservedBody(httpx2.AsyncByteStream):
    """A response's body, decompressed."""

    def __init__(self, response: httpx2.Response, on_bytes: Callable[[bytes], object]) -> None:
        self._source = httpx2.Response(
            response.status_code,
            headers=response.headers.copy(),
            stream=response.stream,
            request=response.request,
        )
        self._on_bytes = on_bytes

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in self._source.aiter_bytes():
            self._on_bytes(chunk)
            yield chunk

    async def aclose(self) -> None:
        await self._source.aclose()
