"""What a call costs, and what a budget refuses. Prices are dollars a million tokens."""

import json
import socket
from contextlib import ExitStack

import pytest

from hutch.core.config import Budget, Config, Model, Network
from hutch.errors import Refused
from hutch.worker.gateway.metering.meter import Meter
from hutch.worker.gateway.metering.routes import check_unmetered, is_model_host
from tests.support.scripted_model import ScriptedModel

MONEY = Config(budget=Budget(usd=1))
ANTHROPIC = "api.anthropic.com/v1/messages"
CHAT = "api.openai.com/v1/chat/completions"
RESPONSES = "api.openai.com/v1/responses"
GEMINI = "generativelanguage.googleapis.com/v1beta/models/gemini-2.5-flash:streamGenerateContent"
VERTEX = "us-east5-aiplatform.googleapis.com/v1/projects/p/locations/us-east5/publishers"
USAGE = {"input_tokens": 1000, "output_tokens": 100}
CHAT_USAGE = {"prompt_tokens": 1000, "completion_tokens": 100}


def turn_of(url, request, *events, config=MONEY):
    host, _, path = url.partition("/")
    meter = Meter(host, f"/{path}", json.dumps(request).encode(), config)
    meter.feed("".join(f"data: {json.dumps(event)}\n\n" for event in events).encode())
    return meter.finish(200)


def test_one_hour_cache_writes():
    written = {"cache_creation_input_tokens": 100_000}
    split = {"cache_creation": {"ephemeral_1h_input_tokens": 100_000}}
    start = {"type": "message_start", "message": {"usage": {"input_tokens": 0} | written | split}}
    end = {"type": "message_delta", "usage": {"output_tokens": 0, "cache_creation": None} | written}
    turn = turn_of(ANTHROPIC, {"model": "claude-sonnet-5-5"}, start, end)
    assert (turn.input_tokens, turn.usd) == (100_000, pytest.approx(0.40))


@pytest.mark.parametrize(
    ("asked", "served", "factor"),
    [
        ("priority", "priority", 2),
        (None, "priority", 2),
        ("priority", None, 2),
        ("priority", "default", 1),
        ("flex", "flex", 0.5),
        ("flex", None, 1),
    ],
)
def test_the_service_tier_that_served_sets_the_price(asked, served, factor):
    request, tier = {"model": "gpt-5", "service_tier": asked}, {"service_tier": served}
    done = {"type": "response.completed", "response": {"usage": USAGE} | tier}
    usd = pytest.approx(factor * (1000 * 1.25 + 100 * 10) / 1e6)
    assert turn_of(RESPONSES, request, done).usd == usd
    assert turn_of(CHAT, request, {"usage": CHAT_USAGE} | tier).usd == usd


def test_fast_mode():
    request = {"model": "claude-opus-5-5", "speed": "fast"}
    fast, slow = ({"usage": USAGE | {"speed": speed}} for speed in ("fast", "standard"))
    assert turn_of(ANTHROPIC, request, fast).usd == pytest.approx(0.012)
    assert turn_of(ANTHROPIC, request, slow).usd == pytest.approx(0.006)


def test_each_iteration_counts_at_its_own_models_price():
    message = {"type": "message", "input_tokens": 23_000, "output_tokens": 1000}
    compaction = {"type": "compaction", "input_tokens": 180_000, "output_tokens": 3500}
    advice = USAGE | {"type": "advisor_message", "model": "claude-opus-5-5"}

    def cost(*iterations):
        usage = {"input_tokens": 23_000, "output_tokens": 1000, "iterations": iterations}
        turn = turn_of(ANTHROPIC, {"model": "claude-sonnet-5-5"}, {"usage": usage})
        return turn.input_tokens + turn.output_tokens, pytest.approx(turn.usd)

    half = message | {"input_tokens": 11_500, "output_tokens": 500}
    assert cost(compaction, message) == cost(compaction) == (207_500, 0.451)
    assert cost(half, advice, half) == (25_100, 0.056 + 0.006)


