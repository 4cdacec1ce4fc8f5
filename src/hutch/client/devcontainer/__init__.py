"""Fetching a dev container's features, and merging them and its image's label into a config."""
