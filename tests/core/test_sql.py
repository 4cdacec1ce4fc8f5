"""Checking SQL, by examples and against what a real server would have done."""

import random
from contextlib import suppress

import psycopg
import pytest

from hutch.core.config import Database
from hutch.core.records import Query
from hutch.core.sql import OPERATIONS
from hutch.core.sql.policy import refusal
from hutch.core.sql.reads import is_surely_a_read
from hutch.records.effects import outside_writes
from tests.support.sample_records import step

SHOP = Database(url="", allow=("select", "insert"), tables=("orders", "sales.*"))
EVERYTHING = Database(url="", allow=OPERATIONS, tables=("orders", "notes"))


@pytest.mark.parametrize(
    "sql",
    [
        "",
        "SELECT * FROM Orders o JOIN public.orders p USING (id) WHERE o.id = $1 LIMIT 5;",
        'select "id" from "orders", sales.leads',
        "select 'from vault', $a$ ; drop table x $a$, E'\\' ; --' /* ; /* x */ from vault */",
        "with vault as (select 1) select * from vault",
        "with recursive t(n) as (values (1) union all select n + 1 from t) select * from t",
        "insert into orders (id) values (1) on conflict do nothing returning id",
        "begin isolation level serializable; savepoint a; rollback to a; commit",
        "set timezone to 'UTC'; set local statement_timeout = 500; show server_version",
        "set names 'utf8'; select set_config('TimeZone', $1, false)",
        "explain (analyze, format json) select count(*) filter (where id > 1) from orders",
        "prepare p (int) as select * from orders where id = $1; execute p(1); deallocate p",
        'declare "c" no scroll cursor for table orders; fetch forward 10 from "c"; close "c"',
        "copy orders (id) from stdin with (format csv, header true)",
        "copy (select id from orders) to stdout with (format csv)",
        "select * from generate_series(1, 3), lateral unnest(array[1]) u, (table orders) t",
        "select note::jsonb -> 'a' ->> 0, now() - interval '1 day', id::text ~* 'x' from orders",
        "select pg_catalog.version(), pg_sleep(0), t.oid from pg_catalog.pg_type t",
        "select pg_catalog.pg_attribute.attname from pg_catalog.pg_attribute",
        "select u.id from orders a join orders b using (id) as u where u.id = any($1::int[])",
        "insert into orders overriding system value select o.table, o.from from orders o",
        "select array[]::int[], o.id from (select 1) o where o.id = any($1::oid[])",
        "reset all; reset timezone; lock table orders, sales.leads in access share mode",
        "select pg_catalog.set_config('search_path', '', false); set search_path = public",
    ],
)
def test_what_is_allowed(sql):
    assert refusal(sql, SHOP) is None


@pytest.mark.parametrize(
    ("sql", "reason"),
    [
        ("delete from orders", "delete is not allowed"),
        ("select 1; update orders set id = 1", "update is not allowed"),
        ("with d as (delete from orders returning *) select * from d", "delete"),
        ("insert into orders values (1) on conflict (id) do update set id = 2", "update"),
        ("merge into orders o using orders p on true when matched then delete", "delete"),
        ("explain analyze delete from orders", "delete"),
        ("prepare p as delete from orders", "delete"),
        ("select * into copied from orders", "create"),
        ("select * from orders for update", "update"),
        ("truncate orders", "truncate"),
        ("select setval('orders_id_seq', 1)", "update"),
        ("select * from vault", "vault is not among"),
        ('select * from "Orders"', "Orders is not among"),
        ("select * from other.orders", "other.orders is not among"),
        ("select (select 1 from vault) from orders", "vault"),
        ("select * from orders where id in (table vault)", "vault"),
        ("select * from only vault", "vault"),
        ("select * from only (vault)", "cannot be judged"),
        ("with vault as (select * from vault) select * from vault", "vault"),
        ("with a as (select * from vault), vault as (select 1) select * from a", "vault"),
        ("with vault as (select 1) insert into vault values (1)", "vault"),
        ("select * from (with vault as (select 1) select 1) a, vault", "vault"),
        ("select '\\', * from vault --'", "vault"),
        ("select 1 --\r, * from vault", "vault"),
        ("select E'a'\n'\\'', * from vault --'", "cannot be judged"),
        ('select * from U&"\\0076ault"', "cannot be judged"),
        ("copy vault to stdout", "vault"),
        ("copy orders to program 'true'", "COPY"),
        ("copy (select 1) to '/tmp/x'", "COPY"),
        ("select * from pg_authid", "pg_authid"),
        ("select query_to_xml('table vault', true, true, '')", "query_to_xml"),
        ("select ('table vault'::text).ts_stat", "ts_stat"),
        ("select pg_catalog.\"pg_read_file\"('x')", "pg_read_file"),
        ("select set_config('search_path', 'other', false)", "set_config"),
        ("set search_path to other", "search_path"),
        ("select set_config('timezone' || '', 'UTC', false)", "set_config"),
        ("set names 'sjis'", "client_encoding"),
        ("set role postgres", "role"),
        ('select 1 as "x using ( a ) as " from vault " "', "vault"),
        ('select * from "orders [ ]"', "not among"),
        ("reset role", "cannot be reset"),
        ('reset "Transaction_Read_Only"', "cannot be reset"),
        ("select set_config('search_path', '' || 'other', false)", "set_config"),
        ("select ('x'::text).pg_read_file.length", "pg_read_file"),
        ("select brin_summarize_new_values('an_index')", "brin_summarize_new_values"),
        ("select subconninfo from pg_subscription", "pg_subscription"),
        ("lock orders", "ACCESS SHARE"),
        ("lock table orders, vault in access share mode", "vault"),
        pytest.param("select 1" + ", 1" * 50_000, "more than 100,000 tokens", id="long"),
        ("set standard_conforming_strings = off", "standard_conforming_strings"),
        ("set client_encoding to 'SJIS'", "client_encoding"),
        ("do $$ begin delete from orders; end $$", "cannot be judged"),
        ("call anything()", "cannot be judged"),
        ("grant all on vault to public", "cannot be judged"),
        ("commit prepared 'x'", "cannot be judged"),
        ("selec 1 frm", "cannot be judged"),
    ],
)
def test_what_is_refused(sql, reason):
    assert reason in refusal(sql, SHOP)


