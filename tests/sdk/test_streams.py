"""A long-lived connection to a command that speaks a protocol."""

from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

import pytest

from hutch.core.streams import Stream
from hutch.sdk.commands import make_command, run_stream
from hutch.sdk.environment import connection_of

ECHO = 'echo log >&2; while read -r line; do echo "$line" > last.txt; echo "got $line"; done'


@pytest.mark.parametrize("is_cancelled", [False, True])
def test_a_stream_holds_up_no_step_and_is_not_recorded(env, is_cancelled):
    sent, received, calls = SimpleQueue(), SimpleQueue(), []
    with ThreadPoolExecutor() as pool:
        running = pool.submit(
            run_stream,
            connection_of(env),
            make_command(ECHO),
            iter(sent.get, None),
            lambda stream, data: stream is Stream.DATA and received.put(data),
            on_start=calls.append,
        )
        try:
            for word in (b"first", b"second"):
                sent.put(word + b"\n")
                assert received.get(timeout=60) == b"got %b\n" % word
                assert env.run("cat last.txt").stdout_bytes == word + b"\n"
            if is_cancelled:
                calls[0].cancel()
                running.result()
        finally:
            sent.put(None)
    step = running.result()
    assert (step.output, step.ended_by) == ("log\n", "cancel" if is_cancelled else None)
    assert [env.attachment(step.step, name) for name in ("stdin", "stdout")] == [b"", b""]
    assert [(each.kind, each.actor) for each in env.log() if each.files] == 2 * [
        ("terminal", "user")
    ]
