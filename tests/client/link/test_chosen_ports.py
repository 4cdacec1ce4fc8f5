import socket

import pytest

from hutch.core.records import Actor, Caller
from hutch.errors import InvalidInput, NotFound, Refused, Unavailable
from tests.support import eventually
from tests.support.servers import accepts, free_port
from tests.support.web import fetch


@pytest.fixture
def create(project, busybox_tar):
    def create(name):
        env = project.create(name=name, image=f"rootfs:{busybox_tar}")
        env.write("index.html", name)
        return env

    yield create
    for env in project.environments():
        env.delete(force=True)


def test_a_number_belongs_to_one_environment_at_a_time(create, cli):
    one, two, port = create("one"), create("two"), free_port()
    serve = f"httpd -f -p {port}"
    one.start(serve, ports=[port])
    assert cli("ports", "one", "--same", "--json").json() == [{"port": port, "host_port": port}]
    assert eventually(lambda: fetch(port)) == "one"
    assert one.fork().ports() == {}

    taken = cli("exec", "two", "--background", "--port", f"{port}:80", "-c", serve, check=False)
    assert taken.returncode == 125 and f"`hutch ports one --remove {port}`" in taken.stderr
    assert "taken by the environment one" in taken.stderr and not two.processes()

    one.stop()
    assert one.ports() == {}
    one.start(serve, ports=[port])
    assert one.ports() == {port: port}
    one.stop()
    one.ports()
    two.start(serve, ports={port: port})
    one.start(serve, ports=[port])
    assert eventually(lambda: fetch(port)) == "two"
    assert eventually(lambda: fetch(one.ports()[port])) == "one"
    two.delete(force=True)
    assert eventually(lambda: not accepts(port))
    assert create("two").ports() == {} and one.ports()[port] != port


def test_a_refused_choice_changes_nothing(create):
    env, first, second = create("web"), free_port(), free_port()
    env.run("httpd -p 80")
    assert env.forward({80: first, 81: second}) == {80: first, 81: second}
    assert env.forward({80: second, 81: first}) == {80: second, 81: first}
    assert fetch(second) == "web"

    with socket.create_server(("127.0.0.1", 0)) as other:
        taken = other.getsockname()[1]
        with pytest.raises(Unavailable, match="taken by another program"):
            env.forward({80: first, 82: taken}, remove=[81])
    for wrong in ({80: 0}, [65536], ["80"], [True], 80, {80: first, 81: first}):
        with pytest.raises(InvalidInput):
            env.forward(wrong)
    with pytest.raises(NotFound, match="port 99 of web is not forwarded"):
        env.forward(remove=[80, 99])
    with pytest.raises(Refused):
        env.acting_as(Caller(Actor.AGENT)).forward([82])

    assert env.ports() == {80: second, 81: first} and fetch(second) == "web"
    assert env.forward(remove=[80]) == {81: first} and not accepts(second)


def test_a_choice_outlives_the_worker_and_the_link(own_home, create, cli):
    env, port = create("web"), free_port()
    cli("ports", "web", "--add", f"{port}:80")
    cli("worker", "stop")
    assert not accepts(port)

    cli("exec", "web", "--", "httpd", "-p", "80")

    assert eventually(lambda: fetch(port)) == "web"
    assert cli("ports", env.id, "--add", "localhost:80", check=False).returncode == 2
