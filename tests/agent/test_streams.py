"""The loop reads what vendors really send, and charges for it."""

import json

import pytest
from msgspec.structs import replace

from hutch.agent import provider
from hutch.agent.conversation import Conversation
from hutch.agent.endpoint import resolve_endpoint
from hutch.core.config import Budget, Config, Model
from hutch.errors import OverBudget
from tests.support import model_formats
from tests.support.scripted_model import Call, Drop, Fail, Say


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(provider, "RETRY_SECONDS", (0, 0, 0))


@pytest.fixture
def edit_events(monkeypatch):
    """Has the scripted model pass each event of an API through a function that changes it."""
    plain = dict(vars(model_formats))

    def install(api, edit):
        def edited(request, say):
            whole, events = plain[api](request, say)
            for event in events:
                if event != "[DONE]":
                    edit(event)
            return whole, events

        monkeypatch.setattr(model_formats, api, edited)

    return install


def send(env, settings):
    with Conversation(env, model=settings) as chat:
        return chat.send("Go")


def test_usage_is_read_as_each_vendor_means_it(env, model, edit_events):
    running = {"prompt_tokens": 10_000, "completion_tokens": 100, "total_tokens": 15_100}
    edit_events("chat", lambda event: event.update(usage=running))
    model.play("8 bytes." * 20)
    reply = send(env, Model(name="gemini-2.5-flash", provider="gemini", base_url=model.url))
    assert (reply.input_tokens, reply.output_tokens) == (10_000, 5100)
    assert reply.usd == pytest.approx((10_000 * 0.3 + 5100 * 2.5) / 1e6)

    def cache_for_an_hour(event):
        event.get("message", {}).get("usage", {}).update(
            cache_creation_input_tokens=100_000,
            cache_creation={"ephemeral_5m_input_tokens": 0, "ephemeral_1h_input_tokens": 100_000},
        )

    edit_events("anthropic", cache_for_an_hour)
    reply = send(env, Model(name="claude-sonnet-5-5", provider="anthropic", base_url=model.url))
    assert reply.usd == pytest.approx(0.40 + (100 * 2 + 20 * 10) / 1e6)


def test_a_servers_own_finish_reason_ends_the_answer(env, model, settings, edit_events):
    def finish_with(reason, **fields):
        def edit(event):
            for choice in event["choices"]:
                if choice["finish_reason"]:
                    choice.update(finish_reason=reason, **fields)

        edit_events("chat", edit)

    finish_with("eos")
    assert (send(env, settings).text, len(model.requests)) == ("Done.", 1)
    finish_with("stop", delta=None)
    assert (send(env, settings).text, len(model.requests)) == ("Done.", 2)
    model.play(
        lambda _: finish_with("insufficient_system_resource") or "Half",
        lambda _: finish_with("stop") or "Whole.",
    )
    assert send(env, settings).text == "Whole."


@pytest.mark.parametrize("index", [0, None])
def test_parallel_calls_without_their_own_index(env, model, settings, edit_events, index):
    signature = {"google": {"thought_signature": "c2lnbmVk"}}

    def edit(event):
        for choice in event["choices"]:
            for call in choice["delta"].get("tool_calls", ()):
                call.update(index=index, **({"extra_content": signature} if "id" in call else {}))

    edit_events("chat", edit)
    model.play([Call("file_write", target_file="a", contents="x"), Call("file_list", path=".")])
    send(env, settings)
    assert env.read("a") == "x"
    calls = next(m for m in model.requests[-1].body["messages"] if "tool_calls" in m)["tool_calls"]
    names = [call["function"]["name"] for call in calls]
    assert names == ["environment_file_write", "environment_file_list"]
    assert json.loads(calls[1]["function"]["arguments"]) == {"path": "."}
    assert calls[0]["extra_content"] == signature


def test_a_dropped_answer_is_charged_and_not_asked_again_over_the_budget(project, model, settings):
    env = project.create(config=Config(budget=Budget(tokens=1000)))
    model.play(Drop("word " * 1200))
    with pytest.raises(OverBudget):
        send(env, settings)
    assert len(model.requests) == 1
    assert 900 < [step.model for step in env.steps() if step.model][-1].output_tokens < 1100


def test_a_current_openai_model_gets_the_responses_api_wherever_it_is(
    project, env, model, settings, monkeypatch
):
    current = replace(settings, name="gpt-6.1-sol")
    send(env, current)
    model.play(Fail(404, "no such path"), Say("From a proxy without it."))
    assert send(env, current).text == "From a proxy without it."
    assert [request.api for request in model.requests] == ["responses", "responses", "chat"]

    monkeypatch.setenv("OPENAI_API_KEY", "sk-test")
    for url, is_openai in {
        "https://eu.api.openai.com/v1": True,
        "http://api.openai.com/v1": False,
        "https://api.openai.com.example.com/v1": False,
    }.items():
        endpoint = resolve_endpoint(project, Model(name="gpt-4o", base_url=url))
        assert (endpoint.is_vendor_api, bool(endpoint.key)) == (is_openai, is_openai)
