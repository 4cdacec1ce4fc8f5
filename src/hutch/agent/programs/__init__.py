"""Installing an agent's program in an environment, whatever its image."""
