"""Environments as the sandboxes of the OpenAI Agents SDK."""

from hutch.adapters._extras import needs_extra

with needs_extra("openai_agents"):
    from hutch.adapters.openai_agents.client import HutchSandboxClient
    from hutch.adapters.openai_agents.session import HutchSessionState

__all__ = ["HutchSandboxClient", "HutchSessionState"]