def test_searches_cost_their_fee_even_where_the_list_has_none_for_the_model():
    searched = {"usage": USAGE | {"server_tool_use": {"web_search_requests": 3}}}
    assert turn_of(ANTHROPIC, {"model": "claude-haiku-4-5"}, searched).usd == pytest.approx(0.0315)
    free = Config(model=Model(name="new", input_price=0, output_price=0))
    assert turn_of(ANTHROPIC, {"model": "new"}, searched, config=free).usd == pytest.approx(0.03)
    whole = {"output": [{"type": "web_search_call"}], "usage": USAGE}
    assert turn_of(RESPONSES, {"model": "gpt-4o"}, whole).usd == pytest.approx(0.0135)


@pytest.mark.parametrize(
    ("url", "asked", "named"),
    [
        (ANTHROPIC, {"model": "claude-haiku-4-5", "speed": "fast"}, "speed 'fast'"),
        (CHAT, {"model": "gpt-4o", "service_tier": "ultrafast"}, "service_tier 'ultrafast'"),
        (ANTHROPIC, {"model": "claude-haiku-4-5", "fallbacks": [{"model": "new"}]}, "'new'"),
        (RESPONSES, {"model": "gpt-4o", "tools": [{"type": "image_generation"}]}, "image_gen"),
        (CHAT, {"model": "tts-1"}, "'tts-1'"),
        ("openrouter.ai/api/v1/chat/completions", {"model": "google/lyria-3-pro-preview"}, "lyria"),
        ("x.openai.azure.com/openai/deployments/big/chat/completions", {"model": "gpt-4o"}, "big"),
        ("api.deepinfra.com/v1/openai/chat/completions", {"model": "new"}, "'new'"),
    ],
)
def test_what_has_no_price_is_refused_under_a_money_budget(url, asked, named):
    with pytest.raises(Refused, match=named):
        turn_of(url, asked)
    assert turn_of(url, asked, config=Config(budget=Budget(tokens=9))).input_tokens


THOUGHT = "Let me think. " * 300


@pytest.mark.parametrize(
    ("url", "event"),
    [
        (ANTHROPIC, {"delta": {"type": "thinking_delta", "thinking": THOUGHT}}),
        (RESPONSES, {"type": "response.reasoning_summary_text.delta", "delta": THOUGHT}),
        (RESPONSES, {"type": "response.function_call_arguments.delta", "delta": THOUGHT}),
        (CHAT, {"choices": [{"delta": {"reasoning_content": THOUGHT}}], "usage": CHAT_USAGE}),
        (GEMINI, {"candidates": [{"content": {"parts": [{"thought": True, "text": THOUGHT}]}}]}),
    ],
)
def test_a_stream_cut_while_the_model_thinks_is_estimated(url, event):
    turn = turn_of(url, {"model": "m"}, event, config=Config())
    assert (turn.output_tokens, turn.reply) == (1400, None)


def test_an_error_before_any_work_is_free():
    error = {"type": "error", "error": {"type": "overloaded_error"}}
    assert turn_of(ANTHROPIC, {"model": "claude-haiku-4-5"}, error) is None
    assert turn_of(RESPONSES, {"model": "gpt-4o"}, {"type": "response.failed"}) is None


def test_calls_that_share_an_index_are_recorded_apart():
    def delta(**call):
        return {"choices": [{"delta": {"tool_calls": [{"index": 0, **call}]}}]}

    turn = turn_of(
        CHAT,
        {"model": "gpt-4o"},
        delta(id="a", function={"name": "read", "arguments": '{"path"'}),
        delta(id="a", function={"name": "read", "arguments": ": 1}"}),
        delta(id="b", function={"name": "list"}),
        delta(function={"arguments": "{}"}),
        delta(function={"name": "list", "arguments": '{"n": 2}'}),
    )
    calls = [(call.name, call.arguments) for call in turn.tool_calls]
    assert calls == [("read", '{"path": 1}'), ("list", "{}"), ("list", '{"n": 2}')]


