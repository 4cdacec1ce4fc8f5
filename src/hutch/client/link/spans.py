"""Steps as spans: one trace for an environment, with its creation as the root."""

import hashlib
import json
from importlib import import_module
from typing import Any

from opentelemetry import trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
from opentelemetry.sdk.trace.id_generator import IdGenerator

from hutch.client.git.repository import Repository
from hutch.core import summaries
from hutch.core.environments import Summary
from hutch.core.records import Actor, ModelTurn, Step, StepKind
from hutch.core.version import VERSION
from hutch.errors import Unavailable
from hutch.wire.connection import Connection
from hutch.wire.messages.git import ReadSteps

_ROOT_KINDS = (StepKind.CREATE, StepKind.FORK, StepKind.PULL)
_PROVIDER_NAMES = {
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "gemini": "gcp.gemini",
    "vertex": "gcp.vertex_ai",
}
"""Where OpenTelemetry's conventions have another name."""
_LOOK_BACK = 1000
"""How many steps an environment may have taken before the link first saw it."""


class _FixedIds(IdGenerator):
    """Ids are derived from the records, so that spans sent at any time join one trace."""

    trace_id = span_id = 0

    def generate_trace_id(self) -> int:
        return self.trace_id

    def generate_span_id(self) -> int:
        return self.span_id


class Exporter:
    def __init__(self, settings: dict[str, str], since: float) -> None:
        self.settings = settings
        self._since = since
        self._next: dict[str, int] = {}
        self._ids = _FixedIds()
        content = settings.get("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "")
        self._with_content = content.lower() in ("true", "span_only", "span_and_event")
        resource = Resource.create({"service.version": VERSION})
        if str(resource.attributes["service.name"]).startswith("unknown_service"):
            resource = resource.merge(Resource({"service.name": "hutch"}))
        self._provider = TracerProvider(resource=resource, id_generator=self._ids)
        delay = None if "OTEL_BSP_SCHEDULE_DELAY" in settings else 500
        self._provider.add_span_processor(
            BatchSpanProcessor(_otlp(settings), schedule_delay_millis=delay)
        )
        self._tracer = self._provider.get_tracer("hutch", VERSION)

    def catch_up(self, repository: Repository, connection: Connection, env: Summary) -> None:
        """Export the steps that the environment has taken since the last call."""
        key = f"{repository.id}/{env.id}/{env.created.isoformat()}"
        first = self._next.get(key, max(0, env.step - _LOOK_BACK))
        if first > env.step or env.updated.timestamp() < self._since:
            return
        request = ReadSteps(
            project=repository.id, env=env.id, first=first, last=env.step, is_leaving=True
        )
        new_steps: list[Step] = []
        with connection.open(request) as call:
            for step in call.items(Step):
                # A fork's log begins with its parent's steps, which are in the parent's trace.
                if step.kind in _ROOT_KINDS:
                    new_steps.clear()
                if step.started.timestamp() + step.seconds >= self._since:
                    new_steps.append(step)
        self._next[key] = env.step + 1
        for step in new_steps:
            self._send(key, repository, env, step)

    def close(self) -> None:
        self._provider.shutdown()

    def _send(self, key: str, repository: Repository, env: Summary, step: Step) -> None:
        is_root = step.kind in _ROOT_KINDS
        root = _hash_id(f"{key}/root", 8)
        self._ids.trace_id = _hash_id(key, 16)
        self._ids.span_id = root if is_root else _hash_id(f"{key}/{step.step}", 8)
        parent = trace.SpanContext(self._ids.trace_id, root, False, trace.TraceFlags(1))
        context = None if is_root else trace.set_span_in_context(trace.NonRecordingSpan(parent))
        name, attributes = _name_and_attributes(step, self._with_content)
        attributes |= {
            "gen_ai.conversation.id": env.id,
            "hutch.environment": env.id,
            "hutch.runner": env.runner,
            "vcs.repository.name": repository.root.name,
            "vcs.ref.base.revision": env.base_commit,
        }
        start_ns = int(step.started.timestamp() * 1e9)
        span = self._tracer.start_span(
            name,
            context,
            kind=trace.SpanKind.CLIENT if step.model else trace.SpanKind.INTERNAL,
            attributes={
                key: value for key, value in attributes.items() if value not in (None, "", [])
            },
            start_time=start_ns,
        )
        if summaries.has_failed(step):
            span.set_attribute("error.type", step.ended_by or str(step.exit_code))
            span.set_status(trace.StatusCode.ERROR, summaries.outcome(step))
        span.end(start_ns + int(step.seconds * 1e9))


def _name_and_attributes(step: Step, with_content: bool) -> tuple[str, dict[str, Any]]:
    attributes: dict[str, Any] = {
        "hutch.step": step.step,
        "hutch.step.kind": step.kind,
        "hutch.actor": step.actor,
        "hutch.command": step.command if not step.model else None,
        "hutch.explanation": step.explanation,
        "hutch.peak_memory": step.peak_memory,
        "hutch.files": summaries.total(step, "files"),
        "hutch.other_files": summaries.total(step, "other_files"),
        "hutch.processes": summaries.total(step, "processes"),
        "hutch.queries": summaries.total(step, "queries"),
        "hutch.hosts.reached": summaries.hosts(step.network, allowed=True),
        "hutch.hosts.refused": summaries.hosts(step.network, allowed=False),
        "process.exit.code": step.exit_code,
        "vcs.ref.head.revision": step.commit,
    }
    if step.model:
        return f"chat {step.model.name or ''}".rstrip(), attributes | _chat_attributes(
            step.model, with_content
        )
    if step.actor not in (Actor.AGENT, Actor.MODEL):
        return step.kind, attributes
    return f"execute_tool {step.kind}", attributes | {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": step.kind,
        "gen_ai.agent.name": step.actor_name,
        "gen_ai.tool.call.result": step.output if with_content else None,
    }


def _chat_attributes(turn: ModelTurn, with_content: bool) -> dict[str, Any]:
    attributes: dict[str, Any] = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": _PROVIDER_NAMES.get(turn.provider or "", turn.provider),
        "gen_ai.request.model": turn.name,
        "gen_ai.usage.input_tokens": turn.input_tokens or None,
        "gen_ai.usage.output_tokens": turn.output_tokens or None,
        "hutch.cost.usd": turn.usd,
    }
    if with_content and turn.prompt:
        attributes["gen_ai.input.messages"] = _message(turn.prompt, role="user")
    if with_content and turn.reply:
        reason = "tool_call" if turn.tool_calls else "stop"
        attributes["gen_ai.output.messages"] = _message(
            turn.reply, role="assistant", finish_reason=reason
        )
    return attributes


def _message(text: str, **fields: str) -> str:
    return json.dumps([{**fields, "parts": [{"type": "text", "content": text}]}])


def _hash_id(text: str, size: int) -> int:
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:size])


def _otlp(settings: dict[str, str]) -> SpanExporter:
    general = settings.get("OTEL_EXPORTER_OTLP_PROTOCOL")
    protocol = (
        "grpc" if settings.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", general) == "grpc" else "http"
    )
    try:
        module = import_module(f"opentelemetry.exporter.otlp.proto.{protocol}.trace_exporter")
    except ModuleNotFoundError:
        raise Unavailable(
            f"steps cannot be exported over {protocol}",
            hint=f"Install opentelemetry-exporter-otlp-proto-{protocol} beside Hutch.",
        ) from None
    exporter: SpanExporter = module.OTLPSpanExporter()
    return exporter
