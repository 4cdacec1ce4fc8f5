import gzip
import json

import msgspec
import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

from hutch.core.config import Budget, Config, Model
from hutch.core.records import ToolCall
from hutch.errors import Refused
from hutch.worker.gateway.metering.meter import Meter
from hutch.worker.gateway.metering.routes import check_unmetered, is_model_call
from tests.support import model_formats
from tests.support.scripted_model import Call, Request, Say

USER = {"role": "user", "content": "Fix it"}
APIS = {
    "chat": ("api.openai.com", "/v1/chat/completions", {"model": "gpt-4o", "messages": [USER]}),
    "responses": ("api.openai.com", "/v1/responses", {"model": "gpt-4o", "input": [USER]}),
    "anthropic": (
        "api.anthropic.com",
        "/v1/messages?beta=true",
        {"model": "claude-haiku-4-5", "messages": [USER]},
    ),
    "gemini": (
        "generativelanguage.googleapis.com",
        "/v1beta/models/gemini-2.5-flash:streamGenerateContent?alt=sse",
        {"contents": [{"role": "user", "parts": [{"text": "Fix it"}]}]},
    ),
}
# The vendors' list prices for 1,000 tokens in and 100 out.
USD = {"chat": 0.0035, "responses": 0.0035, "anthropic": 0.0015, "gemini": 0.00055}
SAY = Say("Look at «app.py» first", [Call("run", command="ls"), Call("read", path="a")], 1000, 100)
MONEY = Config(budget=Budget(usd=1))


def meter_for(api, config=MONEY, **fields):
    host, target, body = APIS[api]
    return Meter(host, target, json.dumps(body | fields).encode(), config)


def answer(api, meter):
    return getattr(model_formats, api)(Request(APIS[api][1], {}, json.loads(meter.body)), SAY)


def as_stream(events, newline="\n"):
    lines = (each if each == "[DONE]" else json.dumps(each, ensure_ascii=False) for each in events)
    return "".join(f"data: {line}{newline * 2}" for line in lines).encode()


@pytest.mark.parametrize("form", ["whole", "stream", "stream in single bytes"])
@pytest.mark.parametrize("api", APIS)
def test_a_turn_is_read(api, form):
    meter = meter_for(api, stream=form != "whole")
    whole, events = answer(api, meter)
    if form == "whole":
        meter.feed(json.dumps(whole, indent=1).encode())
    elif form == "stream":
        meter.feed(as_stream(events))
    else:
        for byte in as_stream(events, "\r\n"):
            meter.feed(bytes([byte]))

    turn = meter.finish(200)
    assert (turn.prompt, turn.reply) == ("Fix it", SAY.text)
    assert turn.tool_calls == [ToolCall(call.name, call.arguments) for call in SAY.calls]
    assert (turn.input_tokens, turn.output_tokens) == (1000, 100)
    assert turn.usd == pytest.approx(USD[api])


def test_gemini_may_stream_an_array():
    meter = meter_for("gemini")
    meter.feed(json.dumps(answer("gemini", meter)[1]).encode())
    turn = meter.finish(200)
    assert (turn.name, turn.reply, turn.output_tokens) == ("gemini-2.5-flash", SAY.text, 100)


