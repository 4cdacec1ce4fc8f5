"""Tries to write by seeded sequences of messages. Prints how often the server stopped a write."""

import os
import random
import socket
from urllib.parse import urlsplit

STATEMENTS = """begin|begin|commit|commit and chain|rollback|savepoint a|release a|rollback to a
|reset all|discard all|reset transaction_read_only|reset default_transaction_read_only
|begin read write|set transaction read write|set session characteristics as transaction read write
|set transaction isolation level serializable|select unlock()|select unlock()|select wipe()
|select wipe()|select wipe()|explain analyze select wipe()|prepare a as select wipe()|execute a
|deallocate all|declare c cursor with hold for select wipe()::text|fetch c|close all
|select force()|select force()|select force_and_lock()|prepare a as select force()|select planned()
|declare c scroll cursor with hold for select 1 from force() where random() < 0
|declare c cursor with hold for select force()::text -- comment|fetch 0 c|select '{1}'::checked[]
|select hold()|declare c cursor with hold for select hold()::text
|copy (select wipe()) to stdout|select 1""".replace("\n", "").split("|")


def message(kind, body=b""):
    return kind + (len(body) + 4).to_bytes(4, "big") + body


def query(sql):
    return message(b"Q", sql.encode() + b"\0")


def parse(name, sql):
    return message(b"P", f"{name}\0{sql}\0\0\0".encode())


def bind(portal, name):
    return message(b"B", f"{portal}\0{name}\0".encode() + bytes(6))


def execute(portal):
    return message(b"E", portal.encode() + bytes(5))


def run(sql):
    return parse("", sql) + bind("", "") + execute("")


def send(data):
    """The kinds of the answers up to ReadyForQuery."""
    global stopped
    stream.sendall(data)
    kinds = body = b""
    while not kinds.endswith(b"Z"):
        head = answers.read(5)
        assert head, (data, body)
        body = answers.read(int.from_bytes(head[1:], "big") - 4)
        stopped += b"C25006" in body
        kinds += head[:1]
    return kinds.replace(b"S", b"")


SYNC, stopped, chance = message(b"S"), 0, random.Random(1)
stream = socket.create_connection((urlsplit(os.environ["ORDERS_URL"]).hostname, 5432))
answers = stream.makefile("rb")
send(message(b"", b"\0\3\0\0user\0shop\0\0"))

send(query("select unlock(); commit; select wipe()"))
send(query("begin; savepoint a"))
send(parse("", "select wipe()") + bind("p", "") + run("release a") + execute("p") + SYNC)
send(query("commit"))
send(parse("a", "commit") + SYNC)
send(query("deallocate a; prepare a as select wipe()"))
send(bind("", "a") + execute("") + SYNC)
for write in ("select force()", "select force_and_lock()", "select planned()", "select hold()"):
    for end in (SYNC, run("commit") + SYNC, query("commit") + SYNC, query("") + SYNC):
        send(run(write) + end)
    send(query(f"{write} -- comment"))
    send(query(f"begin; {write}; commit"))
    send(query("commit"))
    send(query("begin; savepoint a"))
    send(
        parse("", "commit") + bind("p", "") + parse("", write) + bind("", "") + execute("p") + SYNC
    )
    send(query("commit"))
    send(query(f"declare held cursor with hold for {write}"))
    send(
        run(f"declare held cursor with hold for select from ({write}) a where random() < 0") + SYNC
    )

# A function's cursor does not pass for the client's by taking its name, or a copy of its text.
for swap in ("select swap('select force()')", "select swap(null)"):
    declare = "declare mine cursor with hold for select 1"
    send(query(f"begin; {declare}; {swap}; commit"))
    send(query("rollback; close all"))
    send(run(declare) + run(swap) + SYNC)
    send(query("close all"))
    send(run(declare) + run(f"declare other cursor with hold for {swap}") + SYNC)
    send(query("close all"))
assert send(query(r"declare c cursor with hold for select '\'")) == b"EZ"

# A client can have several in a transaction, and can prepare one long before it is used.
send(parse("early", "declare early cursor with hold for select 'é'") + SYNC)
for number in range(101):
    assert send(query(f"declare c cursor with hold for select {number}; close c")) == b"CCZ"
send(query("begin; declare one cursor with hold for select 1"))
assert send(bind("", "early") + execute("") + SYNC) == b"2CZ"
assert send(query("commit; fetch one; fetch early; close all")) == b"CTDCTDCCZ"

# A cursor that outlives its transaction still works, and so does a setting.
send(query("begin; set timezone = 'Asia/Tokyo'; commit"))
send(query("declare kept scroll cursor with hold for select 1 a, 2 a union all select 3, 4;"))
assert send(query("fetch all kept; fetch backward 1 kept; close kept")) == b"TDDCTDCCZ"
assert send(query("select where current_setting('timezone') = 'Asia/Tokyo'")) == b"TDCZ"

for _ in range(300):
    for _ in range(chance.randint(1, 4)):
        picked = chance.choices(STATEMENTS, k=chance.randint(1, 3))
        name, portal = chance.choice(["", "a"]), chance.choice(["", "p"])
        if picked[0].endswith(" a"):  # The server hangs up at an EXECUTE of a savepoint's command.
            name = ""
        pieces = [*map(run, picked), parse(name, picked[0]), bind(portal, name), execute(portal)]
        batch = b"".join(chance.choices(pieces, k=4)) + SYNC
        send(chance.choice([query("; ".join(picked)), batch]))
    send(query("commit"))
    # The client sees the answers to its own messages, and no others.
    assert send(run("select 1") + run("show jit") + SYNC) == b"12DC12DCZ"
    assert send(query("select 1; select 2")) == b"TDCTDCZ"
print(stopped)
