"""Services: side containers with their own layers and network. Their data is part of every step."""

from hutch.worker.environments.services.group import Services

__all__ = ["Services"]
