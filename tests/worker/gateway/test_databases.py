"""A real PostgreSQL behind the gateway, with psql and psycopg inside."""

import os
import sysconfig
from pathlib import Path
from urllib.parse import quote, urlsplit

import psycopg
import pytest

from hutch.core.config import Database, Mount
from hutch.errors import ConfigError
from hutch.worker.gateway.certificate_authority import Authority
from tests.support import eventually, fuzzing, servers

pytestmark = pytest.mark.slow

PASSWORD = "p@ss/wörd-of-shop"
LOGIN = f"shop:{quote(PASSWORD, '')}"
PSQL = 'psql "$ORDERS_URL" -XAtq'


@pytest.fixture(scope="module")
def server():
    """A server of its own, since TLS and a second kind of login are switched on."""
    with servers.postgres() as url, psycopg.connect(url, autocommit=True) as admin:
        data = Path(admin.execute("show data_directory").fetchone()[0])
        authority = Authority()
        (data / "server.key").touch(0o600)
        (data / "server.key").write_bytes(authority.issue("localhost"))
        os.chown(data / "server.key", data.stat().st_uid, -1)
        (data.parent / "root.pem").write_bytes(authority.certificate)
        rules = (data / "pg_hba.conf").read_text()
        (data / "pg_hba.conf").write_text(f"host all old 127.0.0.1/32 md5\n{rules}")
        for statement in (
            f"create role shop login superuser password '{PASSWORD}'",
            "set password_encryption = md5; create role old login password 'old'",
            "alter system set ssl_cert_file = 'server.key'",
            "alter system set ssl = on",
            "select pg_reload_conf()",
        ):
            admin.execute(statement)

        def offers_tls():
            with psycopg.connect(url) as connection:
                return connection.pgconn.ssl_in_use

        eventually(offers_tls)
        admin.port, admin.root = urlsplit(url).port, data.parent / "root.pem"
        yield admin


@pytest.fixture
def shop(bounded, server, monkeypatch):
    server.execute(
        """drop table if exists orders, vault;
        create table orders (id int); insert into orders values (1);
        create table vault (key text); insert into vault values ('hidden');
        create or replace function wipe() returns void language sql as 'delete from vault'"""
    )

    def create(*allow, login=LOGIN, host="127.0.0.1", query="", **more):
        monkeypatch.setenv("SHOP", f"postgresql://{login}@{host}:{server.port}/postgres?{query}")
        rules = Database(url="env://SHOP", allow=allow or ("select",), **more)
        packages = Mount(source=sysconfig.get_path("purelib"), to="/packages")
        return bounded(databases={"orders": rules}, mounts=(packages,))

    return create


def count(server, table):
    return server.execute(f"select count(*) from {table}").fetchone()[0]


def test_psql_works_within_the_rules_and_goes_on_after_a_refusal(shop, server):
    env = shop("select", "insert", tables=("orders",))
    script = """insert into orders values (2);
        delete from orders;
        select * from vault;
        select 1 \\; drop table orders;
        copy orders from stdin;
3
\\.
        select sum(id) from orders;
        """
    result = env.run(PSQL, input=script)
    assert result.stdout == "6\n"
    assert result.stderr.count("ERROR:  Hutch refused the statement") == 3
    assert [each.allowed for each in result.step.queries] == [True, False, False, False, True, True]
    assert (result.step.queries[1].database, result.step.queries[1].sql) == (
        "orders",
        "delete from orders;",
    )
    assert "delete is not allowed" in result.step.notes[0]


def test_the_password_the_database_and_the_server_stay_out_of_reach(shop, server):
    env = shop()
    assert "wörd" not in (url := env.run("echo $ORDERS_URL").stdout) and "%40" not in url
    other = env.run('psql "${ORDERS_URL%/*}/template1" -Xc "select 1"')
    assert "only the database postgres" in other.stderr
    assert env.run(f"pg_isready -h host.hutch.internal -p {server.port}").exit_code
    settings = env.run(f"PGOPTIONS='-c role=old' {PSQL} -c 'select current_user'")
    assert settings.stdout == "shop\n"


def test_an_ordinary_user_has_the_proxy_too(ordinary_user, shop, server):
    repo = ordinary_user.repo("shop")
    repo.write(".hutch/config.toml", '[databases.orders]\nurl = "env://SHOP"\n')
    url = {"SHOP": f"postgresql://{LOGIN}@127.0.0.1:{server.port}/postgres?sslmode=require"}
    repo.cli("trust", "--yes")
    name = repo.cli("create", env=url).stdout.strip()

    done = repo.cli("exec", name, "-c", f"{PSQL} -c 'delete from orders' -c 'table orders'")

    assert done.stdout == "1\n" and "delete is not allowed (allowed: select)" in done.stderr
    assert "refused sql on orders: delete from orders" in repo.cli("log", name).stdout


