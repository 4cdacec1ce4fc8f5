"""Chat completions from servers that follow OpenAI's format loosely."""

from collections.abc import AsyncIterator

from openai.types.chat import ChatCompletionChunk
from openai.types.chat.chat_completion_chunk import ChoiceDelta
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIStreamedResponse

from hutch.core.metering.tool_calls import CallNumbers


class CompatibleChatModel(OpenAIChatModel):
    @property
    def streamed_response_cls(self) -> type[OpenAIStreamedResponse]:
        return _RepairedStream


class _RepairedStream(OpenAIStreamedResponse):
    async def validate_chunks(self) -> AsyncIterator[ChatCompletionChunk]:
        numbers = CallNumbers()
        async for chunk in super().validate_chunks():
            for choice in chunk.choices or ():
                # Without a delta, the finish reason would be skipped.
                choice.delta = choice.delta or ChoiceDelta()
                for call in choice.delta.tool_calls or ():
                    function = call.function
                    name, arguments = (function.name, function.arguments) if function else ("", "")
                    call.index, name = numbers.place(
                        call.index, call.id or "", name or "", str(arguments or "")
                    )
                    if function:
                        function.name = name or None
            yield chunk
