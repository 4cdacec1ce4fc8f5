from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart

from hutch.agent.context_window import History

SIZES = st.integers(0, 6000)
# A prompt, or a turn with the sizes of its tools' results.
EVENTS = st.lists(st.none() | st.lists(SIZES, max_size=3), max_size=25)


@settings(derandomize=True, max_examples=80, deadline=None, database=None)
@given(EVENTS, st.integers(800, 4000))
def test_shortening_fits_and_keeps_what_providers_and_the_task_need(events, room):
    history = History()
    history.add_prompt(newest := "the first prompt")
    for number, sizes in enumerate(events):
        if sizes is None:
            history.add_prompt(newest := f"prompt {number}")
        else:
            calls = [
                ToolCallPart("run", {"command": "x" * 99}, f"{number}.{n}")
                for n in range(len(sizes))
            ]
            history.add_response(ModelResponse([TextPart("Looking."), *calls]))
            for call, size in zip(calls, sizes, strict=True):
                history.add_result(call, "y" * size)
        history.shorten(room)
        assert history.tokens <= room + 50

    parts = [part for message in history.messages for part in message.parts]
    ids = {
        kind: [part.tool_call_id for part in parts if part.part_kind == kind]
        for kind in ("tool-call", "tool-return")
    }
    assert ids["tool-call"] == ids["tool-return"]
    prompts = [part.content for part in parts if part.part_kind == "user-prompt"]
    assert prompts[0] == "the first prompt" and newest in prompts


def test_a_result_with_half_a_character_can_be_measured_and_shortened():
    history, call = History(), ToolCallPart("run", {}, "1")
    history.add_prompt("Go")
    history.add_response(ModelResponse([call]))
    history.add_result(call, "\ud83d" + "y" * 6000)

    assert history.shorten(500) and history.tokens <= 500
