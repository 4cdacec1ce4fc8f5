"""Running an editor's agent inside an environment, over the Agent Client Protocol."""