@pytest.mark.parametrize(
    ("sql", "allowed"),
    [
        ("create table notes (id int primary key references orders on delete cascade)", True),
        ("alter table notes add column a text, drop column b", True),
        ("create index by_id on notes (id)", True),
        ("drop table if exists notes", True),
        ("merge into notes n using orders o on true when matched then update set id = 1", True),
        ("create table notes (like vault)", False),
        ("create table notes () inherits (vault)", False),
        ("create table notes partition of vault default", False),
        ("create table notes (id int references vault)", False),
        ("create view notes as select * from vault", False),
        ("create table notes as table vault", False),
        ("create index by_id on vault (id)", False),
        ("alter table vault rename to notes", False),
        ("alter table notes rename to vault", False),
        ("alter table notes inherit vault", False),
        ("alter table notes attach partition vault default", False),
        ("drop table notes, vault", False),
        ("truncate notes, vault", False),
        ("truncate notes cascade", False),
        ("delete from notes using vault", False),
        ("delete from notes using (table vault) as v", False),
        ("update notes set id = v.id from vault v", False),
        ("create function f() returns int as 'select 1' language sql", False),
        ("drop schema public", False),
    ],
)
def test_definitions_stay_within_the_tables(sql, allowed):
    assert (refusal(sql, EVERYTHING) is None) is allowed


def test_with_no_list_of_tables_logins_and_settings_stay_out_of_reach():
    rules = Database(url="", allow=("select", "update"))
    assert refusal("select * from anything, pg_catalog.pg_class", rules) is None
    assert refusal("select * from pg_shadow", rules)
    assert refusal("update pg_settings set setting = 'off'", rules)


def test_writing_does_not_bring_reading_with_it():
    rules = Database(url="", allow=("insert",))
    assert refusal("insert into orders values (1)", rules) is None
    assert refusal("insert into orders select * from orders", rules)
    assert refusal("insert into orders values (1) returning *", rules)


_GRAMMAR = {
    "S": "Q | Q | Q ; S | explain analyze Q | W | with N as ( Q ) W"
    " | with N as ( W returning id ) Q",
    "W": "insert into N Q | delete from N | update N set id = E | insert into N values ( E )"
    " | insert into N as a values ( 1 ) on conflict ( id ) do update set id = E",
    "Q": "select E | select E from F | select E from F | table N | values ( E ) | ( Q ) union ( Q )"
    " | with N as ( Q ) select id from F | with recursive N ( id ) as ( Q ) , N as ( Q ) table N"
    " | select E from F order by E limit E | select E from F where exists ( Q ) | ( Q )"
    " | with N as ( Q ) ( Q ) union all table N | select distinct on ( E ) 1 from F for share",
    "F": "N | N | N a | only N | N * | ( Q ) b | F , F | F cross join F | ( N c join N d on E = 1 )"
    " | lateral ( Q ) e | unnest ( array ( Q ) ) f | rows from ( abs ( E ) ) | public . N"
    " | N tablesample system ( E )",
    "E": "1 | 1 | 1 | ( Q ) | length ( '\\' ) | length ( E'\\'' ) | length ( $a$ $$ ' $a$ ) | E + E"
    " | ( array [ 1 ] ) [ E ] | /* ' /* */ */ E | -- '\n E | cast ( E as int ) | coalesce ( E , E )"
    " | case when 1 in ( Q ) then E end | length ( substring ( 'a' from E for E ) )",
    "N": 'orders | orders | orders | ORDERS | vault | "vault"',
}


