"""A conversation's messages, kept within the model's context."""

from collections.abc import Iterable
from itertools import count

from pydantic_ai.messages import (
    BinaryContent,
    ModelMessage,
    ModelRequest,
    ModelResponse,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)

from hutch.core.conversations import Exchange, Sent
from hutch.core.output import HeadAndTail
from hutch.core.prices import IMAGE_TOKENS, estimated_tokens
from hutch.tools.definition import Image

_DROPPED_RESULT = "[This result was dropped to save room. Call the tool again if you need it.]"
_DROPPED_TURNS = "[Some earlier turns were dropped to save room. Their work is in the files.]"
UNANSWERED = "This call was interrupted. It may have run in full, in part or not at all."
_DROPPED_IMAGE = "[The image was dropped. Read the file again if you need it.]"
_UNSEEN_IMAGE = "[The request with this image failed. This model may not take images.]"
_MOST_IMAGES = 5
"""Every request repeats them all, and APIs limit its size."""


class History:
    """Each prompt is a message of its own. A response is followed by its tools' results."""

    def __init__(self, stored: Iterable[Exchange] = ()) -> None:
        self.messages: list[ModelMessage] = []
        self.unrecorded = Sent()
        """The prompts and results that no step has yet, as they were before any shortening."""
        # Nine letters and digits make an id that every API accepts.
        ids = (f"call{number:05}" for number in count())
        calls: list[ToolCallPart] = []
        for exchange in stored:
            for call, result in zip(calls, exchange.sent.results, strict=False):
                self.add_result(call, result)
            for prompt in exchange.sent.prompts:
                self.add_prompt(prompt)
            if turn := exchange.turn:
                calls = [ToolCallPart(it.name, it.arguments, next(ids)) for it in turn.tool_calls]
                if self.messages and (calls or turn.reply):
                    self._answer_open_calls()
                    text = [TextPart(turn.reply)] if turn.reply else []
                    self.add_response(ModelResponse([*text, *calls]))
                self.unrecorded = Sent()

    def add_prompt(self, text: str) -> None:
        self._answer_open_calls()
        self.messages.append(ModelRequest([UserPromptPart(text)]))
        self.unrecorded.prompts.append(_storable(text))

    def add_response(self, response: ModelResponse) -> None:
        self.messages.append(response)

    def add_result(self, call: ToolCallPart, text: str, image: Image | None = None) -> None:
        result = ToolReturnPart(call.tool_name, text, call.tool_call_id)
        self.unrecorded.results.append(_storable(f"{text}\n{_DROPPED_IMAGE}" if image else text))
        if image:
            for old in self._with_images()[: 1 - _MOST_IMAGES]:
                old.content = f"{_result_text(old)}\n{_DROPPED_IMAGE}"
            result.content = [text, BinaryContent(image.data, media_type=image.media_type)]
        last = self.messages[-1]
        if isinstance(last, ModelRequest):
            self.messages[-1] = ModelRequest([*last.parts, result])
        else:
            self.messages.append(ModelRequest([result]))

    def extend_newest(self, text: str) -> None:
        """Add to the prompt or the result that the model is about to be sent."""
        part = self.messages[-1].parts[-1]
        assert isinstance(part, UserPromptPart | ToolReturnPart)
        longer = _result_text(part) + text
        if isinstance(part.content, list):
            part.content[0] = longer
        else:
            part.content = longer
        if texts := self.unrecorded.prompts or self.unrecorded.results:
            texts[-1] += _storable(text)
        else:
            self.unrecorded.prompts.append(_storable(text).lstrip())

    def drop_images(self) -> bool:
        """For a model that refuses them. False if there were none."""
        results = self._with_images()
        for each in results:
            each.content = f"{_result_text(each)}\n{_UNSEEN_IMAGE}"
        return bool(results)

    def _with_images(self) -> list[ToolReturnPart]:
        return [part for message in self.messages for part in _results_with_images(message)]

    @property
    def tokens(self) -> int:
        return sum(map(tokens_of, self.messages))

    def shorten(self, room: int) -> bool:
        """Get down to `room` tokens, dropping what matters least first. False if none went."""
        before = self.tokens
        for strategy in (self._drop_results, self._drop_turns, self._cut_newest_results):
            if (excess := self.tokens - room) > 0:
                strategy(excess)
        return self.tokens < before

    def _drop_results(self, excess: int) -> None:
        for index, message in enumerate(self.messages[:-1]):
            if excess > 0 and _holds_results(message):
                self.messages[index] = _truncate_results(message, 0)
                excess -= tokens_of(message) - tokens_of(self.messages[index])

    def _drop_turns(self, excess: int) -> None:
        """The first prompt, the newest one and the newest turn stay."""
        turns: list[list[ModelMessage]] = []
        for message in self.messages:
            if _holds_results(message):
                turns[-1].append(message)
            elif _text_of(message) != _DROPPED_TURNS:
                turns.append([message])
        prompts = [n for n, turn in enumerate(turns) if isinstance(turn[0], ModelRequest)]
        note = ModelRequest([UserPromptPart(_DROPPED_TURNS)])
        kept = []
        for number, turn in enumerate(turns):
            if excess > 0 and number not in (prompts[0], prompts[-1], len(turns) - 1):
                excess -= sum(map(tokens_of, turn))
            else:
                kept.append(turn)
        if len(kept) < len(turns):
            first, *rest = (message for turn in kept for message in turn)
            self.messages = [first, note, *rest]

    def _cut_newest_results(self, excess: int) -> None:
        last = self.messages[-1]
        if _holds_results(last):
            each = len(_text_of(last)) * (1 - excess / tokens_of(last)) / len(last.parts)
            self.messages[-1] = _truncate_results(last, max(int(each) - 100, 200))

    def _answer_open_calls(self) -> None:
        """Providers refuse a history in which a call has no result."""
        answered = set()
        for message in reversed(self.messages):
            if isinstance(message, ModelResponse):
                for call in message.tool_calls:
                    if call.tool_call_id not in answered:
                        self.add_result(call, UNANSWERED)
                return
            answered |= {p.tool_call_id for p in message.parts if isinstance(p, ToolReturnPart)}


def tokens_of(message: ModelMessage) -> int:
    size = len(_text_of(message).encode(errors="replace")) + 30 * len(message.parts)
    return estimated_tokens(size) + IMAGE_TOKENS * len(_results_with_images(message))


def _storable(text: str) -> str:
    return text.encode(errors="replace").decode()


def _results_with_images(message: ModelMessage) -> list[ToolReturnPart]:
    results = (part for part in message.parts if isinstance(part, ToolReturnPart))
    return [each for each in results if isinstance(each.content, list)]


def _result_text(part: object) -> str:
    content = getattr(part, "content", "")
    return str(content[0] if isinstance(content, list) and content else content)


def _text_of(message: ModelMessage) -> str:
    return "".join(
        part.args_as_json_str() if isinstance(part, ToolCallPart) else _result_text(part)
        for part in message.parts
    )


def _holds_results(message: ModelMessage) -> bool:
    return any(isinstance(part, ToolReturnPart) for part in message.parts)


def _truncate_results(message: ModelMessage, size: int) -> ModelRequest:
    def cut(text: str) -> str:
        if not size:
            return min(text, _DROPPED_RESULT, key=len)
        kept = HeadAndTail(size)
        kept.write(text.encode(errors="replace"))
        return min(text, kept.text(), key=len)

    results = (part for part in message.parts if isinstance(part, ToolReturnPart))
    return ModelRequest(
        [ToolReturnPart(r.tool_name, cut(_result_text(r)), r.tool_call_id) for r in results]
    )
