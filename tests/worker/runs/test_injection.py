import json

import pytest

from hutch.worker.runs.injection import Message, ModelRequest

# For each API: the key of its conversation, a tool call, and its result.
FORMATS = {
    "chat": (
        "messages",
        lambda id: {"role": "assistant", "tool_calls": [{"id": id}]},
        lambda id, text: {"role": "tool", "tool_call_id": id, "content": text},
    ),
    "responses": (
        "input",
        lambda id: {"type": "function_call", "call_id": id},
        lambda id, text: {"type": "function_call_output", "call_id": id, "output": text},
    ),
    "anthropic": (
        "messages",
        lambda id: {"role": "assistant", "content": [{"type": "tool_use", "id": id}]},
        lambda id, text: {"role": "user", "content": [{"tool_use_id": id, "content": text}]},
    ),
    "gemini": (
        "contents",
        lambda id: {"role": "model", "parts": [{"functionCall": {"id": id}}]},
        lambda id, text: {"role": "user", "parts": [{"functionResponse": {"id": id, "o": text}}]},
    ),
}


def place(message, key, items, **more):
    request = ModelRequest(json.dumps({key: items, **more}).encode())
    if (found := message.place_in(request)) is None:
        return None
    sent = json.loads(request.with_messages([(found, message.text)]))[key]
    added = sent.pop(found)
    assert sent == items and added["role"] == "user" and message.text in str(added)
    return found


@pytest.mark.parametrize("api", FORMATS)
def test_a_message_keeps_its_place_in_the_conversation(api):
    key, call, result = FORMATS[api]
    message, prompt = Message("Use tabs."), {"role": "user", "content": "Go"}
    later = [call("b"), result("b", "two")]

    assert place(message, key, [prompt, call("a"), result("a", "one")]) == 3
    assert place(message, key, [prompt, call("a"), result("a", "[shortened]"), *later]) == 3
    # After a summary, the old place would part a call from its result.
    assert place(message, key, [prompt, prompt, call("a"), result("a", "one")]) == 4
    assert place(message, key, [result("c", "three")], previous_response_id="r") is None


@pytest.mark.parametrize("body", [b"", b"[]", b'{"prompt": "Go"}', b'{"messages": [1]}', b"\xff"])
def test_another_kind_of_request_is_recognised(body):
    with pytest.raises(ValueError):
        ModelRequest(body)
