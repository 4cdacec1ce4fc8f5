"""Sending steps to an OpenTelemetry collector, if the standard variables name one.

The link does the sending, so that no call waits for a collector and detached work is covered.
"""

import os
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hutch.client.git.repository import Repository
    from hutch.client.link.spans import Exporter
    from hutch.core.environments import Summary
    from hutch.wire.connection import Connection

_SINCE = "HUTCH_OTEL_SINCE"
_ENDPOINTS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
_LOADED = time.time()
_exporter: "Exporter | None" = None


def link_variables() -> dict[str, str]:
    """What the link needs to export the steps from now on. Empty if nothing is to be sent."""
    settings = _settings(os.environ)
    return {**settings, _SINCE: str(_LOADED)} if settings else {}


def adopt(variables: Mapping[str, str]) -> None:
    """Take over the settings of a newer client, in a link that is running already."""
    if _settings(variables) != _settings(os.environ):
        for name in [name for name in os.environ if name.startswith("OTEL_")]:
            del os.environ[name]
        os.environ.update(variables)


def export_steps(
    repository: "Repository", connection: "Connection", before: "Summary | None", now: "Summary"
) -> None:
    global _exporter
    if not (settings := _settings(os.environ)):
        return
    if _exporter is None or _exporter.settings != settings:
        from hutch.client.link.spans import Exporter

        flush()
        _exporter = Exporter(settings, since=float(os.environ.get(_SINCE, _LOADED)))
    _exporter.catch_up(repository, connection, now)


def flush() -> None:
    """Send what is waiting."""
    global _exporter
    if _exporter:
        _exporter.close()
    _exporter = None


def _settings(variables: Mapping[str, str]) -> dict[str, str]:
    found = {name: value for name, value in variables.items() if name.startswith("OTEL_") and value}
    if found.get("OTEL_SDK_DISABLED", "").lower() == "true":
        return {}
    if exporters := found.get("OTEL_TRACES_EXPORTER"):
        return found if "otlp" in exporters.lower().replace(" ", "").split(",") else {}
    return found if any(name in found for name in _ENDPOINTS) else {}
