"""Hutch as a sandbox of Inspect AI, which finds it as `sandbox="hutch"`."""

from hutch.adapters._extras import needs_extra

with needs_extra("inspect_ai"):
    from hutch.adapters.inspect_ai.sandbox import HutchSandboxEnvironment

__all__ = ["HutchSandboxEnvironment"]
