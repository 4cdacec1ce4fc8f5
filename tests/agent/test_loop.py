import asyncio
import base64
import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace

from hutch.agent import provider
from hutch.agent.conversation import Conversation
from hutch.agent.endpoint import endpoint_for
from hutch.agent.transcript import Listener, Transcript
from hutch.core.config import Budget, Config, Model
from hutch.core.providers import PROVIDERS
from hutch.errors import Cancelled, ConfigError, Error, OverBudget, Refused, Unavailable
from hutch.functions.scope import Output, Scope
from tests.support import eventually
from tests.support.pictures import PNG
from tests.support.scripted_model import Call, Drop, Fail, Say
from tests.support.small_model import llama_server

WRITE = Call("file_write", target_file="note.txt", contents="hello")
KEY = "sk-test-0123456789abcdef"


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(provider, "RETRY_SECONDS", (0, 0, 0))


@pytest.fixture
def chat(env, settings):
    with Conversation(env, model=settings) as conversation:
        yield conversation


@pytest.fixture(params=["chat", "responses", "anthropic"])
def any_api(request, model, monkeypatch):
    """The name of an API, and settings that lead to it."""
    if request.param == "anthropic":
        return request.param, Model(name="scripted", provider="anthropic", base_url=model.url)
    if request.param == "responses":  # It is used for OpenAI itself.
        monkeypatch.setitem(
            PROVIDERS, "openai", PROVIDERS["openai"]._replace(base_url=model.base_url)
        )
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
    return request.param, Model(name="scripted", base_url=model.base_url)


def turns(env):
    return [step.model for step in env.steps() if step.model]


def test_a_task_is_done_streamed_and_recorded(env, model, any_api):
    api, settings = any_api
    model.play(Say("I will write it.", [WRITE]), Call("run_cmd", command="cat note.txt"), "Done.")
    shown = []
    with Conversation(env, model=settings, listener=Transcript(shown.append)) as chat:
        reply = chat.send("Write a note")

    assert (reply.text, reply.turns, reply.input_tokens, reply.output_tokens) == (
        "Done.",
        3,
        300,
        60,
    )
    assert {(request.api, request.streamed) for request in model.requests} == {(api, True)}
    assert "hello" in model.requests[-1].results[-1]
    assert (
        "".join(shown) == "I will write it.\n> file_write note.txt\n> run_cmd cat note.txt\nDone.\n"
    )
    assert "I will w" in shown
    steps = list(env.steps(1))
    assert [(step.kind, step.actor) for step in steps] == [
        ("model", "user"),
        *[(kind, "model") for kind in ("model", "write", "model", "command", "model")],
    ]
    assert steps[0].model.prompt == "Write a note"
    assert [call.name for call in steps[1].model.tool_calls] == ["environment_file_write"]
    assert eventually(lambda: env.inspect().status == "finished")


def test_a_dropped_stream_or_a_rate_limit_is_tried_again(env, model, any_api):
    model.play(Drop(), Drop(tidy=True), Fail(429), "Whole.")
    with Conversation(env, model=any_api[1]) as chat:
        assert chat.send("Go").text == "Whole."
    assert len(model.requests) == 4


def test_a_lasting_fault_is_named_and_the_conversation_can_go_on(chat, env, model):
    model.play(WRITE, *[Fail(429, "slow down")] * 4, "Done.")
    with pytest.raises(Unavailable, match="rate limit: slow down"):
        chat.send("Go")
    assert env.read("note.txt") == "hello"
    assert chat.send("Go on").text == "Done."
    assert len(model.requests[-1].results) == 1


def test_a_malformed_call_goes_back_to_the_model(env, model, any_api):
    model.play(
        [
            Call("run_cmd", raw='{"command": '),
            Call("run_cmd", raw="[1]"),
            Call("run_cmd", command=7),
            Call("environment_rn_cmd"),
        ]
    )
    with Conversation(env, model=any_api[1]) as chat:
        chat.send("Go")
    broken, no_object, mistyped, unknown = model.requests[-1].results
    assert "must be one JSON object" in broken and "must be one JSON object" in no_object
    assert "command" in mistyped and mistyped.startswith("Error")
    assert "Did you mean environment_run_cmd" in unknown


