import subprocess
import sys

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from hutch.client.link import telemetry
from hutch.core.records import Caller, ModelTurn
from hutch.sdk.activity import record_model_turn
from tests.support import eventually


class Collector:
    """Receives OTLP over HTTP, and decodes it with the protocol's own definitions."""

    def __init__(self, site):
        self.site, self.url = site, site.url("127.0.0.1", "")
        site.routes["v1"] = lambda handler, seen: handler.reply(b"")

    def spans(self):
        assert set(self.site.targets) <= {"/v1/traces"}
        return [
            span
            for seen in self.site.seen
            for resource in ExportTraceServiceRequest.FromString(seen.body).resource_spans
            for scope in resource.scope_spans
            for span in scope.spans
        ]


def attributes(span):
    return {it.key: getattr(it.value, it.value.WhichOneof("value")) for it in span.attributes}


def test_steps_go_out_as_one_trace(own_home, project, cli, site):
    collector = Collector(site)
    project.create(name="before").run("echo not for the collector")
    variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_EXPORTER_OTLP_HEADERS": "k=v"}

    cli("create", "--name", "traced", env=variables)
    agent = project.get("traced").acting_as(Caller("agent", "test-agent"))
    turn = ModelTurn(name="m1", provider="gemini", prompt="private", input_tokens=7)
    record_model_turn(agent, turn)
    step = agent.run("echo private; exit 3").step

    eventually(lambda: len(collector.spans()) >= 3)
    root, chat, tool = collector.spans()
    assert [root.name, chat.name, tool.name] == ["create", "chat m1", "execute_tool command"]
    assert root.trace_id == chat.trace_id == tool.trace_id
    assert root.span_id == chat.parent_span_id == tool.parent_span_id
    assert attributes(chat).items() >= {
        ("gen_ai.operation.name", "chat"),
        ("gen_ai.provider.name", "gcp.gemini"),
        ("gen_ai.usage.input_tokens", 7),
    }
    assert "gen_ai.input.messages" not in attributes(chat)
    assert "gen_ai.tool.call.result" not in attributes(tool)
    assert attributes(tool)["gen_ai.agent.name"] == "test-agent"
    assert (attributes(tool)["process.exit.code"], tool.status.code) == (3, 2)
    assert tool.start_time_unix_nano / 1e9 == pytest.approx(step.started.timestamp(), abs=0.001)
    assert site.seen[0].headers["k"] == "v"


@pytest.mark.parametrize(
    "variables",
    [
        {},
        {"OTEL_SERVICE_NAME": "mine"},
        {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://a.test", "OTEL_SDK_DISABLED": "TRUE"},
        {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://a.test", "OTEL_TRACES_EXPORTER": "none"},
    ],
)
def test_nothing_is_sent_unless_the_variables_ask_for_it(variables, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)

    assert telemetry.link_variables() == {}


def test_the_library_is_not_even_loaded_without_them():
    script = """
import sys
from hutch.client.link import daemon, telemetry
telemetry.export_steps(None, None, None, None)
print([name for name in sys.modules if name.startswith("opentelemetry")])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