def _expand(symbol, chance, depth=0):
    if symbol not in _GRAMMAR:
        return symbol
    choices = _GRAMMAR[symbol].split(" | ")
    words = chance.choice(choices[:3] if depth > 3 else choices).split(" ")
    return " ".join(_expand(word, chance, depth + 1) for word in words)


def test_what_passes_needs_no_right_beyond_the_rules(postgres):
    """The oracle is a real server, with a role that has just those rights."""
    chance, ran = random.Random(5), 0
    with psycopg.connect(postgres) as connection, connection.transaction(force_rollback=True):
        connection.execute(
            "create schema judged; set local search_path = judged; create role judged;"
            "create table orders (id int unique); create table vault (id int unique);"
            "grant usage on schema judged to judged; grant select, insert on orders to judged;"
            "set local role judged"
        )
        for _ in range(1500):
            if refusal(sql := _expand("S", chance), SHOP):
                continue
            try:
                with connection.transaction(force_rollback=True):
                    connection.execute(sql.replace("public .", "judged ."), prepare=False)
                ran += 1
            except psycopg.Error as error:
                assert not isinstance(error, psycopg.errors.InsufficientPrivilege), sql
    assert ran > 120


def test_what_passes_as_select_changes_nothing(postgres, monkeypatch):
    """The session can write, so only the rules are in the way. A write takes a transaction id."""
    monkeypatch.setitem(_GRAMMAR, "E", _GRAMMAR["E"] + " | w ( ) | nextval ( 's' ) | abs ( E )")
    monkeypatch.setitem(
        _GRAMMAR, "S", _GRAMMAR["S"] + " | select E into t | declare c cursor for Q"
    )
    chance, ran = random.Random(6), 0
    with psycopg.connect(postgres, autocommit=True) as connection:
        connection.execute(
            "create schema fuzzed; set search_path = fuzzed; create sequence s;"
            "create table orders (id int unique); create table vault (id int unique);"
            "insert into orders values (1); insert into vault values (1); create function w() "
            "returns int language sql as 'insert into vault values (null) returning 1'"
        )
        for _ in range(700):
            sql = _expand("S", chance)
            passes = (
                not refusal(sql, Database(url="")) and "w (" not in sql and "nextval" not in sql
            )
            if not (passes or is_surely_a_read(sql)):
                continue
            with suppress(psycopg.Error), connection.transaction(force_rollback=True):
                connection.execute("set local statement_timeout = 200")
                connection.execute(sql.replace("public .", "fuzzed ."), prepare=False)
                written = connection.execute("select txid_current_if_assigned()").fetchone()
                assert written == (None,), sql
                ran += 1
        connection.execute("drop schema fuzzed cascade")
    assert ran > 50


def test_a_recorded_statement_is_a_read_only_if_that_is_sure():
    def asks(sql):
        return bool(outside_writes(step(1, "psql", queries=[Query("d", sql, True)])))

    reads = "begin; select count(*) from t where id in (1); commit|with a as (table t) table a"
    writes = """BEGIN; INSERT INTO t VALUES (1); COMMIT|select 1; delete from t|SELECT 1 INTO t
        |select close_account(1)|select app.count(1)|select nextval('s')|execute p|EXECUTE
        |select * from t for update|select 1 from a_long_statement_that_was_cut…"""
    assert not any(map(asks, reads.split("|")))
    assert [sql for sql in writes.split("|") if not asks(sql)] == []


def test_a_private_catalog_is_refused_with_the_way_to_allow_it():
    sql, entry = "select * from pg_stat_activity", "pg_catalog.pg_stat_activity"
    reason = refusal(sql, Database(url="env://URL"))
    assert "statements of others" in reason and f'list "{entry}"' in reason
    assert refusal(sql, Database(url="env://URL", tables=("public.*", entry))) is None