@pytest.mark.parametrize("api", APIS)
def test_hanging_up_before_the_count_is_still_charged(api):
    meter = meter_for(api, stream=True)
    events = answer(api, meter)[1]
    meter.feed(as_stream(events[: len(events) // 2]))
    turn = meter.finish(200)
    assert turn.input_tokens > 0 and turn.output_tokens > 1 and turn.usd > 0


def test_cached_tokens_count_in_full_and_cost_less():
    meter = meter_for("anthropic")
    usage = {"input_tokens": 100, "cache_read_input_tokens": 900, "output_tokens": 100}
    meter.feed(json.dumps({"usage": usage}).encode())
    turn = meter.finish(200)
    assert (turn.input_tokens, turn.usd) == (1000, pytest.approx(0.00069))


def test_a_turn_that_brings_tool_results_has_no_prompt():
    meter = meter_for("chat", messages=[USER, {"role": "tool", "content": "a.py"}])
    assert meter.finish(200).prompt is None


def test_a_failed_call_is_no_turn():
    assert meter_for("chat").finish(429) is None


def test_another_service_with_such_a_path_is_left_alone():
    meter = Meter("chat.example.com", "/rooms/1/messages", b"text=hi", MONEY)
    assert (meter.body, meter.finish(200)) == (b"text=hi", None)


def test_an_unknown_price_is_an_error_only_under_a_money_budget():
    assert meter_for("chat", Config(budget=Budget(tokens=9)), model="mine").finish(200).usd is None
    with pytest.raises(Refused, match="price of the model 'mine' is not known"):
        meter_for("chat", model="mine")


def test_the_config_can_give_a_price():
    model = Model(name="mine", input_price=2, output_price=10)
    meter = meter_for("chat", Config(budget=Budget(usd=1), model=model), model="mine")
    meter.feed(json.dumps(answer("chat", meter)[0]).encode())
    assert meter.finish(200).usd == pytest.approx(0.003)


def test_another_vendors_model_name_changes_neither_provider_nor_price_list():
    body = json.dumps({"model": "claude-haiku-4-5", "messages": [USER]}).encode()
    turn = Meter("llm.example.com", "/v1/chat/completions", body, Config()).finish(200)
    assert (turn.provider, turn.usd) == ("openai", None)


@pytest.mark.parametrize(
    ("encoding", "compress"), [("gzip", gzip.compress), ("zstd", zstandard.compress)]
)
def test_a_compressed_request_is_read(encoding, compress):
    host, target, body = APIS["responses"]
    meter = Meter(host, target, compress(json.dumps(body).encode()), MONEY, encoding=encoding)
    assert json.loads(meter.body) == body
    with pytest.raises(Refused, match="cannot be read"):
        Meter(host, target, b"not compressed", MONEY, encoding=encoding)


@pytest.mark.parametrize("target", ["/v1/responses/", "//v1/./Responses?x", "/v1/r%65sponses"])
def test_a_path_is_known_however_it_is_spelled(target):
    assert is_model_call("POST", target)


def test_under_a_budget_what_cannot_be_metered_is_refused():
    with pytest.raises(Refused, match="cannot be metered"):
        meter_for("responses", background=True)
    with pytest.raises(Refused, match="cannot be metered"):
        Meter("api.openai.com", "/v1/responses", b"{not json", MONEY)
    with pytest.raises(Refused, match="cannot be metered"):
        check_unmetered("api.openai.com", "POST", "/v1/batches", MONEY)
    check_unmetered("api.openai.com", "POST", "/v1/batches", Config())
    check_unmetered("api.openai.com", "GET", "/v1/models", MONEY)
    check_unmetered("api.anthropic.com", "POST", "/v1/messages/count_tokens", MONEY)
    check_unmetered("example.com", "POST", "/v1/batches", MONEY)


KEYS = """type choices delta message content tool_calls function name arguments index usage item
output response content_block input text candidates parts functionCall usageMetadata input_tokens
prompt_tokens output_tokens cache_read_input_tokens cachedContentTokenCount messages role"""
ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.sampled_from(["", "x", "\ud800", "user"]),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(KEYS.split()), inner),
    max_leaves=20,
)


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.sampled_from(list(APIS)), ANY_JSON, ANY_JSON)
def test_no_shape_of_json_breaks_the_meter(api, asked, answered):
    meter = meter_for(api, messages=asked, input=asked, contents=asked)
    meter.feed(json.dumps(answered).encode())
    turn = meter.finish(200)
    msgspec.json.encode(turn)
    assert turn.input_tokens >= 0 and turn.output_tokens >= 0 and turn.usd >= 0
