"""The OpenTelemetry variables that a client passes to the link, which does the exporting."""

import os
import time
from collections.abc import Mapping

SINCE = "HUTCH_OTEL_SINCE"
"""Steps from before this time are not exported."""
STARTED = time.time()

_ENDPOINTS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")


def link_variables() -> dict[str, str]:
    """What the link needs to export steps from now on. Empty if nothing is to be exported."""
    settings = export_settings(os.environ)
    return {**settings, SINCE: str(STARTED)} if settings else {}


def export_settings(variables: Mapping[str, str]) -> dict[str, str]:
    """The `OTEL_` variables, or none if they do not ask for traces over OTLP."""
    found = {name: variables[name] for name in variables if name.startswith("OTEL_")}
    found = {name: value for name, value in found.items() if value}
    if found.get("OTEL_SDK_DISABLED", "").lower() == "true":
        return {}
    if exporters := found.get("OTEL_TRACES_EXPORTER"):
        return found if "otlp" in exporters.lower().replace(" ", "").split(",") else {}
    return found if any(name in found for name in _ENDPOINTS) else {}
