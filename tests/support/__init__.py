"""Fixtures, images, programs and servers that the tests and the benchmarks share."""

import time


def eventually(check, seconds=60, pause=0.03):
    """The first true value of `check()`, which may also fail an assertion meanwhile."""
    deadline = time.monotonic() + seconds
    while True:
        late = time.monotonic() > deadline
        try:
            if value := check():
                return value
        except AssertionError:
            if late:
                raise
        assert not late, f"still {value!r} after {seconds} s"
        time.sleep(pause)
