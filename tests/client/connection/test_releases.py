"""The local worker and the link of another release. The conformance suite covers runners."""

from contextlib import closing

import pytest

from hutch.client.link.control import Link
from hutch.core.version import VERSION
from hutch.errors import InvalidInput, Unavailable
from hutch.wire.connection import Connection
from hutch.wire.local import reach_worker
from hutch.wire.messages import environments
from hutch.wire.messages.base import PROTOCOL
from tests.support import eventually
from tests.support.processes import is_alive
from tests.support.releases import earlier_release, next_release


@pytest.fixture(scope="module", params=[earlier_release, next_release])
def other(request, tmp_path_factory):
    return request.param(tmp_path_factory.mktemp("release"))


def status(cli):
    return cli("worker", "status", "--json").json()


def test_an_idle_worker_and_link_are_replaced(own_home, other, repo, cli):
    name = other.cli("create", cwd=repo.path).stdout.strip()
    other.cli("exec", name, "-c", "echo old >file; echo old >/outside", cwd=repo.path)
    before = status(cli)
    assert (before["version"], before["protocol"]) != (VERSION, PROTOCOL)

    assert cli("exec", name, "-c", "echo new >>file; cat /outside").stdout == "old\n"

    after = status(cli)
    assert (after["version"], after["protocol"]) == (VERSION, PROTOCOL)
    assert after["link_pid"] not in (None, before["link_pid"])
    eventually(lambda: not is_alive(before["pid"]) and not is_alive(before["link_pid"]))
    eventually(lambda: repo.git("show", f"hutch/{name}:file") == "old\nnew")


def test_a_link_of_this_release_is_kept(own_home, cli):
    cli("list")
    before = status(cli)

    Link(own_home).replace_other_release()
    cli("list")

    assert status(cli) == before


def test_the_program_of_another_release_is_told_to_restart(own_home, monkeypatch):
    with closing(Connection(reach_worker(own_home / "worker"))) as connection:
        monkeypatch.setattr("hutch.wire.connection.PROTOCOL", PROTOCOL - 1)
        with pytest.raises(Unavailable, match="restart the program"):
            connection.call(environments.ListEnvironments(project="any"))


def test_a_request_with_an_unknown_field_is_refused(own_home):
    class ListEnvironments(environments.ListEnvironments, frozen=True, kw_only=True):
        user: str

    with (
        closing(Connection(reach_worker(own_home / "worker"))) as connection,
        pytest.raises(InvalidInput, match=r"unknown field, ListEnvironments\.user"),
    ):
        connection.call(ListEnvironments(project="any", user="nobody"))
