"""Budgets, which a fork shares, a rewind does not refund and only the user raises."""

import gzip
import json
import zlib

import pytest
import zstandard

from hutch.core.config import Budget, Model
from hutch.core.records import Caller
from hutch.errors import InvalidInput, OverBudget
from tests.support.scripted_model import ScriptedModel


def test_steps_run_out_and_the_work_is_kept(bounded, cli):
    env = bounded(budget=Budget(steps=2))
    agent = env.acting_as(Caller("agent"))
    agent.write("a.txt", "kept")
    agent.run("true")
    with pytest.raises(OverBudget, match="the budget of 2 steps is spent") as raised:
        agent.run("touch more")
    assert f"`hutch budget {env.id} --steps N`" in raised.value.hint
    assert (env.inspect().status, env.read("a.txt")) == ("over budget", "kept")
    assert cli("exec", env.id, "--", "true", check=False).returncode == 125

    assert cli("budget", env.id, "--steps", "3").stdout.splitlines()[1].split() == [
        "steps",
        "2",
        "3",
    ]
    assert agent.run("cat a.txt").stdout == "kept"
    assert env.inspect().status == "over budget"


def test_forks_share_a_budget_that_outlives_rewinds_restarts_and_the_parent(own_home, bounded, cli):
    env = bounded(budget=Budget(steps=4))
    env.run("true")
    fork = env.fork()
    fork.run("true")
    fork.rewind(0)
    cli("worker", "stop")
    env.run("true")
    with pytest.raises(OverBudget):
        fork.run("true")
    env.set_budget(steps=5)
    env.delete(force=True)
    fork.run("true")
    assert cli("budget", fork.id, "--json").json()["spent"]["steps"] == 5


def test_a_damaged_ledger_counts_as_spent(own_home, bounded, cli):
    env = bounded(budget=Budget(steps=5))
    cli("worker", "stop")
    (ledger,) = own_home.rglob("budget.json")
    ledger.write_text("{torn")
    assert env.inspect().status == "over budget"
    env.set_budget(steps=6)
    assert env.run("true").exit_code == 0


def test_minutes_end_a_running_command(bounded):
    env = bounded(budget=Budget(minutes=0.02))
    result = env.run("touch begun; sleep 600", timeout=300)
    assert result.step.ended_by == "budget"
    with pytest.raises(OverBudget, match=r"0\.02 minutes"):
        env.run("true")
    env.set_budget(minutes=10)
    assert env.run("test -e begun").exit_code == 0


def test_requests_are_counted_inside_tls_and_on_kept_connections(bounded, secure_web, web, cli):
    env = bounded("api.test", "other.test", budget=Budget(requests={"api.test": 3}))
    env.fork().run(f"curl -s {web.url('api.test')}")
    result = env.run(f"curl -s '{secure_web.url('api.test', '/[1-4]')}' {web.url('other.test')}")
    assert secure_web.targets == ["/1", "/2"] and "hello from other.test" in result.stdout
    assert "the budget of 3 requests to api.test is spent" in result.step.notes[0]
    assert env.inspect().status == "over budget"

    cli("budget", env.id, "--requests", "api.test=4")
    assert env.run(f"curl -fs {secure_web.url('api.test')}").exit_code == 0
    assert env.budget().spent.requests == {"api.test": 4}


def test_tokens_are_counted_from_the_traffic_and_then_refused(bounded, cli):
    with ScriptedModel() as model:
        url = f"http://api.test:{model.port}/v1"
        env = bounded("api.test", budget=Budget(tokens=200), model=Model(name="m", base_url=url))
        body = json.dumps({"model": "m", "messages": [{"role": "user", "content": "Hi"}]})
        result = env.run(["curl", "-s", "-d", body, *[f"{url}/chat/completions"] * 3])
        assert len(model.chores) == 2
    assert "the budget of 200 tokens is spent" in result.stdout
    assert env.budget().spent.tokens == 240
    assert "not enforced" in cli("budget", env.id).stderr


def test_a_call_with_an_aws_signature_is_counted_and_not_changed(bounded, web):
    encoders = {"gzip": gzip.compress, "deflate": zlib.compress, "zstd": zstandard.compress}

    def answer(handler, seen):
        encoding = seen.headers["accept-encoding"].partition(",")[0]
        reply = {"id": "x" * 300_000, "usage": {"prompt_tokens": 100, "completion_tokens": 20}}
        body = encoders.get(encoding, bytes)(json.dumps(reply).encode())
        handler.reply(body, headers={"Content-Encoding": encoding})

    web.routes["v1"] = answer
    url = web.url("api.test", "/v1")
    env = bounded("api.test", budget=Budget(tokens=9999), model=Model(name="m", base_url=url))

    def call(accepted, body='{"model":"m"}'):
        headers = ["-H", "Authorization: AWS4-HMAC-SHA256 x", "-H", f"Accept-Encoding: {accepted}"]
        return env.run(
            ["curl", "-s", "--compressed", *headers, "-d", body, f"{url}/chat/completions"]
        ).stdout

    offers = ["gzip, deflate", "deflate", "zstd"]
    for each in offers:
        call(each)
    assert [each.headers["accept-encoding"] for each in web.seen] == offers
    assert env.budget().spent.tokens == 360

    assert "accepts the encoding 'br'" in call("gzip, br")
    assert "include_usage" in call("gzip", '{"model":"m","stream":true}')
    assert len(web.seen) == 3


def test_a_wrong_limit_changes_nothing(env, cli):
    for wrong in ({"steps": -1}, {"usd": float("nan")}, {"steps": 1.5}, {"requests": {"a b": 1}}):
        with pytest.raises(InvalidInput):
            env.set_budget(**wrong)
    assert cli("budget", env.id, "--requests", "api.test", check=False).returncode == 2
    assert env.budget().limits == Budget()
