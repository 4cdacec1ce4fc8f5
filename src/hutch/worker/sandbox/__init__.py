"""Processes in containers, on a real OCI runtime."""
