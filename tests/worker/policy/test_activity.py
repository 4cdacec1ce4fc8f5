import pytest

from hutch.core.records import MOST_LISTED, NetworkAttempt
from hutch.worker.policy.activity import Recorder


@pytest.mark.parametrize(("room", "omitted"), [(2, {}), (1, {"network": 1}), (0, {"network": 2})])
def test_refusals_are_listed_however_many_hosts_were_allowed_before(room, omitted):
    recorder = Recorder(str)
    for number in range(MOST_LISTED - room):
        recorder.attempt(NetworkAttempt(f"{number}.test", 443, allowed=True))
    for host in ("a.test", "b.test", "a.test"):
        recorder.attempt(NetworkAttempt(host, 443, allowed=False))

    activity = recorder.drain()

    refused = [(each.host, each.count) for each in activity.network if not each.allowed]
    assert refused == [("a.test", 2), ("b.test", 1)]
    assert (len(activity.network), activity.omitted) == (MOST_LISTED, omitted)
