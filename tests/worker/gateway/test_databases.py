"""A real PostgreSQL behind the gateway, with psql and psycopg inside."""

import base64
import hashlib
import hmac
import os
import sysconfig
from pathlib import Path
from urllib.parse import quote, urlsplit

import psycopg
import pytest

from hutch.core.config import Database, Mount
from hutch.errors import ConfigError
from hutch.worker.gateway.certificate_authority import Authority
from tests.support import eventually, fuzzing, poolers, servers, tools
from tests.support.cache import run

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
        (data / "pg_hba.conf").write_text(
            f"host all old 127.0.0.1/32 md5\nhostssl all holder 127.0.0.1/32 cert\n"
            f"hostssl all plain all reject\nhost all plain all trust\n{rules}"
        )
        run(
            *("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"),
            *("-subj", "/CN=holder", "-passout", "pass:sesame"),
            *("-keyout", data.parent / "holder.key", "-out", data.parent / "holder.crt"),
        )
        for statement in (
            f"create role shop login superuser password '{PASSWORD}'",
            "create role plain login",
            "create role holder login; create role pooled login superuser password 'pooled'",
            "set password_encryption = md5; create role old login password 'old'",
            "alter system set ssl_cert_file = 'server.key'",
            f"alter system set ssl_ca_file = '{data.parent}/holder.crt'",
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


@pytest.fixture(params=["direct", "pooled"])
def route(request, server):
    """How `shop` reaches the server."""
    if request.param == "direct":
        yield {"login": "pooled:pooled", "port": server.port}
    else:
        with poolers.pgbouncer(server.port, "pooled", "pooled") as port:
            yield {"login": "pooled:pooled", "port": port}


@pytest.fixture
def shop(bounded, server, monkeypatch):
    server.execute(
        """drop table if exists orders, vault cascade;
        create table orders (id int); insert into orders values (1);
        create table vault (key text); insert into vault values ('hidden');
        create or replace function wipe() returns void language sql as 'delete from vault'"""
    )

    def create(
        *allow, login=LOGIN, host="127.0.0.1", port=server.port, query="", mounts=(), **more
    ):
        monkeypatch.setenv("SHOP", f"postgresql://{login}@{host}:{port}/postgres?{query}")
        rules = Database(url="env://SHOP", allow=allow or ("select",), **more)
        packages = Mount(source=sysconfig.get_path("purelib"), to="/packages")
        return bounded(databases={"orders": rules}, mounts=(packages, *mounts))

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
    untrusted = shop(host="localhost", query="sslrootcert=system")
    assert "certificate verify failed" in untrusted.run(ask).stderr
    # What psql does with the default mode: it uses no TLS with a server that it cannot verify.
    other_root = f"sslrootcert={server.root.parent}/holder.crt"
    assert shop(query=other_root).run(ask).stdout == "f\n"
    assert shop(login="plain").run(ask).stdout == "f\n"


def test_channel_binding_and_client_certificates_work_as_in_libpq(shop, server):
    ask, folder = f"{PSQL} -c 'select current_user'", server.root.parent
    assert shop(query="ssl=true&channel_binding=require").run(ask).stdout == "shop\n"
    unbound = shop(query="channel_binding=require", login="old:old")
    assert "channel_binding=require, but" in unbound.run(ask).stderr
    files = f"sslcert={folder}/holder.crt&sslkey={folder}/holder.key&sslpassword=sesame"
    assert shop(login="holder", query=files).run(ask).stdout == "holder\n"


def test_too_few_scram_iterations_are_named(shop, server):
    salted = hashlib.pbkdf2_hmac("sha256", b"weak", salt := bytes(16), 100)
    client, own = (hmac.digest(salted, key, "sha256") for key in (b"Client Key", b"Server Key"))
    parts = [
        base64.b64encode(each).decode() for each in (salt, hashlib.sha256(client).digest(), own)
    ]
    server.execute("create role weak login password 'SCRAM-SHA-256$100:{}${}:{}'".format(*parts))
    assert "stored with scram_iterations = 100" in shop(login="weak:weak").run(PSQL).stderr


def run_program(env, name, *argv):
    """Runs a program of `database_clients` inside, and returns what it printed."""
    env.write(name, (Path(__file__).with_name("database_clients") / name).read_text())
    interpreter = "node" if name.endswith(".js") else "python3"
    variables = {"PYTHONPATH": "/packages", "NODE_PATH": "/pg/node_modules"}
    result = env.run([interpreter, name, *argv], env=variables, timeout=150)
    assert result.exit_code == 0, result.stderr
    return result.stdout


def test_no_sequence_leaves_a_read_only_transaction(shop, server, route):
    server.execute(
        """create or replace function unlock() returns text language sql
        as $$ select set_config('default_transaction_read_only', 'off', false) $$;
        create or replace function force() returns int language plpgsql as
        'begin reset transaction_read_only; delete from vault; return 1; end';
        create or replace function force_and_lock() returns text language sql
        as $$ select force(); select set_config('transaction_read_only', 'on', true) $$;
        create or replace function planned() returns int immutable language plpgsql
        as 'begin return force(); end';
        create or replace function hold() returns int language plpgsql as
        $$ begin execute 'declare hidden cursor with hold for select force()'; return 1; end $$;
        create or replace function swap(query text) returns int language plpgsql as $$
        declare copied text := (select statement from pg_cursors where name = 'mine');
        begin
            execute 'close mine';
            execute coalesce(
                'declare mine cursor with hold for ' || query,
                copied || '; close mine; declare mine cursor with hold for select force()'
            );
            return 1;
        end $$;
        drop domain if exists checked; create domain checked as int check (force() = 1)"""
    )
    env = shop(**route)
    escape = "BEGIN; RESET transaction_read_only; SELECT wipe(); COMMIT"
    refused = env.run(f"{PSQL} -c '{escape}'").stderr
    assert count(server, "vault") == 1 and "cannot be reset" in refused
    forced = env.run(f"{PSQL} -c 'select force()'")
    assert count(server, "vault") == 1 and "Hutch stopped the transaction" in forced.stderr
    for sql in ("select hold()", "declare c cursor with hold for select hold()"):
        held = env.run(f"{PSQL} -c '{sql}'")
        assert count(server, "vault") == 1 and "declared a cursor WITH HOLD" in held.stderr
    assert int(run_program(env, "sequences.py")) > 50
    assert count(server, "vault") == 1
    assert "LINE 1: select 1; select nothing\n" + " " * 25 + "^" in (
        env.run(f"{PSQL} -c 'select 1; select nothing'").stderr
    )
    # The pooler's next client gets the same session, and can write.
    with psycopg.connect(f"postgresql://pooled:pooled@127.0.0.1:{route['port']}/postgres") as other:
        other.execute("select wipe()")


def test_a_failed_parse_does_not_change_what_is_recorded(shop):
    env = shop("select", "insert")
    assert run_program(env, "failed_parses.py") == "real\n" * 4
    recorded = [each.sql for each in env.log()[-1].queries]
    first, *pipelined, prepare, execute = recorded[:-3]
    assert recorded[-3:] == ["copy orders from stdin", prepare, 'EXECUTE "a"']
    real = "select 'real'"
    assert (first, prepare, execute) == (real, f'PREPARE "a" AS {real}', "execute a")
    # The server's answer may or may not have come before the Bind.
    assert pipelined in ([real], [prepare, "PREPARE \"a\" AS select 'unanswered'", 'EXECUTE "a"'])


def test_a_name_without_a_schema_is_in_public_whatever_the_role_says(shop, server, route):
    server.execute(
        """create schema if not exists pooled; drop table if exists pooled.orders;
        create table pooled.orders as select 'hidden' as id"""
    )
    try:
        env = shop("select", "insert", "create", "drop", tables=("orders", "by_id"), **route)
        script = (
            "table orders; reset all \\; table orders; select id from orders where id = 1 \\gdesc"
        )
        assert env.run(PSQL, input=script).stdout == "1\n1\nid|integer\n"
        assert run_program(env, "writes.py") == "[1, 2, 3, 4]\n"
        schemas = "select schemaname from pg_indexes where indexname = 'by_id'"
        env.run(PSQL, input="create index concurrently by_id on orders (id)")
        assert server.execute(schemas).fetchall() == [("public",)]
        server.execute("create index by_id on pooled.orders (id)")
        env.run(PSQL, input="drop index concurrently if exists by_id")
        assert server.execute(schemas).fetchall() == [("pooled",)]
    finally:
        server.execute("drop schema pooled cascade")


SCHEMA = """
drop schema if exists app cascade; create schema app;
create type app.mood as enum ('good', 'bad'); create type app.pair as (a int, b text);
create domain app.price as numeric check (value > 0); create type app.span as range (subtype = int);
create table app.items (
    id int generated always as identity primary key, number serial unique, name text collate "C",
    mood app.mood default 'good', price app.price, pair app.pair, tags text[], check (id > 0));
create table app.lines (item int references app.items, day date) partition by range (day);
create table app.all_lines partition of app.lines default;
create index on app.items (lower(name)) where id > 1; comment on table app.items is 'For sale';
create view app.names as select name from app.items;
create materialized view app.counted as select count(*) from app.items;
create function app.touch() returns trigger language plpgsql as 'begin return new; end';
create trigger touch before update on app.items for each row execute function app.touch();
create aggregate app.total (int) (sfunc = int4pl, stype = int);
create policy own on app.items using (true); create statistics app.both on id, name from app.items;
grant select on app.items to old; insert into app.items (name, pair) values ('pen', (1, 'a'));
"""


def test_what_real_clients_send_passes(shop, server):
    server.execute(SCHEMA)
    env = shop(mounts=(Mount(source=str(tools.tool_folder("pg")), to="/pg"),))

    def refused():
        return [(q.reason, q.sql) for step in env.log() for q in step.queries if not q.allowed]

    script = r"""\d+ app.* \dt+ app.* \di+ app.* \df+ app.* \dT+ app.* \dD app.* \dp app.*
        \da app.* \dP app.* \dX app.* \d \l+ \du \dx \dn+ \sf app.touch"""
    described = env.run(PSQL, input=script)
    dump = env.run('pg_dump "$ORDERS_URL"')
    assert not refused()
    assert "app.mood" in described.stdout and not described.stderr
    direct = run("pg_dump", f"postgresql://{LOGIN}@127.0.0.1:{server.port}/postgres")
    assert without_keys(dump.stdout) == without_keys(direct) and "1\tpen" in dump.stdout
    assert run_program(env, "drivers.py") == "asyncpg\nsqlalchemy\ndjango\n"
    assert run_program(env, "driver.js") == "pen 3 42501\n"
    assert [reason for reason, _ in refused()] == ["delete is not allowed (allowed: select)"]
    assert not any(each.sql.startswith("EXECUTE") for each in env.log()[-1].queries)


def without_keys(dump):
    """Each dump has a random key for psql's restricted mode."""
    return [line for line in dump.splitlines() if "restrict " not in line]


def test_listed_tables_can_be_dumped_and_large_messages_get_an_answer(shop, server):
    env = shop(tables=("orders", "pg_catalog.*"))
    dump = env.run('pg_dump "$ORDERS_URL" -t orders')
    assert "COPY public.orders (id) FROM stdin;\n1\n" in dump.stdout, dump.stderr
    assert "vault is not among" in env.run('pg_dump "$ORDERS_URL" -t vault').stderr
    assert run_program(env, "large.py") == "17000000\n"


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