@pytest.mark.parametrize(
    ("url", "asked", "answer", "usd"),
    [
        ("eu.api.openai.com/v1/responses", {"model": "gpt-4o"}, {"usage": USAGE}, 0.0035),
        ("api.openai.com/v1/embeddings", {"model": "text-embedding-3-small"}, {}, 0.00002),
        ("openrouter.ai/api/v1/chat/completions", {"model": "openai/gpt-4o"}, {}, 0.0035),
        (
            "openrouter.ai/api/v1/chat/completions",
            {"model": "openai/gpt-4o"},
            {"usage": CHAT_USAGE | {"cost": 0.02}},
            0.02,
        ),
        (
            "x.openai.azure.com/openai/deployments/gpt-4o-mini/chat/completions",
            {"messages": []},
            {"model": "gpt-4o"},
            0.0035,
        ),
        (
            f"{VERTEX}/anthropic/models/claude-haiku-4-5@20251001:streamRawPredict",
            {"messages": []},
            {"usage": USAGE},
            0.0015,
        ),
        (
            f"{VERTEX}/google/models/gemini-2.5-flash:generateContent",
            {"contents": []},
            {"usageMetadata": {"promptTokenCount": 1000, "thoughtsTokenCount": 100}},
            0.00055,
        ),
    ],
)
def test_other_hosts_of_models_are_counted(url, asked, answer, usd):
    assert is_model_host(url.partition("/")[0], MONEY)
    assert turn_of(url, asked, {"usage": CHAT_USAGE} | answer).usd == pytest.approx(usd)


def test_a_host_that_also_serves_other_things_keeps_serving_them():
    for host in ("storage.googleapis.com", "s3.amazonaws.com", "app.modal.run", "example.com"):
        assert not is_model_host(host, MONEY)
    assert is_model_host(
        "llm.example.com", Config(env={"OPENAI_BASE_URL": "http://llm.example.com"})
    )
    check_unmetered("api.cloudflare.com", "POST", "/client/v4/zones", MONEY)
    check_unmetered("api.openai.com", "POST", "/v1/batches/b/cancel", MONEY)
    with pytest.raises(Refused, match="cannot be metered"):
        check_unmetered("api.cloudflare.com", "POST", "/client/v4/accounts/a/ai/run/m", MONEY)


def test_a_programs_own_key_is_counted_or_refused_by_name(project):
    counted = {
        "eu.api.openai.com": "/v1/responses",
        "openrouter.ai": "/api/v1/chat/completions",
        "x.openai.azure.com": "/openai/deployments/m/chat/completions",
        "aiplatform.googleapis.com": "/v1/publishers/google/models/m:generateContent",
    }
    refused = {
        "bedrock-runtime.us-east-1.amazonaws.com": "/model/m/converse",
        "api.groq.com": "/openai/v1/batches",
        "us.api.openai.com": "/v1/images/generations",
    }
    hosts = dict.fromkeys(counted | refused, "127.0.0.1")
    env = project.create(config=Config(network=Network(mode="allow", allow=(*hosts,), hosts=hosts)))
    env.set_budget(tokens=10_000)
    with ScriptedModel() as model:
        urls = [f"http://{host}:{model.port}{path}" for host, path in (counted | refused).items()]
        output = env.run(["curl", "-s", "-d", '{"model": "m"}', *urls]).stdout
        realtime = f"http://eu.api.openai.com:{model.port}/v1/realtime"
        upgrade = env.run(["curl", "-s", "-H", "Upgrade: websocket", realtime]).stdout
    assert env.budget().spent.tokens == 120 * len(counted)
    for host, path in refused.items():
        assert f"POST {host}{path} cannot be metered" in output
    assert "cannot meter a WebSocket" in upgrade


def test_the_first_budget_ends_a_connection_that_it_could_not_count(project):
    hosts = dict.fromkeys(("api.openai.com", "other.test"), "127.0.0.1")
    env = project.create(config=Config(network=Network(mode="allow", allow=(*hosts,), hosts=hosts)))
    with socket.create_server(("127.0.0.1", 0)) as server, ExitStack() as stack:
        server.settimeout(30)
        accepted = []
        for host in hosts:
            address = f"/dev/tcp/{host}/{server.getsockname()[1]}"
            script = f"exec 3<>{address}; printf '\\0\\0\\n' >&3; cat <&3 >&3"
            env.start(["bash", "-c", script])
            accepted.append(stack.enter_context(server.accept()[0]))
            accepted[-1].settimeout(30)
            assert accepted[-1].recv(3, socket.MSG_WAITALL) == b"\0\0\n"
        env.set_budget(tokens=10)
        assert accepted[0].recv(1) == b""
        accepted[1].sendall(b"x")
        assert accepted[1].recv(1) == b"x"
