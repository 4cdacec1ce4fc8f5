"""The tools that a model sees, whether it comes over MCP or runs in Hutch's own loop."""