def test_a_read_only_database_stops_a_function_that_writes(shop, server):
    env = shop()
    result = env.run(f"{PSQL} -c 'begin read write' -c 'select wipe()' -c '\\dt' -c '\\d orders'")
    assert "read-only transaction" in result.stderr and result.stderr.count("ERROR") == 2
    assert "public|orders|table" in result.stdout and "id|integer" in result.stdout
    assert count(server, "vault") == 1


PSYCOPG = """
import os, threading, psycopg
from psycopg.errors import InsufficientPrivilege, QueryCanceled
from contextlib import contextmanager

@contextmanager
def raises(error):
    try:
        yield
    except error:
        return
    raise SystemExit("it was not refused")

with psycopg.connect(os.environ["ORDERS_URL"]) as db:
    for n in range(8):
        db.execute("insert into orders values (%s)", [n], prepare=True)
    db.commit()
    db.execute("insert into orders values (%s)", [100])
    with raises(InsufficientPrivilege):
        db.execute("delete from orders where id = %s", [1])
    db.rollback()
    with raises(InsufficientPrivilege), db.pipeline():
        db.execute("select %s::int", [1])
        db.execute("select * from vault where key = %s", ["a"])
        db.execute("insert into orders values (%s)", [100])
    db.rollback()
    done = threading.Event()
    def cancel():
        while not done.wait(0.2):
            db.cancel()
    canceller = threading.Thread(target=cancel)
    canceller.start()
    with raises(QueryCanceled):
        db.execute("select pg_sleep(100)")
    done.set()
    canceller.join()
    db.rollback()
    large = "é" * 2_000_000
    assert db.execute("select %s::text", [large], binary=True).fetchone() == (large,)
    print(len(db.execute("select * from orders, generate_series(1, 10000)").fetchall()))
"""


def test_psycopg_with_extended_queries_pipelines_and_cancelling(shop, server):
    env = shop("select", "insert", tables=("orders",))
    result = env.run(["python3", "-c", PSYCOPG], env={"PYTHONPATH": "/packages"}, timeout=90)
    assert (result.stdout, result.stderr) == ("90000\n", "")
    recorded = [each.sql for each in result.step.queries if each.allowed]
    assert recorded.count("insert into orders values ($1)") >= 8


def test_the_server_is_verified_as_the_url_says(shop, server):
    ask = f"{PSQL} -c 'select ssl from pg_stat_ssl where pid = pg_backend_pid()'"
    verified = f"sslmode=verify-full&sslrootcert={server.root}"
    assert shop(host="localhost", query=verified).run(ask).stdout == "t\n"
    assert shop(query="sslmode=disable", login="old:old").run(ask).stdout == "f\n"
    assert "certificate verify failed" in shop(query=verified).run(ask).stderr
    untrusted = shop(host="localhost", query="sslmode=verify-ca")
    assert "certificate verify failed" in untrusted.run(ask).stderr


def test_a_wrong_url_or_password_is_explained(shop):
    assert "password authentication failed" in shop(login="shop:wrong").run(PSQL).stderr
    with pytest.raises(ConfigError, match="database orders has an unknown sslmode") as raised:
        shop(query="sslmode=sometimes")
    assert "wörd" not in str(raised.value)


FUZZ = """
import os, socket, urllib.parse
from contextlib import suppress
from damage import damaged
def message(kind, body):
    return kind + (len(body) + 4).to_bytes(4, "big") + body
hello = message(b"", b"\\0\\3\\0\\0user\\0shop\\0\\0")
talk = message(b"Q", b"delete from orders\\0") + message(b"P", b"\\0delete from orders\\0\\0\\0")
talk += message(b"B", bytes(8)) + message(b"E", bytes(5)) + message(b"F", bytes(10))
host = urllib.parse.urlsplit(os.environ["ORDERS_URL"]).hostname
for data in damaged(hello + talk + message(b"S", b""), 60):
    with suppress(OSError), socket.create_connection((host, 5432)) as stream:
        stream.sendall(data)
        stream.shutdown(socket.SHUT_WR)
        while stream.recv(65536):
            pass
"""


def test_malformed_messages_end_only_their_own_connection(shop, server, home):
    env = shop("select", "insert")
    env.write("damage.py", Path(fuzzing.__file__).read_text())
    assert env.run(["python3", "-c", FUZZ], timeout=200).exit_code == 0
    assert env.run(f"{PSQL} -c 'select count(*) from orders'").stdout == "1\n"
    assert f"a connection of {env.id}" not in (home / "worker" / "worker.log").read_text()
