"""Connections to workers, and to one environment on a worker."""
