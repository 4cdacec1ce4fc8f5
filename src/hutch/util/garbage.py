"""Tuning Python's garbage collector, for processes that Hutch owns. The SDK never calls this."""

import atexit
import gc


def collect_less_often() -> None:
    """Imports make many objects and little garbage, and the collection at exit frees nothing."""
    gc.set_threshold(50_000, 20)
    atexit.register(gc.freeze)
