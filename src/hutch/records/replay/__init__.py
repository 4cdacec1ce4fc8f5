"""Running recorded steps again in a clean environment."""