def test_text_that_is_not_unicode_does_no_harm(env, model, any_api):
    model.play(Say("Odd \ud800 text", [Call("run_cmd", command="echo \ud800")]), "", "Done.")
    with Conversation(env, model=any_api[1]) as chat:
        chat.send("Go \udcff")
        assert chat.send("Go on").text == "Done."


def test_a_missing_key_is_named(project):
    with pytest.raises(ConfigError, match=r"no key for api\.anthropic\.com\nSet ANTHROPIC_API_KEY"):
        endpoint_for(project, "anthropic:claude-haiku-4-5")


def test_a_refused_key_is_named_and_never_shown(env, model, settings, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    model.play(Fail(401, f"Incorrect API key provided: {KEY}"))
    with (
        Conversation(env, model=replace(settings, api_key="env://MY_KEY")) as chat,
        pytest.raises(ConfigError, match="refused the key") as refused,
    ):
        chat.send("Go")
    assert KEY not in str(refused.value)
    assert [request.headers["authorization"] for request in model.requests] == [f"Bearer {KEY}"]


@pytest.mark.parametrize(
    ("configured", "name", "api"),
    [
        ("openai", "claude-haiku-4-5", "chat"),
        ("openai", "anthropic/claude-haiku-4-5", "chat"),
        ("anthropic", "gpt-4o", "anthropic"),
        ("gemini", "qwen3:8b", "chat"),
    ],
)
def test_the_provider_is_what_was_configured(
    repo, project, model, monkeypatch, configured, name, api
):
    for each in PROVIDERS.values():
        monkeypatch.setenv(each.key_variable, KEY)
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", KEY)
    repo.configure(model.config("other", configured))
    env = project.create()
    with Conversation(env, model=name) as chat:
        chat.send("Go")
    (request,) = model.requests
    assert (request.api, request.model) == (api, name)
    assert KEY not in str(request.headers), "a vendor's key went to another address"
    assert (turns(env)[-1].provider, turns(env)[-1].usd) == (configured, None)


def test_a_long_history_stays_within_the_context(env, model, settings):
    model.play(*[Call("run_cmd", command=f"seq {n}000 {n}999") for n in range(1, 10)])
    with Conversation(env, model=replace(settings, context_tokens=12_000)) as chat:
        chat.send("Count a lot")
    assert max(len(request.text) for request in model.requests) < 12_000 * 3
    last = model.requests[-1]
    assert "Count a lot" in last.text and "9999" in last.results[-1]
    assert "dropped to save room" in last.results[0]


def test_a_context_that_is_smaller_than_thought_is_learnt(chat, model):
    too_long = Fail(400, "the request exceeds the available context size")
    model.play(*[Call("run_cmd", command="seq 1500")] * 2, too_long, "Done.")
    assert chat.send("Go").text == "Done."
    assert len(model.requests[-1].text) < len(model.requests[-2].text) - 5000

    model.then = too_long
    with pytest.raises(Error, match="too long"):
        chat.send("Again")


def test_a_token_budget_stops_the_loop(project, model, settings):
    env = project.create(config=Config(budget=Budget(tokens=300)))
    model.then = WRITE
    with Conversation(env, model=settings) as chat, pytest.raises(OverBudget, match="300 tokens"):
        chat.send("Go on for ever")
    assert len(model.requests) == 3
    assert sum(turn.input_tokens + turn.output_tokens for turn in turns(env)) == 360
    assert (env.inspect().status, env.read("note.txt")) == ("over budget", "hello")


def test_a_money_budget_needs_a_price_and_then_stops_the_loop(project, model, settings):
    env = project.create(config=Config(budget=Budget(usd=0.25)))
    model.then = WRITE
    with Conversation(env, model=settings) as chat, pytest.raises(Refused, match="price"):
        chat.send("Go")
    assert not model.requests

    priced = replace(settings, input_price=1000, output_price=2000)
    with Conversation(env, model=priced) as chat, pytest.raises(OverBudget, match=r"\$0\.25"):
        chat.send("Go")
    assert [turn.usd for turn in turns(env) if turn.name] == pytest.approx([0.14, 0.14])


def test_a_server_that_counts_nothing_is_still_charged(chat, model):
    model.play(Say("Done.", input_tokens=0, output_tokens=0))
    reply = chat.send("Go")
    assert reply.input_tokens > 1000 and reply.output_tokens > 0


def test_turns_are_limited(env, model, settings):
    model.then = WRITE
    with (
        Conversation(env, model=settings, max_turns=2) as chat,
        pytest.raises(Error, match="not finished after 2 turns"),
    ):
        chat.send("Go")


def test_inputs_are_shown_and_outputs_are_asked_for(env, model, settings):
    scope = Scope(inputs={"ticket": "T-42"}, outputs={"fixed": Output(bool, "Is it fixed?")})
    setting = Call(
        "environment_call", name="set_output", arguments={"name": "fixed", "value": True}
    )
    model.play("Done.", setting)
    with Conversation(env, model=settings, scope=scope) as chat:
        assert chat.send("Fix it").outputs == {"fixed": True}
    assert "T-42" in model.requests[0].text

    with (
        Conversation(env, model=settings, scope=scope) as chat,
        pytest.raises(Error, match="without setting these outputs: fixed"),
    ):
        chat.send("Fix it")


def test_cancelling_ends_the_tool_and_leaves_a_valid_history(chat, env, model):
    model.play([Call("run_cmd", command="touch begun; sleep 600"), WRITE], "Fine.")
    with ThreadPoolExecutor() as pool:
        sending = pool.submit(chat.send, "Sleep")
        eventually(lambda: env.inspect().running)
        chat.cancel()
        assert isinstance(sending.exception(), Cancelled)
    assert chat.send("Never mind").text == "Fine."
    assert "interrupted" in model.requests[-1].results[1]
    assert "note.txt" not in [entry.name for entry in env.list_files()]


def test_the_loop_waits_out_a_pause_and_hears_the_user(chat, env, model):
    waiting = threading.Event()

    class Notices(Listener):
        def notice(self, line):
            waiting.set()

    def pause(request):
        env.pause()
        return WRITE

    chat.listener = Notices()
    model.play(pause)
    with ThreadPoolExecutor() as pool:
        sending = pool.submit(chat.send, "Go")
        assert waiting.wait(60)
        assert "note.txt" not in [entry.name for entry in env.list_files()]
        env.say("Use tabs")
        env.resume()
        sending.result()
    assert "note.txt" not in [entry.name for entry in env.list_files()]
    result = model.requests[-1].results[0]
    assert "was not run" in result and "Use tabs" in result


def test_a_pause_alone_drops_no_call_and_a_message_reaches_the_very_next_request(chat, env, model):
    class Steps(Listener):
        def notice(self, line):
            if line.startswith("Paused"):
                if model.requests[1:]:
                    env.say(f"Message {len(model.requests)}")
                env.resume()

        def answered(self, name, text, is_error):
            if model.requests[1:]:
                env.pause()

    chat.listener = Steps()
    model.play(
        lambda _: env.pause() or WRITE,
        Call("file_read", target_file="note.txt"),
        lambda _: env.pause() or Fail(500),
        "Done.",
    )
    chat.send("Go")
    assert env.read("note.txt") == "hello"
    assert "Message 2" in model.requests[2].results[-1]
    assert "Message 3" in model.requests[3].results[-1]


@pytest.mark.slow
def test_a_turn_against_a_real_model_server(env):
    with (
        llama_server("--ctx-size", "8192", "--predict", "16", "--temp", "0") as url,
        Conversation(env, model=Model(name="smollm2", base_url=url)) as chat,
    ):
        reply = chat.send("What is the capital of France?")
    assert "Paris" in reply.text
    turn = turns(env)[-1]
    assert (turn.reply, turn.input_tokens) == (reply.text, reply.input_tokens)
    assert 0 < turn.output_tokens <= 16


def test_the_model_sees_an_image_unless_it_refuses_them(env, model, any_api):
    env.write("shot.png", PNG)
    read = Call("file_read", target_file="shot.png")
    model.play(read, "Seen.", Fail(400, "this model takes only text"), "Not seen.")

    with Conversation(env, model=any_api[1]) as chat:
        assert [chat.send(prompt).text for prompt in ("Look", "Again")] == ["Seen.", "Not seen."]

    sent = [base64.b64encode(PNG).decode() in str(each.body) for each in model.requests]
    assert sent == [False, True, True, False]


def test_a_forked_process_makes_requests_of_its_own():
    def ask():
        assert provider._submit(asyncio.sleep(0, "answer")).result(30) == "answer"

    ask()
    child = multiprocessing.get_context("fork").Process(target=ask)
    child.start()
    child.join()
    assert child.exitcode == 0
