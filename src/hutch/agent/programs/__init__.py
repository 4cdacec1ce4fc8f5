"""Bringing an agent's program into an environment, whatever its image."""

from hutch.agent.programs.install import bring_program

__all__ = ["bring_program"]
